/* A claim takes the key for a lease, a time that its holder keeps renewing. A settlement ends the
 * claim in one of three ways: it completes the key with the reply, releases it because no work was
 * done, or abandons it. A key is in doubt once it is abandoned or its lease has lapsed, as nobody
 * knows whether its request took effect. With --upstream-dedupes a later request may take such a
 * key over. A peek reads a key without claiming it.
 *
 * A new key goes from CLAIMING to HELD, where it is renewed now and then, and through SETTLING to
 * DONE. A duplicate is WATCHING until the first request has ended. It has to ask the store, since
 * that request may be in another proxy. Unless the key is then done, it goes back to CLAIMING.
 *
 * Under a concurrency limit a claim needs a permit. A request that has none peeks first, so that a
 * replay is served whatever the limit, and otherwise is QUEUED.
 *
 * A request that times out abandons its key and waits in OVERDUE. Its late result takes it through
 * SETTLING a second time.
 *
 * A store that hangs does not hold a client past its deadline. The client is answered, and the
 * operation goes on without it. A key that is then given to the request is given back, unused.
 *
 * A request runs only when the store has just given it the key, and no phase leads back to
 * CLAIMING from there. The client gets a completed reply only once the store has it. */
#include "keys/life_cycle.h"

#include <again/again.h>
#include <assert.h>

/* If the store fails after the request has run, the client waits up to the first limit. The proxy
 * keeps trying to settle up to the second, because the key is otherwise left in doubt. */
#define CLIENT_WAIT_LIMIT AGAIN_SECONDS(5)
#define SETTLE_RETRY_LIMIT AGAIN_SECONDS(600)
/* However near the deadline, the store gets this long, so that a well one is not called down. */
#define LEAST_STORE_TIME AGAIN_MS(100)
enum { RENEWALS_PER_LEASE = 3 };

static const key_actions nothing = {0};

static void limit_wait_for_store(life_cycle *self, again_ns now)
{
    again_ns soonest = now + LEAST_STORE_TIME;
    self->answer_by = self->rules.deadline > soonest ? self->rules.deadline : soonest;
}

static key_actions ask_store(life_cycle *self, key_phase phase, again_keys_action operation)
{
    self->phase = phase;
    self->due = self->answer_by;
    return (key_actions){.operation = operation};
}

static void retry_later(life_cycle *self, key_phase phase, again_ns now)
{
    static const again_policy backoff = {.delay = AGAIN_MS(5), .max_delay = AGAIN_MS(250)};
    self->phase = phase;
    self->due = now + again_policy_window(&backoff, ++self->tries);
    if (self->answer_by < self->due)
        self->due = self->answer_by;
}

static void hold(life_cycle *self, again_ns now)
{
    self->phase = PHASE_HELD;
    self->tries = 0;
    self->due = now + self->rules.lease / RENEWALS_PER_LEASE;
}

/* The client is answered only once. */
static key_actions answer(life_cycle *self, key_answer with, problem kind)
{
    if (self->has_answered)
        return nothing;
    self->has_answered = true;
    self->answer_by = AGAIN_UNLIMITED;
    return (key_actions){.answer = with, .problem = kind};
}

static key_actions finish(life_cycle *self, key_actions last, key_state end)
{
    assert(self->has_answered);
    self->phase = PHASE_DONE;
    self->due = AGAIN_UNLIMITED;
    last.end = end;
    return last;
}

static key_actions refuse(life_cycle *self, problem kind, key_state end)
{
    return finish(self, answer(self, ANSWER_WITH_PROBLEM, kind), end);
}

static key_actions run(life_cycle *self, again_ns now)
{
    assert(!self->has_answered && !self->settlement);
    self->answer_by = AGAIN_UNLIMITED;
    hold(self, now);
    return (key_actions){.run = true};
}

static key_actions await_first_request(life_cycle *self, again_ns now)
{
    again_ns left = self->rules.wait - (now - self->since);
    if (left <= 0)
        return refuse(self, KEY_BUSY, KEY_STATE_BUSY);
    if (self->abort_reason)
        return refuse(self, self->abort_reason, KEY_STATE_BUSY);
    self->phase = PHASE_WATCHING;
    self->rules.has_permit = false;
    self->due = left > AGAIN_UNLIMITED - now ? AGAIN_UNLIMITED : now + left;
    return (key_actions){.watch = true};
}

