/* Any failure marks the store as down. Only a successful claim or a check marks it as up again,
 * because reads and purges may work while claims do not.
 *
 * A check cannot see every fault, such as a disk that is nearly full. So if checks kept passing
 * while writes failed, a check counts only once no write has failed for a while. */
#include "keys/store_link.h"

#include "keys/identity.h"
#include "net/loop.h"
#include "store.h"

#include <inttypes.h>
#include <stdlib.h>

#define SLOW_CALL AGAIN_MS(500)
#define RENEWAL_GRACE AGAIN_SECONDS(2)
#define CHECK_PAUSE AGAIN_SECONDS(1)
#define SHORT_CHECK_PAUSE AGAIN_MS(50) /* once a store that is down has answered a call */
#define QUIET_AFTER_FAILED_WRITE AGAIN_SECONDS(10)

/* A claim or a take-over that got no reply. */
typedef struct lost_claim {
    again_key *key;
    again_keys_action undoing;
    again_ns since;
    TAILQ_ENTRY(lost_claim) link;
} lost_claim;

struct store_link {
    const char *location;
    again_keys_settings settings;
    again_keys *keys;            /* NULL until it could be opened */
    hash_secret *_Atomic secret; /* NULL until then too */

    atomic_bool is_up;
    _Atomic again_ns busy_since, grace_ends_at;
    again_ns check_due;
    again_ns write_failed_at;            /* when a write last failed for certain, or 0 */
    bool check_has_failed;               /* since the store was last up */
    bool call_has_failed, call_was_slow; /* the last one */
    bool has_shown_warning;
    warning failure_warning;

    again_ns purge_due, last_batch;
    int64_t keys_added; /* that no purge has made up for yet */

    again_ns count_due;
    _Atomic int64_t keys_in_doubt; /* or -1 */
    int64_t announced_in_doubt;
    warning doubt_warning;

    TAILQ_HEAD(, lost_claim) claims; /* the next to be looked for comes first */
    size_t lost_count, left_in_round;
    again_ns undo_due, last_failure_at;
    warning overflow;
};

/* ---- Calls ---- */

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

/* Finds out whether the store is up. */
static void check(store_link *self)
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

/* ---- Purging and counting ---- */

/* A backlog of expired keys is purged at full speed while no requests come. Otherwise purging gets
 * a fifth of the thread's time. Under full load that is too little, because purging a key can cost
 * as much as adding one. So once the backlog has grown by MOST_KEYS_BEHIND, a key is purged for
 * each that is added, even though that slows requests down. */
#define PURGE_PAUSE AGAIN_SECONDS(1)
#define COUNT_PAUSE AGAIN_SECONDS(2)
#define IDLE_AFTER AGAIN_MS(100)
/* One purge removes more keys than a batch can add, so one between two batches keeps up. */
enum { PURGE_ROWS = 500 };
/* The backlog may grow by this much, so that a short peak of load is not slowed. */
enum { MOST_KEYS_BEHIND = 1000000 };
/* Purging may take a fifth of the thread's time, and counting a fiftieth. */
enum { PURGE_SHARE = 5, COUNT_SHARE = 50 };

static void purge(store_link *self)
{
    again_ns began = again_now();
    int outcome = begin_call(self);
    if (!outcome)
        outcome = again_keys_purge(self->keys, PURGE_ROWS);
    end_call(self, outcome < 0);
    if (outcome < 0 && self->is_up && warning_is_due(&self->failure_warning))
        say("cannot purge expired keys: %s", again_keys_error(self->keys));
    bool has_backlog = outcome == PURGE_ROWS;
    again_ns now = again_now();
    self->keys_added =
        has_backlog && self->keys_added > PURGE_ROWS ? self->keys_added - PURGE_ROWS : 0;
    if (!has_backlog)
        self->purge_due = now + PURGE_PAUSE;
    else if (began - self->last_batch > IDLE_AFTER)
        self->purge_due = now;
    else
        self->purge_due = now + (now - began) * (PURGE_SHARE - 1);
}

/* A request announces its own doubt, but not if its proxy died or has just announced another. */
static void announce_doubt(store_link *self, int64_t in_doubt)
{
    bool has_risen = in_doubt > self->announced_in_doubt;
    if (in_doubt < 0 || (has_risen && !warning_is_due(&self->doubt_warning)))
        return;
    if (has_risen)
        say("keys in doubt: %" PRId64 "; see them with again-keys list --in-doubt", in_doubt);
    self->announced_in_doubt = in_doubt;
}

