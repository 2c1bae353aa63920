/* The state machine behind every form of retrying.
 *
 * A call is waiting, attempting or ended. again_step starts an attempt when its wait is over and
 * the guards agree. again_report takes the outcome, and either ends the call or plans the next
 * wait. While the dependency is down, the budget may hold a retry back (see guards/hold.c). The
 * call then waits as if that retry had failed, so its time stays bounded by the policy. But it
 * keeps the attempt, for when the dependency is back.
 *
 * A hedge joins the attempt in flight. Whichever of the two ends first is taken out, and the rest
 * of this file then sees a call with one attempt. */
#include "call.h"

#include "backoff.h"
#include "outcome.h"

enum { KNOWN_CONTEXT_FLAGS = AGAIN_IDEMPOTENT | AGAIN_IN_RETRY | AGAIN_READ_ONLY };

/* A call that was held this often, and has almost no backoff waits LEAST_HELD_WAIT. */
enum { HOLDS_BEFORE_LEAST_WAIT = 20 };

/* Keeps the code for failures out of line, so that a call that succeeds stays fast. */
#define RARELY_CALLED __attribute__((noinline))

static void notify(const again_call_state *call, again_event event)
{
    if (call->context.hook)
        call->context.hook((int)event, &call->status, call->context.user);
}

static void advance(again_call_state *call, again_ns now)
{
    call->now = max64(call->now, now);
    call->status.elapsed = time_between(call->began, call->now);
}

static bool is_idempotent(const again_call_state *call)
{
    return call->context.flags & (AGAIN_IDEMPOTENT | AGAIN_READ_ONLY);
}

/* The attempts that the policy's limit and its backoff go by. */
static int64_t counted_attempts(const again_call_state *call)
{
    return call->status.attempts - call->uncounted;
}

static void note_maybe_applied(again_call_state *call)
{
    if (!(call->context.flags & AGAIN_READ_ONLY))
        call->status.flags |= AGAIN_MAYBE_APPLIED;
}

static again_action end_call(again_call_state *call, again_reason reason)
{
    if (call->phase == PHASE_ATTEMPTING)
        note_maybe_applied(call);
    if (call->guards.has_place)
        again_guards_free_place(&call->context, &call->guards);
    if (is_queued(&call->guards))
        again_guards_leave_queue(&call->context, &call->guards);
    call->phase = PHASE_ENDED;
    call->status.in_flight = 0;
    call->status.reason = reason;
    notify(call, AGAIN_EVENT_DONE);
    return AGAIN_STOP;
}

static bool reaches_deadline(const again_call_state *call, again_ns instant)
{
    return call->ends != AGAIN_UNLIMITED && instant >= call->ends;
}

static bool context_is_valid(const again_context *context)
{
    return (context->flags & ~(uint64_t)KNOWN_CONTEXT_FLAGS) == 0 &&
           (context->rate || !context->callers) &&
           (context->queue_timeout >= 0 || context->queue_timeout == AGAIN_ZERO);
}

/* The instant at which a policy's `limit` ends. No limit stays no limit, also on a clock that is
 * negative. */
static again_ns limit_from(again_ns now, again_ns limit)
{
    return limit == 0 || limit == AGAIN_UNLIMITED ? AGAIN_UNLIMITED : saturating_add(now, limit);
}

void again_init(again_call *handle, const again_policy *policy, const again_context *context,
                again_ns now)
{
    static const again_policy defaults;
    static const again_context plain;
    again_call_state *call = state_of(handle);
    call->status = (again_status){.reason = AGAIN_RUNNING, .finish_by = AGAIN_UNLIMITED};
    call->context = *(context ? context : &plain);
    call->policy = *(policy ? policy : &defaults);
    call->began = call->now = call->wake = now;
    call->ends = AGAIN_UNLIMITED;
    call->backoff = 0;
    call->uncounted = call->times_held = 0;
    call->held_until = AGAIN_UNLIMITED;
    clear_guard_notes(&call->guards);
    call->phase = PHASE_WAITING;

    if (policy_problem(policy) || (context && !context_is_valid(context)))
        end_call(call, AGAIN_STOP_INVALID);
    else
        call->ends = min64(limit_from(now, call->policy.deadline),
                           setting_or(call->context.not_after, AGAIN_UNLIMITED));
}