static key_actions refuse_for_error(life_cycle *self, int error)
{
    return refuse(self, error == -ENOMEM ? OUT_OF_MEMORY : STORE_DOWN, KEY_STATE_STORE_DOWN);
}

static key_actions after_claim(life_cycle *self, int outcome, bool store_was_down, again_ns now)
{
    switch (outcome) {
    case AGAIN_KEY_ACQUIRED:
        return run(self, now);
    case AGAIN_KEY_REPLAY:
        return finish(self, answer(self, ANSWER_WITH_REPLAY, NO_PROBLEM), KEY_STATE_REPLAYED);
    case AGAIN_KEY_WITHHELD:
        return refuse(self, ALREADY_DONE, KEY_STATE_REPLAYED);
    case AGAIN_KEY_BUSY:
        return await_first_request(self, now);
    case AGAIN_KEY_MISMATCH:
        return refuse(self, KEY_MISMATCH, KEY_STATE_MISMATCH);
    case AGAIN_KEY_USED:
        return refuse(self, KEY_USED, KEY_STATE_USED);
    case AGAIN_KEY_IN_DOUBT:
        /* The lease may have lapsed only because its holder could not reach the store. */
        if (store_was_down)
            return await_first_request(self, now);
        if (self->rules.takes_over)
            return ask_store(self, PHASE_TAKING_OVER, AGAIN_KEYS_TAKE_OVER);
        return refuse(self, KEY_IN_DOUBT, KEY_STATE_IN_DOUBT);
    default:
        return refuse_for_error(self, outcome);
    }
}

static key_actions claim(life_cycle *self)
{
    if (!self->rules.needs_permit || self->rules.has_permit)
        return ask_store(self, PHASE_CLAIMING, AGAIN_KEYS_CLAIM);
    if (self->abort_reason)
        return refuse(self, self->abort_reason, KEY_STATE_REFUSED);
    self->phase = PHASE_QUEUED;
    self->due = AGAIN_UNLIMITED;
    return (key_actions){.queue = true};
}

static key_actions after_peek(life_cycle *self, int outcome, bool store_was_down, again_ns now)
{
    bool may_be_free =
        outcome == -ENOENT || outcome == AGAIN_KEY_IN_DOUBT || outcome == AGAIN_KEY_ACQUIRED;
    return may_be_free ? claim(self) : after_claim(self, outcome, store_was_down, now);
}

/* A watch's poll may have begun before this request joined it. So a key that seems free, in doubt,
 * mismatched or another caller's is checked again, with a claim of the request's own. */
static key_actions after_watch(life_cycle *self, int outcome, bool store_was_down, again_ns now)
{
    if (outcome != -ENOENT && outcome != AGAIN_KEY_IN_DOUBT && outcome != AGAIN_KEY_MISMATCH &&
        outcome != AGAIN_KEY_USED && outcome != AGAIN_KEY_ACQUIRED)
        return after_claim(self, outcome, store_was_down, now);
    limit_wait_for_store(self, now);
    return self->abort_reason ? await_first_request(self, now) : claim(self);
}

static key_actions after_take_over(life_cycle *self, int outcome, again_ns now)
{
    if (outcome == -ESTALE)
        return await_first_request(self, now);
    if (outcome != 0)
        return refuse_for_error(self, outcome);
    self->was_taken_over = true;
    return run(self, now);
}

/* A lost key does not stop a request that is running. */
static key_actions after_renewal(life_cycle *self, int outcome, again_ns now)
{
    if (outcome == 0 || outcome == -ESTALE)
        hold(self, now);
    else
        retry_later(self, PHASE_HELD, now);
    return nothing;
}

static bool is_completing(const life_cycle *self)
{
    return self->settlement != AGAIN_KEYS_RELEASE && self->settlement != AGAIN_KEYS_ABANDON;
}

/* A client that has waited past its deadline for a reply is not denied it for that deadline. */
static void choose_settlement(life_cycle *self, again_keys_action settlement, again_ns now)
{
    self->settlement = settlement;
    self->since = now;
    self->tries = 0;
    if (!self->has_answered && (now < self->rules.deadline || !is_completing(self)))
        limit_wait_for_store(self, now);
}

