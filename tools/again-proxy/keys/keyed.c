/* life_cycle.c makes every decision. This file carries them out, with a timer, the store thread and
 * the owner's callbacks. */
#include "keys/keyed.h"

#include "keys/life_cycle.h"
#include "keys/stored_reply.h"

#include <stdio.h>
#include <stdlib.h>

/* About what a request holds while it waits for its key: its connection, a usual head, its
 * exchange, its identity and its watch. Its exchange counts its body and a large head. */
enum { WAITER_SIZE = 8 << 10 };

struct keyed {
    life_cycle cycle;
    timer timer;
    key_store *store;
    identity *who;
    store_operation operation; /* one at a time; its item has the key and the claim */
    const keyed_events *events;
    void *owner;

    /* The reply's status and record, for completing the key. They are kept outside `operation`,
     * because the store thread may be using that for a renewal. */
    int32_t status;
    body record;
    char cause[AGAIN_KEY_CAUSE_MAX + 1]; /* for abandoning the key. It is written only once */
    bool has_key;                        /* until then, the item has the opening key */
    bool has_announced_doubt, may_wait;
    size_t charged; /* against --max-memory, until it runs or ends */
};

static store_operation *prepare(keyed *self, again_keys_action action)
{
    again_keys_item *item = &self->operation.item;
    item->action = action;
    item->code = self->status;
    item->cause = self->cause;
    if (item_looks_up(item)) {
        again_claim_free(item->claim);
        item->claim = NULL;
    }
    return &self->operation;
}

static void answer(keyed *self, key_actions next)
{
    reply instead = {0};
    if (next.answer == ANSWER_WITH_REPLAY)
        reply_move(&instead, &self->operation.replay);
    else if (next.answer == ANSWER_WITH_PROBLEM)
        instead = reply_from_problem(next.problem, NULL);
    self->events->answer(self->owner, next.answer == ANSWER_WITH_OWN_REPLY ? NULL : &instead);
}

/* A retry storm can bring thousands of duplicates, and each keeps its request in case the key
 * becomes free. Only the store can tell a duplicate, so every request counts until it has its key.
 */
static void begin_charge(keyed *self)
{
    self->charged = WAITER_SIZE + self->who->note.room;
    memory_charge(self->operation.sender->memory, self->charged);
}

static void end_charge(keyed *self)
{
    memory_release(self->operation.sender->memory, self->charged);
    self->charged = 0;
}

/* A duplicate that was let in once keeps its place. */
static bool has_room_to_wait(keyed *self)
{
    self->may_wait = self->may_wait || memory_has_room(self->operation.sender->memory);
    return self->may_wait;
}

static void free_keyed(timer *closed)
{
    free(CONTAINER_OF(closed, keyed, timer));
}

static void finish(keyed *self, key_state end)
{
    again_claim_free(self->operation.item.claim);
    reply_clear(&self->operation.replay); /* it may have come after the deadline */
    body_clear(&self->record);
    timer_close(&self->timer, free_keyed);
    self->events->done(self->owner, end);
}

static void announce_doubt(keyed *self)
{
    if (!self->has_announced_doubt)
        identity_announce_doubt(self->who, *self->cause ? self->cause : "not recorded");
    self->has_announced_doubt = true;
}

/* The callbacks come last, because the owner may settle or abort from within them. */
static void carry_out(keyed *self, key_actions next)
{
    if (next.watch && !has_room_to_wait(self))
        next = life_cycle_cannot_wait(&self->cycle);
    if (self->charged && (next.run || next.end))
        end_charge(self);
    timer_set(&self->timer, self->cycle.due);
    if (next.operation == AGAIN_KEYS_ABANDON || next.end == KEY_STATE_LEFT_IN_DOUBT)
        announce_doubt(self);
    if (next.operation)
        key_store_send(self->store, prepare(self, next.operation));
    if (next.watch)
        key_store_watch(self->store, prepare(self, AGAIN_KEYS_PEEK));
    if (next.stop_watching)
        key_store_stop_watching(self->store, &self->operation);
    if (next.withdraw)
        key_store_withdraw(self->store, &self->operation);
    if (next.watch && self->cycle.rules.needs_permit)
        self->events->waits(self->owner);
    if (next.queue)
        self->events->needs_permit(self->owner);
    if (next.run)
        self->events->run(self->owner);
    if (next.answer)
        answer(self, next);
    if (next.end)
        finish(self, next.end);
}

static void on_due(timer *due)
{
    keyed *self = CONTAINER_OF(due, keyed, timer);
    carry_out(self, life_cycle_wake(&self->cycle, again_now()));
}

/* No key can be made before the store has been opened and its secret is known. A peek at this one,
 * which is in no caller's scope, makes the store thread try. */
static const again_key opening_key = {.scope = "-", .key = "-", .request.data = ""};

static bool make_key(keyed *self)
{
    if (!identity_finish(self->who, key_store_secret(self->store)))
        return false;
    self->operation.item.key = self->who->for_store;
    self->has_key = true;
    return true;
}

static void on_operation_done(store_operation *done)
{
    keyed *self = CONTAINER_OF(done, keyed, operation);
    if (!self->has_key && key_store_secret(self->store))
        done->item.outcome = make_key(self) ? -ENOENT : -ENOMEM;
    if (done->item.outcome == AGAIN_KEY_USED) {
        again_bytes hint = again_claim_hint(done->item.claim);
        identity_compare(self->who, (span){hint.data, hint.size});
    }
    again_ns now = again_now();
    bool was_down = key_store_was_down_recently(self->store, now);
    carry_out(self, life_cycle_store_replied(&self->cycle, done->item.outcome, was_down, now));
}

keyed *keyed_begin(loop *on, key_store *store, identity *who, bool has_permit, again_ns deadline,
                   const keyed_events *events, void *owner)
{
    keyed *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (keyed){.store = store, .who = who, .events = events, .owner = owner};
    self->operation = (store_operation){.sender = on,
                                        .on_done = on_operation_done,
                                        .item.key = opening_key,
                                        .record = &self->record,
                                        .cookie_key = &who->cookie_key};
    bool is_open = key_store_secret(store) != NULL;
    if (is_open && !make_key(self)) {
        free(self);
        return NULL;
    }
    timer_init(&self->timer, on, on_due);
    begin_charge(self);
    const route *rules = who->rules;
    again_ns now = again_now();
    key_rules chosen = {.lease = key_store_lease(store),
                        .wait = earlier(rules->key_wait, deadline - now),
                        .deadline = deadline,
                        .takes_over = rules->upstream_dedupes,
                        .needs_permit = rules->has_concurrency,
                        .has_permit = has_permit,
                        .peeks_first = !is_open};
    carry_out(self, life_cycle_begin(&self->cycle, chosen, now));
    return self;
}

void keyed_admit(keyed *self)
{
    carry_out(self, life_cycle_admit(&self->cycle, again_now()));
}

void keyed_settle(keyed *self, key_result result, const reply *given, const char *cause)
{
    if (!*self->cause && cause)
        (void)snprintf(self->cause, sizeof self->cause, "%s", cause);
    if (result == KEY_ANSWERED && !stored_reply_pack(given, &self->who->cookie_key,
                                                     self->operation.sender->memory, &self->record))
        result = KEY_ANSWER_NOT_KEPT;
    self->status = given ? given->status : 0;
    carry_out(self, life_cycle_settle(&self->cycle, result, again_now()));
}

void keyed_abort(keyed *self, problem reason)
{
    life_cycle_abort(&self->cycle, reason, again_now());
    timer_set(&self->timer, self->cycle.due);
}