static void count_keys_in_doubt(store_link *self)
{
    again_ns began = again_now();
    int64_t count = -1;
    int error = begin_call(self);
    if (!error)
        error = again_keys_count_in_doubt(self->keys, &count);
    end_call(self, error);
    self->keys_in_doubt = error ? -1 : count;
    announce_doubt(self, self->keys_in_doubt);
    again_ns now = again_now(), pause = (now - began) * (COUNT_SHARE - 1);
    /* A slow count more likely met a stall than a great many keys, so the pause has an upper
     * limit. */
    self->count_due = now + (pause < COUNT_PAUSE ? COUNT_PAUSE : earlier(pause, 5 * COUNT_PAUSE));
}

/* ---- Lost claims ---- */

/* When the connection breaks during a claim or a take-over, the proxy does not know whether it
 * holds the key, and so does not send the request. If the store did record the claim, the key would
 * end up in doubt though nothing ran. So these claims are remembered, looked for, and undone.
 *
 * Each claim had a token of its own. A peek with that token says ACQUIRED exactly if the store has
 * the claim and nobody has taken the key over since. A claim is then released. A take-over is
 * abandoned, because the holder before it may have run.
 *
 * That a peek finds nothing proves nothing, since a frozen server may run the lost claim after it
 * has answered a newer connection. So we look again, ever more rarely, until the claim is found,
 * the key is done, or the time is up. */
#define TRACKING_LIMIT AGAIN_SECONDS(600)
#define SHORTEST_PAUSE AGAIN_MS(50)
#define LONGEST_PAUSE AGAIN_SECONDS(5)
#define TIME_LIMIT_AT_EXIT AGAIN_SECONDS(1)
enum { MOST_CLAIMS = 16 * LARGEST_BATCH };

static void forget(store_link *self, lost_claim *one)
{
    TAILQ_REMOVE(&self->claims, one, link);
    self->lost_count--;
    free(one->key);
    free(one);
}

static void forget_older_than(store_link *self, again_ns before)
{
    for (lost_claim *one = TAILQ_FIRST(&self->claims), *next; one; one = next) {
        next = TAILQ_NEXT(one, link);
        if (one->since < before)
            forget(self, one);
    }
}

static void remember_lost_claim(store_link *self, const again_keys_item *item)
{
    lost_claim *one = self->lost_count < MOST_CLAIMS ? malloc(sizeof *one) : NULL;
    again_key *key = one ? identity_copy_key(&item->key, item->key.details->token) : NULL;
    if (!key) {
        free(one);
        if (warning_is_due(&self->overflow))
            say("there is no room to track more claims that got no reply, so keys that never ran "
                "may be left in doubt");
        return;
    }
    self->last_failure_at = again_now();
    *one = (lost_claim){.key = key,
                        .undoing = item->action == AGAIN_KEYS_CLAIM ? AGAIN_KEYS_RELEASE
                                                                    : AGAIN_KEYS_ABANDON,
                        .since = self->last_failure_at};
    TAILQ_INSERT_HEAD(&self->claims, one, link);
    self->left_in_round = ++self->lost_count;
    self->undo_due = earlier(self->undo_due, self->last_failure_at);
}

bool store_link_may_free(store_link *self, const again_key *key)
{
    bool has_any = false;
    for (lost_claim *one = TAILQ_FIRST(&self->claims), *next; one; one = next) {
        next = TAILQ_NEXT(one, link);
        if (strcmp(one->key->key, key->key) != 0 || strcmp(one->key->scope, key->scope) != 0)
            continue;
        TAILQ_REMOVE(&self->claims, one, link);
        TAILQ_INSERT_HEAD(&self->claims, one, link);
        self->left_in_round += self->left_in_round < self->lost_count;
        self->undo_due = 0;
        has_any = true;
    }
    return has_any;
}

/* Looks for the first `count` claims. Each is then forgotten, or moves to the end of the list.
 * False if the store failed. */
static bool undo_first(store_link *self, again_keys_item *items, size_t count)
{
    lost_claim *asked[LARGEST_BATCH];
    for (size_t i = 0; i < count; i++)
        asked[i] = i == 0 ? TAILQ_FIRST(&self->claims) : TAILQ_NEXT(asked[i - 1], link);
    for (size_t i = 0; i < count; i++) {
        TAILQ_REMOVE(&self->claims, asked[i], link);
        TAILQ_INSERT_TAIL(&self->claims, asked[i], link);
        items[i] = (again_keys_item){.action = AGAIN_KEYS_PEEK, .key = *asked[i]->key};
    }
    bool works = store_link_run(self, items, count);

    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        again_keys_item peek = items[i];
        if (peek.outcome == AGAIN_KEY_ACQUIRED) {
            items[found] = (again_keys_item){.action = asked[i]->undoing, .claim = peek.claim};
            asked[found++] = asked[i];
            continue;
        }
        again_claim_free(peek.claim);
        if (peek.outcome == AGAIN_KEY_REPLAY || peek.outcome == AGAIN_KEY_WITHHELD)
            forget(self, asked[i]);
    }
    if (found > 0 && !store_link_run(self, items, found))
        works = false;
    for (size_t i = 0; i < found; i++) {
        again_claim_free(items[i].claim);
        if (items[i].outcome == 0 || items[i].outcome == -ESTALE)
            forget(self, asked[i]);
    }
    return works;
}

