/* How the guards work together: which is asked when, and which outcomes each one counts. */
#include "guards.h"

#include "guards/breaker.h"
#include "guards/budget.h"
#include "guards/budget_state.h"
#include "guards/hedge.h"
#include "outcome.h"

again_hold_ruling again_guards_ask_hold(const again_context *context, again_guard_notes *notes,
                                        again_ns delay, again_ns now)
{
    if (!context->budget || notes->was_throttled || is_queued(notes))
        return HOLD_SEND;
    return again_hold_ask(context->budget, &notes->hold, delay, now);
}

again_reason again_guards_admit(const again_context *context, again_guard_notes *notes,
                                again_ns now)
{
    if (is_queued(notes)) { /* it was admitted, but the breaker may have opened since */
        bool is_shut_out =
            context->breaker && !notes->probe && again_breaker_is_open(context->breaker);
        return is_shut_out ? AGAIN_STOP_BREAKER : AGAIN_RUNNING;
    }
    if (context->breaker && !again_breaker_admit(context->breaker, now, &notes->probe))
        return AGAIN_STOP_BREAKER;
    return AGAIN_RUNNING;
}

again_action again_guards_take_turn(const again_context *context, again_guard_notes *notes,
                                    const again_turn_limits *limits, again_ns now,
                                    again_turn_wait *wait)
{
    if (context->callers)
        return again_callers_take_turn(context, &notes->caller, &notes->turn, limits, now, wait);
    return again_rate_take_turn(context->rate, &notes->turn, limits, now, wait);
}

void again_guards_leave_queue(const again_context *context, again_guard_notes *notes)
{
    if (context->callers)
        again_callers_leave(context, &notes->caller);
    again_rate_leave(context->rate, &notes->turn);
}

/* A loop that is left with `break` never reports its success, and a guard that saw only failures
 * would take a healthy dependency for dead. So each attempt of a loop takes a place with the guard,
 * and its report gives the place back. If none is free, an earlier attempt has left with one, and
 * the guard counts that as an answer and makes a new place. For loops that do report, this errs
 * once for each place, so only as the number of simultaneous attempts reaches a new peak.
 *
 * The word is the number of free places less one, so that a zeroed guard has one. */
static bool take_place(shared_word *places)
{
    for (uint64_t seen = word_load(places); seen != UINT64_MAX;)
        if (word_cas(places, &seen, seen - 1))
            return true;
    return false;
}

void again_guards_take_place(const again_context *context, again_guard_notes *notes, again_ns now)
{
    notes->has_place = true;
    if (context->breaker && !take_place(again_breaker_loop_places(context->breaker)))
        again_breaker_note_answer(context->breaker, notes->probe);
    if (context->budget && !take_place(&budget_state(context->budget)->loop_places)) {
        again_hold_note_answer(context->budget);
        again_budget_earn(context->budget, now);
    }
}

void again_guards_free_place(const again_context *context, again_guard_notes *notes)
{
    notes->has_place = false;
    if (context->breaker)
        word_add(again_breaker_loop_places(context->breaker), 1);
    if (context->budget)
        word_add(&budget_state(context->budget)->loop_places, 1);
}

again_ns again_guards_hedge_time(const again_context *context, const again_guard_notes *notes)
{
    again_ns delay = context->hedge ? again_hedge_delay(context->hedge) : AGAIN_UNLIMITED;
    return delay == AGAIN_UNLIMITED ? delay : saturating_add(notes->began, delay);
}

/* A hedge is extra load, so any sign of trouble rules it out. */
bool again_guards_grant_hedge(const again_context *context, again_guard_notes *notes, again_ns now)
{
    again_budget *budget = context->budget;
    if ((context->breaker && again_breaker_is_open(context->breaker)) ||
        (budget &&
         (again_budget_available(budget, now) < 1 || again_hold_is_holding(budget, now))) ||
        !again_hedge_pay(context->hedge))
        return false;
    notes->other_turn = (again_turn){0};
    bool has_turn =
        (!context->callers || again_callers_allow_hedge(context, &notes->caller, now)) &&
        (!context->rate || again_rate_take_free_turn(context->rate, &notes->other_turn, now));
    again_hedge_count_or_refund(context->hedge, has_turn);
    return has_turn;
}

void again_guards_switch_attempt(again_guard_notes *notes)
{
    again_turn turn = notes->turn;
    notes->turn = notes->other_turn;
    notes->other_turn = turn;
    notes->is_hedge = !notes->is_hedge;
}

void again_guards_note_bucket(const again_context *context, again_guard_notes *notes,
                              uint64_t bucket, again_ns now)
{
    if (context->callers)
        again_callers_note_bucket(context, &notes->caller, bucket, now);
}

static again_rate *open_rate_for_quota(const again_context *context, const again_guard_notes *notes,
                                       again_turn *turn, again_ns now)
{
    *turn = notes->turn;
    return context->callers ? again_callers_lock_rate(context, &notes->caller, turn, now)
                            : context->rate;
}

