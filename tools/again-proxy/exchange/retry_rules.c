#include "exchange/retry_rules.h"

#include "http/status.h"

/* Changes the verdict, but keeps in the flags what the old one said about the upstream's health,
 * since the guards need that whatever the route's rules are. */
static again_outcome with_verdict(again_outcome outcome, again_verdict verdict)
{
    if (!(outcome.flags & (AGAIN_HEALTHY | AGAIN_UNHEALTHY | AGAIN_HEALTH_UNKNOWN)))
        outcome.flags |= outcome.verdict == AGAIN_UNSURE ? AGAIN_UNHEALTHY : AGAIN_HEALTHY;
    if (outcome.verdict == AGAIN_UNSURE && verdict == AGAIN_PERMANENT)
        outcome.flags |= AGAIN_EFFECT_UNKNOWN;
    outcome.verdict = verdict;
    return outcome;
}

static bool is_listed(const retry_choice *choice, const again_http_result *result)
{
    if (!result->failure)
        return status_set_has(&choice->statuses, result->status);
    return (result->failure == AGAIN_HTTP_TIMED_OUT && choice->timeout) ||
           (result->failure == AGAIN_HTTP_CONNECTION_FAILED && choice->reset);
}

/* Some APIs, such as GitHub's, throttle with a 403 where others send a 429. */
static bool is_resent(const route *rules, const again_http_result *result, again_outcome proposed)
{
    if (result->failure)
        return false;
    bool means_429 = result->status == STATUS_FORBIDDEN && (proposed.flags & AGAIN_THROTTLED);
    return status_set_has(&rules->resend_on, result->status) ||
           (means_429 && status_set_has(&rules->resend_on, STATUS_TOO_MANY_REQUESTS));
}

bool is_doubtful_refusal(again_outcome outcome)
{
    return (outcome.flags & AGAIN_NOT_REPEATABLE) &&
           (outcome.flags & (AGAIN_HEALTHY | AGAIN_HEALTH_UNKNOWN)) == AGAIN_HEALTHY;
}

/* A write that timed out keeps its AGAIN_NOT_REPEATABLE, so `retry-on` cannot make it safe to
 * resend. `resend-on` can, since it vouches that the attempt did no work. */
again_outcome retry_rules_apply(const route *rules, const again_http_result *result,
                                again_outcome proposed)
{
    if (result->stage == AGAIN_HTTP_UNSENT || is_doubtful_refusal(proposed))
        return proposed;
    if (is_resent(rules, result, proposed))
        return with_verdict(proposed, AGAIN_TRANSIENT);
    if (!rules->retry_on.is_set)
        return proposed;
    if (is_listed(&rules->retry_on, result))
        return with_verdict(proposed, AGAIN_UNSURE);
    return proposed.verdict == AGAIN_UNSURE ? with_verdict(proposed, AGAIN_PERMANENT) : proposed;
}