/* The pause is well within a lease, so that a claim which arrives late is undone before anyone sees
 * its key in doubt. */
static again_ns pause_between_rounds(const store_link *self, again_ns now)
{
    again_ns longest = earlier(LONGEST_PAUSE, self->settings.lease / 3);
    return SHORTEST_PAUSE + earlier((now - self->last_failure_at) / 8, longest);
}

static void undo_some(store_link *self, size_t most)
{
    again_keys_item items[LARGEST_BATCH];
    size_t count = self->lost_count < most ? self->lost_count : most;
    bool works = count == 0 || undo_first(self, items, count);
    again_ns now = again_now();
    if (!works)
        self->last_failure_at = now;
    if (works && self->left_in_round > count) {
        self->left_in_round -= count;
        self->undo_due = now;
        return;
    }
    forget_older_than(self, now - TRACKING_LIMIT);
    self->left_in_round = self->lost_count;
    self->undo_due = self->lost_count ? now + pause_between_rounds(self, now) : AGAIN_UNLIMITED;
}

static void undo_at_exit(store_link *self, size_t most)
{
    again_keys_item items[LARGEST_BATCH];
    again_ns deadline = again_now() + TIME_LIMIT_AT_EXIT;
    size_t left = self->lost_count;
    while (left > 0 && !store_link_is_unresponsive(self) && again_now() < deadline) {
        size_t count = left < most ? left : most;
        if (!undo_first(self, items, count))
            break;
        left -= count;
    }
    if (left > 0)
        say("%zu claims got no reply from the key store; their requests were never sent, but their "
            "keys may be left in doubt",
            left);
    forget_older_than(self, AGAIN_UNLIMITED);
}

/* ---- For the store's thread ---- */

store_link *store_link_open(const char *location, const again_keys_settings *chosen)
{
    store_link *self = allocated(malloc(sizeof *self));
    *self = (store_link){.location = location,
                         .settings = *chosen,
                         .is_up = true,
                         .keys_in_doubt = -1,
                         .undo_due = AGAIN_UNLIMITED};
    TAILQ_INIT(&self->claims);
    int error = begin_call(self);
    bool is_merely_down = error == -EAGAIN ||
                          (store_is_postgres(location) && (error == -EIO || error == -ECONNRESET));
    if (error && !is_merely_down) {
        free(self);
        die("%s", again_keys_error(NULL));
    }
    end_call(self, error);
    if (error)
        go_down(self);
    else
        check(self);
    return self;
}

void store_link_close(store_link *self, size_t most)
{
    undo_at_exit(self, most);
    again_keys_close(self->keys);
    hash_secret_free(self->secret);
    free(self);
}

void store_link_commit(store_link *self, again_keys_item *items, size_t count)
{
    store_link_run(self, items, count);
    for (const again_keys_item *item = items; item < items + count; item++) {
        self->keys_added += item->outcome == AGAIN_KEY_ACQUIRED;
        if (item->outcome == -ECONNRESET &&
            (item->action == AGAIN_KEYS_CLAIM || item->action == AGAIN_KEYS_TAKE_OVER))
            remember_lost_claim(self, item);
    }
    self->last_batch = again_now();
    if (self->keys_added >= MOST_KEYS_BEHIND)
        self->purge_due = earlier(self->purge_due, self->last_batch);
}

again_ns store_link_chore_due(store_link *self)
{
    return earlier(earlier(self->undo_due, self->check_due),
                   earlier(self->purge_due, self->count_due));
}

void store_link_do_chore(store_link *self, size_t most)
{
    again_ns due = store_link_chore_due(self);
    if (due == self->undo_due) {
        undo_some(self, most);
        return;
    }
    /* An unresponsive store gets only the check, because each call to it takes a whole timeout. */
    if (due == self->check_due || store_link_is_unresponsive(self))
        check(self);
    else if (due == self->count_due)
        count_keys_in_doubt(self);
    else
        purge(self);
    if (store_link_is_unresponsive(self)) {
        self->keys_in_doubt = -1;
        self->count_due = self->purge_due = self->check_due;
    }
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

const hash_secret *store_link_secret(const store_link *self)
{
    return self->secret;
}

bool store_link_is_up(const store_link *self)
{
    return self->is_up;
}

int64_t store_link_keys_in_doubt(const store_link *self)
{
    return self->keys_in_doubt;
}
