/* A policy's defaults and limits. Inline, because every call starts by checking the limits. */
#ifndef AGAIN_POLICY_H
#define AGAIN_POLICY_H

#include "settings.h"

#include <float.h>

/* A policy with its defaults filled in, in which 0 means zero. */
typedef struct again_plan {
    int64_t attempts;
    again_backoff backoff;
    again_jitter jitter;
    again_ns delay;
    again_ns max_delay;
    double factor;
    again_ns timeout;
    again_ns deadline;
    again_ns max_retry_after;
} again_plan;

static inline again_ns delay_of(const again_policy *policy)
{
    return setting_value(setting_or(policy->delay, AGAIN_SECONDS(1)));
}

static inline again_plan plan_of(const again_policy *policy)
{
    static const again_policy defaults;
    if (!policy)
        policy = &defaults;
    again_ns delay = delay_of(policy);
    again_jitter jitter =
        policy->backoff == AGAIN_BACKOFF_FIXED ? AGAIN_JITTER_NONE : AGAIN_JITTER_FULL;
    return (again_plan){
        .attempts = setting_or(policy->attempts, 5),
        .backoff = policy->backoff ? policy->backoff : AGAIN_BACKOFF_EXPONENTIAL,
        .jitter = policy->jitter ? policy->jitter : jitter,
        .delay = delay,
        .max_delay = setting_value(setting_or(policy->max_delay, max64(delay, AGAIN_SECONDS(30)))),
        .factor = policy->factor != 0 ? policy->factor : 2,
        .timeout = setting_or(policy->timeout, AGAIN_UNLIMITED),
        .deadline = setting_or(policy->deadline, AGAIN_UNLIMITED),
        .max_retry_after = setting_value(setting_or(policy->max_retry_after, AGAIN_SECONDS(60))),
    };
}

/* NULL if the policy is valid. */
static inline const char *policy_problem(const again_policy *policy)
{
    if (!policy)
        return NULL;
    if (policy->attempts < 0)
        return "attempts must be at least 1, as the first one counts; for no limit write unlimited";
    if ((unsigned)policy->backoff > AGAIN_BACKOFF_LINEAR)
        return "backoff is unknown; use an AGAIN_BACKOFF_ constant";
    if ((unsigned)policy->jitter > AGAIN_JITTER_NONE)
        return "jitter is unknown; use an AGAIN_JITTER_ constant";
    if (!is_wait_setting(policy->delay))
        return NOT_A_WAIT("delay");
    if (policy->delay == AGAIN_UNLIMITED)
        return "delay cannot be unlimited; for no retries write attempts=1";
    if (!is_wait_setting(policy->max_delay))
        return NOT_A_WAIT("max-delay");
    if (policy->max_delay != 0 && setting_value(policy->max_delay) < delay_of(policy))
        return "max-delay is below delay (1s unless set); raise max-delay or lower delay";
    if (policy->factor != 0 && !(policy->factor >= 1 && policy->factor <= DBL_MAX))
        return "factor must be a finite number of at least 1, so that waits never shrink";
    if (!is_length_setting(policy->timeout))
        return NOT_A_LIMIT("timeout");
    if (!is_length_setting(policy->deadline))
        return NOT_A_LIMIT("deadline");
    if (!is_wait_setting(policy->max_retry_after))
        return NOT_A_WAIT("max-retry-after");
    return NULL;
}

#endif
