/* What an HTTP answer, or the lack of one, means for retrying. The status gives a first outcome,
 * the headers can overrule it, and a failure on the way overrules both. These rules are part of
 * the interface, and docs/retries.md lists them. */
#include "../settings.h"
#include "headers.h"

#include <string.h>

enum {
    FIRST_ERROR_STATUS = 400,
    STATUS_FORBIDDEN = 403,
    STATUS_CONFLICT = 409,
    STATUS_PRECONDITION_FAILED = 412,
    STATUS_GATEWAY_TIMEOUT = 504,
    STATUS_SITE_OVERLOADED = 529 /* not in any RFC, but some APIs shed load with it */
};

enum { SEARCHED_BODY_SIZE = 1024 };
/* GitHub's manual asks for this wait after a secondary limit that names none. */
#define SECONDARY_LIMIT_WAIT AGAIN_SECONDS(60)

/* The first range that holds the status counts. No status proves that nothing ran. */
static const struct http_rule {
    int first, last;
    again_verdict verdict;
    uint16_t flags;
} http_rules[] = {
    {200, 399, AGAIN_OK, 0},
    {408, 408, AGAIN_UNSURE, AGAIN_OVERLOAD},
    {429, 429, AGAIN_UNSURE, AGAIN_OVERLOAD | AGAIN_THROTTLED},
    {501, 501, AGAIN_PERMANENT, 0},
    {504, 504, AGAIN_UNSURE, AGAIN_OVERLOAD},
    {505, 505, AGAIN_PERMANENT, 0},
    {511, 511, AGAIN_PERMANENT, 0},
    {500, 599, AGAIN_UNSURE, 0},
};

again_outcome again_from_http(int status, again_ns retry_after)
{
    again_outcome outcome = {AGAIN_PERMANENT, 0, status, max64(retry_after, 0)};
    for (size_t i = 0; i < COUNT_OF(http_rules); i++) {
        if (status >= http_rules[i].first && status <= http_rules[i].last) {
            outcome.verdict = http_rules[i].verdict;
            outcome.flags = http_rules[i].flags;
            break;
        }
    }
    if (outcome.verdict == AGAIN_UNSURE && retry_after > 0)
        outcome.flags |= AGAIN_OVERLOAD;
    return outcome;
}

static bool should_retry_says(const again_http_result *result, const char *word)
{
    return again_span_is(header_of(result, "X-Should-Retry"), word) ||
           again_span_is(header_of(result, "Stripe-Should-Retry"), word);
}

static bool body_has(const again_http_result *result, const char *text)
{
    size_t size = result->body_size < SEARCHED_BODY_SIZE ? result->body_size : SEARCHED_BODY_SIZE;
    size_t length = strlen(text);
    for (size_t at = 0; result->body && at + length <= size; at++)
        if (memcmp(result->body + at, text, length) == 0)
            return true;
    return false;
}

static bool has_header(const again_http_result *result, const char *name)
{
    return !span_is_empty(header_of(result, name));
}

/* GitHub's secondary limit leaves quota, and its 403 can have the same headers as a refused
 * permission. Only the message tells them apart. */
static bool is_secondary_limit(const again_http_result *result)
{
    bool is_429 = result->status == STATUS_TOO_MANY_REQUESTS;
    return (is_429 && has_header(result, "X-GitHub-Request-Id")) ||
           ((is_429 || result->status == STATUS_FORBIDDEN) &&
            body_has(result, "exceeded a secondary rate limit"));
}

/* Stripe also sends 429 when another request holds an object's lock. It then invites a retry, and
 * names no limiter. */
static bool is_lock_timeout(const again_http_result *result)
{
    return result->status == STATUS_TOO_MANY_REQUESTS &&
           !has_header(result, "Stripe-Rate-Limited-Reason") &&
           (again_span_is(header_of(result, "Stripe-Should-Retry"), "true") ||
            body_has(result, "\"lock_timeout\""));
}

/* False if the answer asks for no wait. A quota that is not spent is no reason to wait, but a 429
 * that only names a reset means that reset. */
static bool read_wait(const again_http_result *result, again_ns *wait)
{
    again_http_quota quota;
    if (again_http_retry_after(result, wait))
        return true;
    if (again_http_quota_read(result, &quota) &&
        (quota.remaining == 0 ||
         (quota.remaining < 0 && result->status == STATUS_TOO_MANY_REQUESTS))) {
        *wait = max64(quota.reset_after, 0);
        return true;
    }
    if (!is_secondary_limit(result))
        return false;
    *wait = SECONDARY_LIMIT_WAIT;
    return true;
}