/* The time that a held retry would have cost, had it failed as the last attempt did. */
static again_ns time_of_held_retry(const again_call_state *call)
{
    return saturating_add(call->guards.hold.failure_time, max64(call->status.last.retry_after, 0));
}

/* The end of the backoffs of a held call that has just drawn its last one. In a young down period
 * it stays for as long as they could have taken, since the call that began the period may need all
 * its attempts to get the first answer. */
static again_ns end_of_backoffs(const again_call_state *call, const again_plan *plan)
{
    int64_t retries = plan->attempts - 1;
    again_ns longest = saturating_add(
        again_backoff_longest_total(plan, &call->context, retries, &call->status.last),
        saturating_multiply(time_of_held_retry(call), retries));
    const again_hold_notes *hold = &call->guards.hold;
    bool stays = hold->period_age < longest && !hold_is_strict(hold);
    return stays ? saturating_add(hold->failed_at, longest) : call->now;
}

/* Draws the wait before the next attempt. False if that attempt could not start in time. */
static bool plan_wait(again_call_state *call, again_ns at_least)
{
    /* Calls on a fake clock differ in their jitter, as real ones do, but not from run to run. */
    if (call->context.clock && !call->context.seed)
        call->context.seed = ++call->context.clock->seed;
    again_plan plan = plan_of(&call->policy);
    bool is_held = !call->guards.hold.is_exempt;
    int64_t retry = counted_attempts(call) + (is_held ? call->times_held : 0);
    call->backoff = again_backoff_draw(&plan, &call->context, min64(retry, plan.attempts - 1),
                                       &call->status.last, call->backoff);
    again_ns earliest = saturating_add(call->now, at_least);
    call->wake = saturating_add(earliest, call->backoff);
    if (retry >= plan.attempts) {
        if (call->held_until == AGAIN_UNLIMITED)
            call->held_until = end_of_backoffs(call, &plan);
        call->wake = min64(call->wake, max64(call->held_until, earliest));
    }
    return !reaches_deadline(call, call->wake);
}

static void begin_wait(again_call_state *call, again_event event)
{
    call->status.wait = time_between(call->now, call->wake);
    notify(call, event);
}

static again_action begin_attempt(again_call_state *call)
{
    call->phase = PHASE_ATTEMPTING;
    call->status.attempts++;
    call->status.in_flight = 1;
    call->guards.began = call->now;
    if (call->guards.may_be_left)
        again_guards_take_place(&call->context, &call->guards, call->now);
    call->guards.is_hedge = call->is_hedge_decided = call->was_hedged = false;
    call->status.finish_by = min64(limit_from(call->now, call->policy.timeout), call->ends);
    notify(call, AGAIN_EVENT_ATTEMPT);
    return AGAIN_GO;
}

/* Plans a held call's next backoff. False if it has none left, or no time for one. */
static bool plan_held_wait(again_call_state *call)
{
    /* With no backoff, a held call would be a busy loop for as long as the hold lasts. */
    bool spins = ++call->times_held >= HOLDS_BEFORE_LEAST_WAIT && call->backoff < AGAIN_MS(1);
    return plan_wait(call, max64(time_of_held_retry(call), spins ? LEAST_HELD_WAIT : 0)) &&
           call->now < call->held_until;
}

/* Plans one of the two waits that follow a held call's backoffs. Both fit before the deadline. */
static void plan_last_wait(again_call_state *call)
{
    again_hold_notes *hold = &call->guards.hold;
    again_ns wait = min64(again_hold_probe_gap(hold, delay_of(&call->policy), call->now),
                          time_between(call->now, call->ends) / 3);
    call->wake = saturating_add(call->now, wait);
    if (hold->stage == HOLD_BACKOFFS)
        hold->gives_up_at = saturating_add(call->now, min64(hold->failure_time, wait / 2));
    hold->stage = hold->stage == HOLD_BACKOFFS ? HOLD_LISTENING : HOLD_LAST_WAIT;
}

RARELY_CALLED static again_action give_up_held(again_call_state *call)
{
    /* It stopped before the end of its backoffs only if the deadline left no time for the next. */
    if (call->guards.hold.gives_up_at < call->held_until)
        return end_call(call, AGAIN_STOP_DEADLINE);
    again_guards_note_down(&call->context, call->status.last, call->now);
    return end_call(call, AGAIN_STOP_DOWN);
}

