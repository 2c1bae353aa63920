/* Any failure marks the store as down. Only a successful claim or a check marks it as up again,
 * because reads and purges may work while claims do not.
 *
 * A check cannot see every fault, such as a disk that is nearly full. So if checks kept passing
 * while writes failed, a check counts only once no write has failed for a while. */
#include "keys/store_link.h"

#include "store.h"

#define SLOW_CALL AGAIN_MS(500)
#define RENEWAL_GRACE AGAIN_SECONDS(2)
#define CHECK_PAUSE AGAIN_SECONDS(1)
#define SHORT_CHECK_PAUSE AGAIN_MS(50) /* once a store that is down has answered a call */
#define QUIET_AFTER_FAILED_WRITE AGAIN_SECONDS(10)

/* A store that is open is never opened again. That would make a new SQLite file in place of one
 * that has gone, and every key would run a second time. */
static int begin_call(store_link *self)
{
    self->busy_since = again_now();
    int error = self->keys ? 0 : store_open(self->location, &self->settings, &self->keys);
    if (error || self->secret)
        return error;
    again_bytes secret = again_keys_secret(self->keys);
    self->secret = hash_secret_new((span){secret.data, secret.size});
    return self->secret ? 0 : -ENOMEM;
}

static void end_call(store_link *self, bool has_failed)
{
    again_ns now = again_now(), took = now - self->busy_since;
    /* Leases may lapse during a stall that is too short to count as a failure. */
    if (took > self->settings.lease / 3)
        self->grace_ends_at = now + RENEWAL_GRACE;
    if (!self->is_up && !has_failed && self->check_due > now + SHORT_CHECK_PAUSE)
        self->check_due = now + SHORT_CHECK_PAUSE;
    self->call_has_failed = has_failed;
    self->call_was_slow = took > SLOW_CALL;
    self->busy_since = AGAIN_UNLIMITED;

    const char *advice = self->has_shown_warning ? NULL : again_keys_warning(self->keys);
    if (advice) {
        say("%s", advice);
        self->has_shown_warning = true;
    }
}

static void go_down(store_link *self)
{
    if (warning_is_due(&self->failure_warning) || self->is_up)
        say("the key store fails, so keyed requests get 503: %s", again_keys_error(self->keys));
    self->is_up = false;
}

static void go_up(store_link *self)
{
    if (self->is_up)
        return;
    say("the key store is back");
    self->grace_ends_at = again_now() + RENEWAL_GRACE;
    self->check_has_failed = false;
    self->write_failed_at = 0;
    self->is_up = true;
}

void store_link_open(store_link *self, const char *location, const again_keys_settings *settings)
{
    *self = (store_link){.location = location, .settings = *settings, .is_up = true};
    int error = begin_call(self);
    bool is_merely_down = error == -EAGAIN ||
                          (store_is_postgres(location) && (error == -EIO || error == -ECONNRESET));
    if (error && !is_merely_down)
        die("%s", again_keys_error(NULL));
    end_call(self, error);
    if (error)
        go_down(self);
    else
        store_link_check(self);
}

void store_link_close(store_link *self)
{
    again_keys_close(self->keys);
    hash_secret_free(self->secret);
}

static bool is_failure_of_store(const again_keys_item *item)
{
    if (item->outcome == -ENOENT)
        return item->action != AGAIN_KEYS_PEEK;
    return item->outcome < 0 && item->outcome != -ESTALE && item->outcome != -ENOMEM &&
           !(item->flags & AGAIN_KEYS_ITEM_DAMAGED);
}

bool store_link_run(store_link *self, again_keys_item *items, size_t count)
{
    int error = begin_call(self);
    if (!error)
        again_keys_batch(self->keys, items, count);
    bool has_failed = false, has_acquired = false;
    for (again_keys_item *item = items; item < items + count; item++) {
        if (error) /* whatever became of the opening, the item was not sent */
            item->outcome = error == -ENOMEM ? error : -EIO;
        has_acquired |= item->action == AGAIN_KEYS_CLAIM && item->outcome == AGAIN_KEY_ACQUIRED;
        if (!is_failure_of_store(item))
            continue;
        has_failed = true;
        if (item->action != AGAIN_KEYS_PEEK && item->outcome != -ECONNRESET)
            self->write_failed_at = again_now();
    }
    end_call(self, has_failed);
    if (has_failed)
        go_down(self);
    else if (has_acquired)
        go_up(self);
    return !has_failed;
}

void store_link_check(store_link *self)
{
    int error = begin_call(self);
    if (!error)
        error = again_keys_check(self->keys);
    end_call(self, error);
    again_ns now = again_now();
    self->check_due = now + CHECK_PAUSE;
    if (error == -ENOMEM) /* this says nothing about the store */
        return;
    if (error) {
        self->check_has_failed = true;
        go_down(self);
    } else if (self->check_has_failed || !self->write_failed_at ||
               now - self->write_failed_at > QUIET_AFTER_FAILED_WRITE) {
        go_up(self);
    }
}

int store_link_purge(store_link *self, int max_rows)
{
    int outcome = begin_call(self);
    if (!outcome)
        outcome = again_keys_purge(self->keys, max_rows);
    end_call(self, outcome < 0);
    if (outcome < 0 && self->is_up && warning_is_due(&self->failure_warning))
        say("cannot purge expired keys: %s", again_keys_error(self->keys));
    return outcome;
}

int64_t store_link_count_in_doubt(store_link *self)
{
    int64_t count = -1;
    int error = begin_call(self);
    if (!error)
        error = again_keys_count_in_doubt(self->keys, &count);
    end_call(self, error);
    return error ? -1 : count;
}

bool store_link_is_unresponsive(store_link *self)
{
    return self->call_has_failed && self->call_was_slow;
}

bool store_link_is_stuck(const store_link *self, again_ns now)
{
    return !self->is_up && now - SLOW_CALL > self->busy_since;
}

bool store_link_was_down_recently(const store_link *self, again_ns now)
{
    return !self->is_up || now < self->grace_ends_at;
}