static again_outcome judge_answer(const again_http_request *request,
                                  const again_http_result *result)
{
    if (result->status < FIRST_ERROR_STATUS)
        return again_from_http(result->status, 0);
    again_ns wait = 0;
    bool is_limited = read_wait(result, &wait) && result->status == STATUS_FORBIDDEN;
    /* A keyed 409 means that the first attempt is still running. */
    bool is_busy = result->status == STATUS_CONFLICT && request->is_keyed;

    again_outcome outcome = again_from_http(result->status, wait);
    if (is_limited || is_busy || should_retry_says(result, "true")) {
        outcome.verdict = AGAIN_UNSURE;
        outcome.flags |= is_limited || wait > 0 ? AGAIN_OVERLOAD : 0;
        outcome.flags |= is_busy ? AGAIN_HEALTHY : 0;
    }
    if (is_limited || result->status == STATUS_SITE_OVERLOADED)
        outcome.flags |= AGAIN_THROTTLED;
    if (is_lock_timeout(result))
        outcome.flags = AGAIN_HEALTHY;
    if (should_retry_says(result, "false") ||
        again_span_is(header_of(result, "Idempotent-Replayed"), "true"))
        outcome.flags |= AGAIN_NO_RETRY;
    return outcome;
}

/* A conditional write that was applied makes its own resend fail, so that 412 proves nothing.
 * Some stores answer a second create with 409, even if no header made it conditional.
 * With a key, the server would have replayed the first answer. */
static bool may_have_failed_own_condition(const again_http_request *request,
                                          const again_http_result *result,
                                          const again_status *so_far)
{
    bool may_create = request->is_conditional || strcmp(request->method, "PUT") == 0;
    bool is_refusal = result->status == STATUS_PRECONDITION_FAILED ||
                      (result->status == STATUS_CONFLICT && may_create);
    return is_refusal && so_far && (so_far->flags & AGAIN_MAYBE_APPLIED) && !request->is_keyed &&
           !again_http_is_safe(request->method);
}

/* A write that we or a gateway stopped waiting for may still be running. If its resend succeeded,
 * the caller would go on to write again, and the first attempt could then undo that. A condition
 * or a key makes the server refuse the late attempt. */
static bool may_undo_newer_write(const again_http_request *request, const again_http_result *result)
{
    bool is_protected = request->is_keyed || request->is_idempotent || request->is_conditional;
    bool has_timed_out =
        result->stage == AGAIN_HTTP_ANSWERED
            ? result->status == STATUS_GATEWAY_TIMEOUT
            : result->stage == AGAIN_HTTP_SENT && result->failure == AGAIN_HTTP_TIMED_OUT;
    return has_timed_out && !is_protected && !again_http_is_safe(request->method);
}

static const struct failure_rule {
    bool is_retryable;
    uint16_t flags;
} failure_rules[] = {
    [AGAIN_HTTP_CONNECTION_FAILED] = {true, 0},
    [AGAIN_HTTP_TIMED_OUT] = {true, AGAIN_OVERLOAD},
    [AGAIN_HTTP_CANCELLED] = {true, 0},
    [AGAIN_HTTP_BAD_PEER] = {false, AGAIN_UNHEALTHY},
    [AGAIN_HTTP_LOCAL_ERROR] = {false, AGAIN_HEALTH_UNKNOWN},
};

static again_outcome judge_failure(const again_http_request *request,
                                   const again_http_result *result)
{
    const struct failure_rule *rule = &failure_rules[result->failure];
    bool was_sent = result->stage != AGAIN_HTTP_UNSENT;
    again_outcome outcome = {AGAIN_PERMANENT, rule->flags, result->code, 0};
    if (rule->is_retryable)
        outcome.verdict = was_sent ? AGAIN_UNSURE : AGAIN_TRANSIENT;
    else if (was_sent)
        outcome.flags |= AGAIN_EFFECT_UNKNOWN;
    if (result->stage != AGAIN_HTTP_ANSWERED)
        return outcome;

    /* What the headers ask for holds, even if the body was cut. */
    again_outcome asked = judge_answer(request, result);
    outcome.flags |= asked.flags & (AGAIN_OVERLOAD | AGAIN_NO_RETRY);
    outcome.retry_after = asked.retry_after;
    if (result->failure == AGAIN_HTTP_CANCELLED) /* the server was answering */
        outcome.flags |= AGAIN_HEALTH_UNKNOWN;
    return outcome;
}

static bool can_be_judged(const again_http_request *request, const again_http_result *result)
{
    return request->method && result->stage >= AGAIN_HTTP_UNSENT &&
           result->stage <= AGAIN_HTTP_ANSWERED &&
           (size_t)result->failure < COUNT_OF(failure_rules) &&
           (result->failure || result->stage == AGAIN_HTTP_ANSWERED);
}

again_outcome again_http_judge(const again_http_request *request, const again_http_result *result,
                               const again_status *so_far)
{
    if (!can_be_judged(request, result))
        return (again_outcome){0};
    if (!result->failure && may_have_failed_own_condition(request, result, so_far))
        return (again_outcome){AGAIN_UNSURE, AGAIN_NOT_REPEATABLE | AGAIN_HEALTHY, result->status,
                               0};
    again_outcome outcome =
        result->failure ? judge_failure(request, result) : judge_answer(request, result);
    if (may_undo_newer_write(request, result))
        outcome.flags |= AGAIN_NOT_REPEATABLE;
    return outcome;
}