/* Waits in place of a retry. The budget does not charge for the next one again. */
RARELY_CALLED static again_action hold_attempt(again_call_state *call)
{
    if (call->guards.hold.stage != HOLD_BACKOFFS || !plan_held_wait(call)) {
        plan_last_wait(call);
        if (hold_is_strict(&call->guards.hold))
            return give_up_held(call);
    }
    begin_wait(call, AGAIN_EVENT_HOLD);
    return AGAIN_WAIT;
}

RARELY_CALLED static again_action wait_for_rate(again_call_state *call)
{
    again_turn_limits limits = {
        .deadline = call->ends,
        .queue_timeout = setting_value(setting_or(call->context.queue_timeout, AGAIN_UNLIMITED)),
        .waits_out_pauses = call->context.waits_out_pauses,
        .longest_pause = plan_of(&call->policy).max_retry_after};
    again_turn_wait wait;
    bool was_queued = is_queued(&call->guards);
    again_action action =
        again_guards_take_turn(&call->context, &call->guards, &limits, call->now, &wait);
    if (action == AGAIN_GO)
        return begin_attempt(call);
    call->wake = wait.ask_again;
    if (action == AGAIN_WAIT && was_queued)
        return AGAIN_WAIT;
    call->status.wait = time_between(call->now, wait.expected);
    if (action == AGAIN_STOP)
        return end_call(call, AGAIN_STOP_RATE);
    notify(call, AGAIN_EVENT_QUEUE);
    return AGAIN_WAIT;
}

static again_action next_action(again_call_state *call)
{
    if (call->phase == PHASE_ATTEMPTING)
        return end_call(call, AGAIN_STOP_INVALID);
    if (reaches_deadline(call, call->now))
        return end_call(call, AGAIN_STOP_DEADLINE);
    if (call->now < call->wake)
        return AGAIN_WAIT;
    if (!has_guards(&call->context))
        return begin_attempt(call);
    if (call->status.attempts > 0) {
        again_hold_ruling ruling = again_guards_ask_hold(&call->context, &call->guards,
                                                         delay_of(&call->policy), call->now);
        if (ruling != HOLD_SEND)
            return ruling == HOLD_WAIT ? hold_attempt(call) : give_up_held(call);
    }
    again_reason refusal = again_guards_admit(&call->context, &call->guards, call->now);
    if (refusal != AGAIN_RUNNING)
        return end_call(call, refusal);
    return call->context.rate ? wait_for_rate(call) : begin_attempt(call);
}

again_action again_step(again_call *handle, again_ns now, again_ns *until)
{
    again_call_state *call = state_of(handle);
    if (call->phase == PHASE_ENDED)
        return AGAIN_STOP;
    advance(call, now);
    again_action action = next_action(call);
    if (until && action != AGAIN_STOP)
        *until = action == AGAIN_GO ? call->status.finish_by : call->wake;
    return action;
}

__attribute__((flatten)) bool again_call_start(again_call *handle, const again_policy *policy,
                                               const again_context *context, again_ns now)
{
    again_call_state *call = state_of(handle);
    again_init(handle, policy, context, now);
    return call->phase != PHASE_ENDED && next_action(call) == AGAIN_GO;
}

/* After progress, the earlier failures say nothing about what is to come. */
static void forget_failures(again_call_state *call)
{
    call->uncounted = call->status.attempts - 1;
    call->backoff = 0;
    call->times_held = 0;
    call->held_until = AGAIN_UNLIMITED;
    call->guards.hold = (again_hold_notes){0};
    call->guards.has_failed = false;
}

/* Why the call ends after its last failure, or AGAIN_RUNNING with the next wait planned.
 * The order of these checks is part of the interface. */