static void close_rate_for_quota(const again_context *context)
{
    if (context->callers)
        again_callers_unlock_rate(context);
}

void again_guards_note_quota(const again_context *context, const again_guard_notes *notes,
                             int64_t remaining, again_ns reset_after, again_ns now)
{
    if (!context->rate || remaining < 0 || reset_after < 0)
        return;
    again_turn turn;
    again_rate *rate = open_rate_for_quota(context, notes, &turn, now);
    again_rate_note_quota(rate, &turn, remaining, reset_after, now);
    close_rate_for_quota(context);
}

void again_guards_note_tokens(const again_context *context, const again_guard_notes *notes,
                              const again_token_report *report, again_ns now)
{
    if (!context->rate)
        return;
    again_turn turn;
    again_rate *rate = open_rate_for_quota(context, notes, &turn, now);
    again_rate_note_tokens(rate, &turn, report, now);
    close_rate_for_quota(context);
}

static void note_healthy(const again_context *context, again_guard_notes *notes,
                         again_outcome outcome, again_ns now)
{
    if (context->breaker) {
        again_breaker_note_answer(context->breaker, notes->probe);
        if (outcome.verdict == AGAIN_OK)
            again_breaker_note_time(context->breaker, time_between(notes->began, now));
    }
    if (context->rate)
        again_rate_note_answer(context->rate, &notes->turn, now);
    if (context->callers)
        again_callers_note_answer(context, &notes->caller, now);
    if (context->hedge && is_final(outcome))
        again_hedge_note_answer(context->hedge, time_between(notes->began, now), notes->is_hedge,
                                now);
    if (!context->budget)
        return;
    again_hold_note_answer(context->budget);
    /* An answer that asks for a retry earns nothing, or retries would pay for themselves. */
    if (is_final(outcome))
        again_budget_earn(context->budget, now);
}

/* Such a throttle says nothing about the calls of other callers. */
static bool is_one_callers_throttle(const again_context *context, again_outcome outcome)
{
    return context->caller && (outcome.flags & AGAIN_THROTTLED);
}

static void note_failure(const again_context *context, again_guard_notes *notes,
                         again_outcome outcome, again_ns now)
{
    /* A caller who leaves before an answer is due shows nothing about the dependency. */
    if (notes->is_cancelled && context->breaker &&
        !again_breaker_is_overdue(context->breaker, time_between(notes->began, now)))
        return;
    if (!(outcome.flags & AGAIN_THROTTLED)) {
        if (context->breaker)
            again_breaker_note_failure(context->breaker, notes->has_failed, now);
        notes->has_failed = true;
    }
    if (context->budget && !is_one_callers_throttle(context, outcome))
        again_hold_note_failure(context->budget, &notes->hold, outcome,
                                time_between(notes->began, now), now);
}

/* With a rate guard, a throttle goes only to that, since it already limits the load. */
void again_guards_note(const again_context *context, again_guard_notes *notes,
                       again_outcome outcome, again_ns now)
{
    enum again_outcome_flag health = health_of(outcome);
    notes->was_throttled = context->rate && is_throttle(outcome);
    if (notes->was_throttled && context->callers)
        again_callers_note_throttle(context, &notes->caller, &notes->turn, outcome.retry_after,
                                    now);
    else if (notes->was_throttled)
        again_rate_note_throttle(context->rate, &notes->turn, outcome.retry_after, now);
    else if (health == AGAIN_HEALTHY)
        note_healthy(context, notes, outcome, now);
    else if (health == AGAIN_UNHEALTHY)
        note_failure(context, notes, outcome, now);
}

again_reason again_guards_grant_retry(const again_context *context, const again_guard_notes *notes,
                                      again_outcome failure, again_ns now)
{
    if (context->breaker && again_breaker_is_open(context->breaker))
        return AGAIN_STOP_BREAKER;
    if (!context->budget || notes->was_throttled)
        return AGAIN_RUNNING;
    /* A call that outwaited its backoffs had one last probe, and this was it. */
    if (notes->hold.stage != HOLD_BACKOFFS && !notes->hold.is_exempt)
        return AGAIN_STOP_DOWN;
    if (is_one_callers_throttle(context, failure) && again_budget_is_low(context->budget, now))
        return AGAIN_STOP_BUDGET;
    if (!again_budget_pay(context->budget, failure.flags & AGAIN_OVERLOAD, now))
        return AGAIN_STOP_BUDGET;
    return AGAIN_RUNNING;
}

/* An overloaded server that comes back should not meet a full reserve of retries. */
void again_guards_note_down(const again_context *context, again_outcome failure, again_ns now)
{
    if (failure.flags & AGAIN_OVERLOAD)
        again_budget_halve(context->budget, now);
}
