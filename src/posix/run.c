/* The blocking forms: the core's state machine, driven by the system's clock or a fake one. */
#include "../core/call.h"
#include "clock.h"

#include <errno.h>

/* A precise clock read costs more than all the rest of a call that succeeds at once. So a call
 * starts on the coarse clock unless something will look at the time. */
static inline bool needs_precise_time(const again_policy *policy, const again_context *context)
{
    if (context && (context->not_after || context->hook || context->rate))
        return true;
    return policy && (setting_or(policy->timeout, AGAIN_UNLIMITED) != AGAIN_UNLIMITED ||
                      setting_or(policy->deadline, AGAIN_UNLIMITED) != AGAIN_UNLIMITED);
}

again_ns again_now_of(const again_call *call)
{
    const again_fake_clock *fake = const_state_of(call)->context.clock;
    return fake ? fake->now : again_now();
}

/* The time now, without a precise read if the coarse clock has not ticked since the call began. */
static again_ns lazy_now(const again_call_state *call)
{
    if (call->context.clock)
        return call->context.clock->now;
    return again_coarse_now() == call->now ? call->now : again_now();
}

static inline again_ns start_time(const again_policy *policy, const again_context *context)
{
    if (context && context->clock)
        return context->clock->now;
    return needs_precise_time(policy, context) ? again_now() : again_coarse_now();
}

/* False if the cancel fired. */
static bool sleep_until(const again_context *context, again_ns until, again_ns now)
{
    if (!context->clock)
        return again_sleep(time_between(now, until), context->cancel);
    context->clock->now = max64(context->clock->now, until);
    return true;
}

static bool wait_for_attempt(again_call *call, again_ns now)
{
    const again_context *context = &state_of(call)->context;
    for (bool awake = true; awake && !(context->cancel && again_cancel_triggered(context->cancel));
         now = again_now_of(call)) {
        again_ns until;
        again_action action = again_step(call, now, &until);
        if (action != AGAIN_WAIT)
            return action == AGAIN_GO;
        awake = sleep_until(context, until, now);
    }
    again_abandon(call, AGAIN_STOP_CANCELLED, now);
    return false;
}

/* After a failure it reads the precise clock, since a stale time would shorten the wait. */
static inline void record(again_call *call, again_outcome outcome)
{
    again_call_state *state = state_of(call);
    if (outcome.verdict == AGAIN_OK) {
        if (outcome.flags || outcome.retry_after)
            again_report(call, outcome, lazy_now(state));
        else
            again_call_succeed(call, outcome.code, lazy_now(state));
        return;
    }
    /* An attempt that watches the cancel fails because of it. */
    state->guards.is_cancelled = again_cancel_triggered(state->context.cancel);
    again_report(call, outcome, again_now_of(call));
}

static bool has_ended(const again_call *call)
{
    return const_state_of(call)->phase == PHASE_ENDED;
}

again_reason again_run(const again_policy *policy, const again_context *context,
                       again_operation *operation, void *arg, again_status *status)
{
    again_call call;
    const again_call_state *state = state_of(&call);
    again_ns now = start_time(policy, context);
    if (!operation || (context && context->cancel && again_cancel_triggered(context->cancel))) {
        again_init(&call, policy, context, now);
        again_abandon(&call, operation ? AGAIN_STOP_CANCELLED : AGAIN_STOP_INVALID, now);
    } else {
        if (again_call_start(&call, policy, context, now))
            record(&call, operation(&call, arg));
        while (!has_ended(&call) && wait_for_attempt(&call, again_now_of(&call)))
            record(&call, operation(&call, arg));
    }
    if (status)
        *status = state->status;
    return state->status.reason;
}

void again_begin(again_call *call, const again_policy *policy, const again_context *context)
{
    int saved = errno;
    again_init(call, policy, context, start_time(policy, context));
    state_of(call)->guards.may_be_left = context && (context->budget || context->breaker);
    errno = saved;
}

bool again_next(again_call *call)
{
    if (has_ended(call))
        return false;
    int saved = errno;
    bool go = wait_for_attempt(call, lazy_now(state_of(call)));
    errno = saved;
    return go;
}

void again_record(again_call *call, again_outcome outcome)
{
    int saved = errno;
    record(call, outcome);
    errno = saved;
}