/* The client has been told that its request was not sent. A key that was taken over goes back into
 * doubt, because its earlier request may have run. */
static key_actions after_lookup_came_late(life_cycle *self, int outcome, again_ns now)
{
    if (self->phase == PHASE_CLAIMING && outcome == AGAIN_KEY_ACQUIRED)
        choose_settlement(self, AGAIN_KEYS_RELEASE, now);
    else if (self->phase == PHASE_TAKING_OVER && outcome == 0)
        choose_settlement(self, AGAIN_KEYS_ABANDON, now);
    else
        return finish(self, nothing, KEY_STATE_STORE_DOWN);
    return ask_store(self, PHASE_SETTLING, self->settlement);
}

static key_actions answer_without_store(life_cycle *self)
{
    self->due = AGAIN_UNLIMITED;
    if (self->settlement)
        return is_completing(self) ? answer(self, ANSWER_WITH_PROBLEM, REPLY_NOT_RECORDED)
                                   : answer(self, ANSWER_WITH_OWN_REPLY, NO_PROBLEM);
    key_actions next = answer(self, ANSWER_WITH_PROBLEM, STORE_DOWN);
    next.withdraw = true;
    return next;
}

static key_actions settle_late(life_cycle *self, again_ns now)
{
    self->is_overdue = false;
    choose_settlement(self, self->late_settlement, now);
    return ask_store(self, PHASE_SETTLING, self->settlement);
}

static bool is_last_try(const life_cycle *self, int outcome, again_ns now)
{
    return outcome == -ESTALE || now - self->since > SETTLE_RETRY_LIMIT ||
           self->abort_reason == SHUTTING_DOWN;
}

static key_actions after_timing_out(life_cycle *self, int outcome, again_ns now)
{
    key_actions next = answer(self, ANSWER_WITH_OWN_REPLY, NO_PROBLEM);
    if (self->late_settlement)
        next.operation = settle_late(self, now).operation;
    else if (outcome == 0 || is_last_try(self, outcome, now))
        self->phase = PHASE_OVERDUE;
    else
        retry_later(self, PHASE_UNSETTLED, now);
    return next;
}

static key_actions after_settlement(life_cycle *self, int outcome, again_ns now)
{
    bool is_release = self->settlement == AGAIN_KEYS_RELEASE;
    bool is_completion = is_completing(self);
    if (outcome == 0)
        return finish(self, answer(self, ANSWER_WITH_OWN_REPLY, NO_PROBLEM),
                      is_completion ? KEY_STATE_COMPLETED
                      : is_release  ? KEY_STATE_RELEASED
                                    : KEY_STATE_LEFT_IN_DOUBT);

    again_ns waited = now - self->since;
    bool gives_up = is_last_try(self, outcome, now);
    key_actions next = nothing;
    if (!is_completion)
        next = answer(self, ANSWER_WITH_OWN_REPLY, NO_PROBLEM);
    else if (gives_up || waited > CLIENT_WAIT_LIMIT || now >= self->answer_by)
        next = answer(self, ANSWER_WITH_PROBLEM,
                      outcome == -ESTALE ? KEY_TAKEN_OVER : REPLY_NOT_RECORDED);
    if (gives_up)
        return finish(self, next, KEY_STATE_LEFT_IN_DOUBT);
    retry_later(self, PHASE_UNSETTLED, now);
    return next;
}

key_actions life_cycle_begin(life_cycle *self, key_rules rules, again_ns now)
{
    assert(rules.lease > 0);
    *self = (life_cycle){.rules = rules, .since = now};
    limit_wait_for_store(self, now);
    return rules.peeks_first || (rules.needs_permit && !rules.has_permit)
               ? ask_store(self, PHASE_PEEKING, AGAIN_KEYS_PEEK)
               : claim(self);
}

key_actions life_cycle_admit(life_cycle *self, again_ns now)
{
    assert(self->phase == PHASE_QUEUED);
    self->rules.has_permit = true;
    limit_wait_for_store(self, now);
    return claim(self);
}

key_actions life_cycle_cannot_wait(life_cycle *self)
{
    assert(self->phase == PHASE_WATCHING);
    return refuse(self, KEY_BUSY, KEY_STATE_BUSY);
}