RARELY_CALLED static again_reason plan_retry(again_call_state *call)
{
    again_outcome last = call->status.last;
    again_plan plan = plan_of(&call->policy);
    if (last.verdict == AGAIN_PERMANENT)
        return AGAIN_STOP_PERMANENT;
    bool can_repeat = is_idempotent(call) && !(last.flags & AGAIN_NOT_REPEATABLE);
    if (may_have_applied(last) && !can_repeat)
        return AGAIN_STOP_UNSAFE;
    if (last.flags & AGAIN_PROGRESS)
        forget_failures(call);
    if (counted_attempts(call) >= plan.attempts)
        return AGAIN_STOP_ATTEMPTS;
    if ((last.flags & AGAIN_NO_RETRY) || (call->context.flags & AGAIN_IN_RETRY))
        return AGAIN_STOP_NESTED;
    /* An attempt that failed while the other went on may have asked for a longer wait. */
    if (call->was_hedged)
        last.retry_after = max64(last.retry_after, time_between(call->now, call->wake));
    if (last.retry_after > plan.max_retry_after)
        return AGAIN_STOP_RETRY_AFTER;
    if (!plan_wait(call, max64(last.retry_after, 0)))
        return AGAIN_STOP_DEADLINE;
    /* The budget limits work that is done twice, and what follows progress is new work. */
    if (last.flags & AGAIN_PROGRESS)
        return AGAIN_RUNNING;
    return again_guards_grant_retry(&call->context, &call->guards, last, call->now);
}

static void note_outcome(again_call_state *call, again_outcome outcome)
{
    call->status.last = outcome;
    if (may_have_applied(outcome))
        note_maybe_applied(call);
}

static void end_attempt(again_call_state *call, again_outcome outcome)
{
    call->phase = PHASE_WAITING;
    if (call->status.in_flight > 1)
        note_maybe_applied(call);
    call->status.in_flight = 0;
    note_outcome(call, outcome);
    if (call->guards.has_place)
        again_guards_free_place(&call->context, &call->guards);
    if (has_guards(&call->context))
        again_guards_note(&call->context, &call->guards, outcome, call->now);
}

void again_report(again_call *handle, again_outcome outcome, again_ns now)
{
    again_call_state *call = state_of(handle);
    if (call->status.in_flight != 1 || !outcome_is_valid(outcome)) {
        again_abandon(handle, AGAIN_STOP_INVALID, now);
        return;
    }
    advance(call, now);
    end_attempt(call, outcome);
    again_reason reason = outcome.verdict == AGAIN_OK ? AGAIN_SUCCEEDED : plan_retry(call);
    if (reason == AGAIN_RUNNING)
        begin_wait(call, AGAIN_EVENT_RETRY);
    else
        end_call(call, reason);
}

/* The compiler makes a copy of again_report here that has only the path of a success. */
__attribute__((flatten)) void again_call_succeed(again_call *handle, int32_t code, again_ns now)
{
    again_report(handle, (again_outcome){.verdict = AGAIN_OK, .code = code}, now);
}

/* ---- Two attempts at once ---- */

again_ns again_hedge_time(const again_call *handle)
{
    const again_call_state *call = const_state_of(handle);
    if (call->phase != PHASE_ATTEMPTING || call->is_hedge_decided || !is_idempotent(call) ||
        (call->context.flags & AGAIN_IN_RETRY))
        return AGAIN_UNLIMITED;
    again_ns due = again_guards_hedge_time(&call->context, &call->guards);
    bool is_possible =
        due < call->status.finish_by && counted_attempts(call) < plan_of(&call->policy).attempts;
    return is_possible ? due : AGAIN_UNLIMITED;
}

int64_t again_hedge_begin(again_call *handle, again_ns now)
{
    again_call_state *call = state_of(handle);
    again_ns due = again_hedge_time(handle);
    if (due == AGAIN_UNLIMITED || now < due)
        return 0;
    advance(call, now);
    call->is_hedge_decided = true;
    if (call->now >= call->status.finish_by ||
        !again_guards_grant_hedge(&call->context, &call->guards, call->now))
        return 0;
    call->was_hedged = true;
    call->status.attempts++;
    call->status.in_flight = 2;
    notify(call, AGAIN_EVENT_ATTEMPT);
    return call->status.attempts;
}

/* Makes that attempt the one that is reported next. False if it is not in flight. */
static bool select_attempt(again_call_state *call, int64_t attempt)
{
    if (call->status.in_flight == 0)
        return false;
    int64_t latest = call->status.attempts;
    bool is_first_selected = call->was_hedged && !call->guards.is_hedge;
    if (attempt == (is_first_selected ? latest - 1 : latest))
        return true;
    if (call->status.in_flight != 2 || attempt != (is_first_selected ? latest : latest - 1))
        return false;
    again_guards_switch_attempt(&call->guards);
    return true;
}

static void go_on_with_other_attempt(again_call_state *call)
{
    again_guards_switch_attempt(&call->guards);
    call->status.in_flight = 1;
}

