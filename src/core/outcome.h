/* The questions that the core asks of an outcome. */
#ifndef AGAIN_OUTCOME_H
#define AGAIN_OUTCOME_H

#include <again/core.h>

enum {
    HEALTH_FLAGS = AGAIN_HEALTHY | AGAIN_UNHEALTHY | AGAIN_HEALTH_UNKNOWN,
    KNOWN_OUTCOME_FLAGS = AGAIN_OVERLOAD | AGAIN_NO_RETRY | AGAIN_EFFECT_UNKNOWN |
                          AGAIN_NOT_REPEATABLE | HEALTH_FLAGS | AGAIN_RECONNECT | AGAIN_SQLSTATE |
                          AGAIN_THROTTLED | AGAIN_GRPC | AGAIN_PROGRESS
};

static inline bool outcome_is_valid(again_outcome outcome)
{
    return outcome.verdict >= AGAIN_OK && outcome.verdict <= AGAIN_PERMANENT &&
           (outcome.flags & ~KNOWN_OUTCOME_FLAGS) == 0;
}

static inline bool may_have_applied(again_outcome outcome)
{
    return outcome.verdict == AGAIN_UNSURE || (outcome.flags & AGAIN_EFFECT_UNKNOWN);
}

static inline bool is_final(again_outcome outcome)
{
    return outcome.verdict == AGAIN_OK || outcome.verdict == AGAIN_PERMANENT;
}

/* AGAIN_HEALTHY, _UNHEALTHY or _HEALTH_UNKNOWN. A refusal is an answer too, so it is healthy. */
static inline enum again_outcome_flag health_of(again_outcome outcome)
{
    switch (outcome.flags & HEALTH_FLAGS) {
    case 0:
        return is_final(outcome) || (outcome.flags & AGAIN_PROGRESS) ? AGAIN_HEALTHY
                                                                     : AGAIN_UNHEALTHY;
    case AGAIN_HEALTHY:
        return AGAIN_HEALTHY;
    case AGAIN_UNHEALTHY:
        return AGAIN_UNHEALTHY;
    default:
        return AGAIN_HEALTH_UNKNOWN;
    }
}

static inline bool is_throttle(again_outcome outcome)
{
    return (outcome.flags & AGAIN_THROTTLED) ||
           (health_of(outcome) == AGAIN_UNHEALTHY && outcome.retry_after > 0);
}

#endif