key_actions life_cycle_store_replied(life_cycle *self, int outcome, bool store_was_down_recently,
                                     again_ns now)
{
    self->due = AGAIN_UNLIMITED;
    if (self->has_answered && !self->settlement)
        return after_lookup_came_late(self, outcome, now);
    switch (self->phase) {
    case PHASE_PEEKING:
        return after_peek(self, outcome, store_was_down_recently, now);
    case PHASE_CLAIMING:
        return after_claim(self, outcome, store_was_down_recently, now);
    case PHASE_WATCHING:
        return after_watch(self, outcome, store_was_down_recently, now);
    case PHASE_TAKING_OVER:
        return after_take_over(self, outcome, now);
    case PHASE_RENEWING:
        return after_renewal(self, outcome, now);
    case PHASE_ENDED_WHILE_RENEWING:
        return ask_store(self, PHASE_SETTLING, self->settlement);
    default:
        assert(self->phase == PHASE_SETTLING);
        return self->is_overdue ? after_timing_out(self, outcome, now)
                                : after_settlement(self, outcome, now);
    }
}

key_actions life_cycle_wake(life_cycle *self, again_ns now)
{
    assert(now >= self->due);
    switch (self->phase) {
    case PHASE_WATCHING:
        self->due = AGAIN_UNLIMITED;
        return (key_actions){.stop_watching = true};
    case PHASE_QUEUED:
        return refuse(self, self->abort_reason, KEY_STATE_REFUSED);
    case PHASE_OVERDUE:
        return finish(self, nothing, KEY_STATE_LEFT_IN_DOUBT);
    case PHASE_HELD:
        return ask_store(self, PHASE_RENEWING, AGAIN_KEYS_RENEW);
    case PHASE_UNSETTLED:
        return ask_store(self, PHASE_SETTLING, self->settlement);
    default:
        assert(now >= self->answer_by);
        return answer_without_store(self);
    }
}

static key_actions take_late_result(life_cycle *self, again_keys_action settlement, again_ns now)
{
    assert(!self->late_settlement);
    self->late_settlement = settlement;
    if (self->phase == PHASE_OVERDUE && settlement == AGAIN_KEYS_ABANDON)
        self->due = now; /* the key is already abandoned */
    else if (self->phase == PHASE_OVERDUE || self->phase == PHASE_UNSETTLED)
        return settle_late(self, now);
    return nothing;
}

key_actions life_cycle_settle(life_cycle *self, key_result result, again_ns now)
{
    static const again_keys_action settlements[] = {
        [KEY_NOT_RUN] = AGAIN_KEYS_RELEASE,
        [KEY_MAYBE_RUN] = AGAIN_KEYS_ABANDON,
        [KEY_ANSWERED] = AGAIN_KEYS_COMPLETE,
        [KEY_ANSWER_NOT_KEPT] = AGAIN_KEYS_COMPLETE_WITHOUT_RESULT,
        [KEY_TIMED_OUT] = AGAIN_KEYS_ABANDON,
    };
    /* After a take-over the key cannot be released, because the earlier request may have done the
     * work even though this one did not. */
    if (result == KEY_NOT_RUN && self->was_taken_over)
        result = KEY_MAYBE_RUN;
    if (self->is_overdue)
        return take_late_result(self, settlements[result], now);
    assert(self->phase == PHASE_HELD || self->phase == PHASE_RENEWING);
    self->is_overdue = result == KEY_TIMED_OUT;
    choose_settlement(self, settlements[result], now);
    if (self->phase == PHASE_HELD)
        return ask_store(self, PHASE_SETTLING, self->settlement);
    self->phase = PHASE_ENDED_WHILE_RENEWING;
    self->due = self->answer_by;
    return nothing;
}

void life_cycle_abort(life_cycle *self, problem reason, again_ns now)
{
    assert(reason == CLIENT_LEFT || reason == OVERLOADED || reason == UPSTREAM_DOWN ||
           reason == SHUTTING_DOWN);
    if (self->abort_reason != SHUTTING_DOWN)
        self->abort_reason = reason;
    if (self->phase == PHASE_WATCHING || self->phase == PHASE_QUEUED)
        self->due = now;
}