void again_drop_attempt(again_call *handle, int64_t attempt)
{
    again_call_state *call = state_of(handle);
    if (call->status.in_flight != 2 || !select_attempt(call, attempt))
        return;
    note_maybe_applied(call);
    go_on_with_other_attempt(call);
}

void again_report_attempt(again_call *handle, int64_t attempt, again_outcome outcome, again_ns now)
{
    again_call_state *call = state_of(handle);
    if (!select_attempt(call, attempt))
        return;
    bool is_answer =
        outcome.verdict == AGAIN_OK || (is_final(outcome) && health_of(outcome) == AGAIN_HEALTHY);
    if (call->status.in_flight == 2 && !is_answer && outcome_is_valid(outcome)) {
        advance(call, now);
        note_outcome(call, outcome);
        again_guards_note(&call->context, &call->guards, outcome, call->now);
        call->wake = saturating_add(call->now, max64(outcome.retry_after, 0));
        go_on_with_other_attempt(call);
        return;
    }
    if (call->status.in_flight == 2)
        note_maybe_applied(call);
    call->status.in_flight = 1;
    again_report(handle, outcome, now);
}

/* ---- Other reports, and endings ---- */

void again_report_bucket(again_call *handle, uint64_t bucket, again_ns now)
{
    again_call_state *call = state_of(handle);
    if (call->phase == PHASE_ATTEMPTING)
        again_guards_note_bucket(&call->context, &call->guards, bucket, max64(call->now, now));
}

void again_report_quota(const again_call *handle, int64_t remaining, again_ns reset_after,
                        again_ns now)
{
    const again_call_state *call = const_state_of(handle);
    if (call->phase == PHASE_ATTEMPTING)
        again_guards_note_quota(&call->context, &call->guards, remaining, reset_after,
                                max64(call->now, now));
}

void again_call_report_tokens(const again_call *handle, const again_token_report *report,
                              again_ns now)
{
    const again_call_state *call = const_state_of(handle);
    if (call->phase == PHASE_ATTEMPTING)
        again_guards_note_tokens(&call->context, &call->guards, report, max64(call->now, now));
}

static again_reason as_stop(again_reason reason)
{
    return reason > AGAIN_SUCCEEDED ? reason : AGAIN_STOP_INVALID;
}

void again_abandon(again_call *handle, again_reason reason, again_ns now)
{
    again_call_state *call = state_of(handle);
    if (call->phase == PHASE_ENDED)
        return;
    advance(call, now);
    call->guards.is_cancelled = reason == AGAIN_STOP_CANCELLED;
    bool gave_up_waiting = reason == AGAIN_STOP_CANCELLED || reason == AGAIN_STOP_DEADLINE;
    if (call->phase == PHASE_ATTEMPTING && gave_up_waiting)
        again_guards_note(&call->context, &call->guards, (again_outcome){.verdict = AGAIN_UNSURE},
                          call->now);
    end_call(call, as_stop(reason));
}

void again_finish(again_call *handle, again_outcome outcome, again_reason reason, again_ns now)
{
    again_call_state *call = state_of(handle);
    if (call->phase == PHASE_WAITING || call->status.attempts == 0 || !outcome_is_valid(outcome)) {
        again_abandon(handle, AGAIN_STOP_INVALID, now);
        return;
    }
    advance(call, now);
    if (call->phase == PHASE_ENDED) {
        note_outcome(call, outcome);
        call->status.reason = as_stop(reason);
        return;
    }
    call->guards.is_cancelled = reason == AGAIN_STOP_CANCELLED;
    end_attempt(call, outcome);
    end_call(call, as_stop(reason));
}

const again_status *again_status_of(const again_call *handle)
{
    return &const_state_of(handle)->status;
}

again_context again_child(const again_call *handle)
{
    const again_call_state *call = const_state_of(handle);
    again_ns finish_by = call->status.finish_by;
    bool in_retry = call->status.attempts > 1 || (call->context.flags & AGAIN_IN_RETRY);
    return (again_context){
        .flags = in_retry ? AGAIN_IN_RETRY : 0,
        .not_after = finish_by == AGAIN_UNLIMITED ? 0 : setting_or(finish_by, -1),
        .cancel = call->context.cancel,
        .clock = call->context.clock,
    };
}
