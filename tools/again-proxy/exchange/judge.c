#include "exchange/judge.h"

#include "http/grpc.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

#define OPEN_ENDED_DELAY AGAIN_SECONDS(1)

/* ---- A request ---- */

/* A key makes a request safe to resend only with --upstream-dedupes. Otherwise a write with a key
 * must run only once even if it is a PUT or a DELETE, so it is described as a POST. That holds
 * without a store too, since a proxy in front may have one. */
again_http_request judge_describe_request(const route *rules, const request *asked)
{
    const fields *all = &asked->fields;
    bool takes_keys = route_takes_keys(rules, asked->method);
    const char *key =
        takes_keys || rules->upstream_dedupes ? fields_find(all, rules->key_header, 0) : NULL;
    bool has_key = key && *key;
    bool is_conditional =
        !again_http_is_safe(asked->method) && again_http_is_conditional(fields_look_up, all);
    return (again_http_request){.method = has_key && takes_keys ? "POST" : asked->method,
                                .is_keyed = has_key && rules->upstream_dedupes,
                                .is_idempotent = rules->is_idempotent,
                                .is_conditional = is_conditional};
}

/* A conditional write is not hedged, because the attempt that applied it would make the other one
 * fail with 412. */
static bool has_any_condition(const request *asked)
{
    static const char *const conditions[] = {"If-Match", "If-None-Match", "If-Unmodified-Since"};
    for (size_t i = 0; i < COUNT_OF(conditions); i++)
        if (fields_find(&asked->fields, conditions[i], 0))
            return true;
    return false;
}

/* PUT and DELETE are safe to repeat in turn, but not to race: the loser could reach the server
 * after the client's next write, and undo it. A gRPC call often begins before its one message has
 * come, so whether that is whole is asked when the hedge is due. */
bool judge_may_race(const route *rules, const request *asked)
{
    if (asked->is_upgrade || (asked->is_arriving && !asked->is_grpc))
        return false;
    return again_http_is_safe(asked->method) ||
           (rules->is_idempotent && !fields_find(&asked->fields, rules->key_header, 0) &&
            !has_any_condition(asked));
}

/* ---- An attempt ---- */

again_http_result judge_describe_reply(const reply *head, again_http_stage stage,
                                       again_http_failure failure)
{
    return (again_http_result){.stage = stage,
                               .failure = failure,
                               .status = head->status,
                               .unix_now = AGAIN_SECONDS(time(NULL)),
                               .lookup = fields_look_up,
                               .headers = &head->fields,
                               .body = head->body.is_on_disk ? NULL : head->body.memory.data,
                               .body_size = (size_t)head->body.size};
}

bool judge_needs_body(const reply *head)
{
    return head->status == STATUS_FORBIDDEN || head->status == STATUS_TOO_MANY_REQUESTS;
}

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
again_outcome judge_outcome(const route *rules, const again_http_request *asked,
                            const again_http_result *result, const again_status *call)
{
    again_outcome proposed = again_http_judge(asked, result, call);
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

/* The proxy reads no reply to a call that it has cancelled, so a CANCELLED is the server's doing.
 * gRPC's C core sends it for calls that arrive as it shuts down, even gracefully. */
again_outcome judge_grpc_outcome(const route *rules, const reply *answer)
{
    again_outcome proposed = grpc_outcome_of(answer);
    if (!rules->retry_on.is_set && proposed.code == GRPC_CANCELLED)
        return with_verdict(proposed, AGAIN_UNSURE);
    if (!rules->retry_on.is_set || proposed.verdict == AGAIN_OK)
        return proposed;
    if (rules->retry_on.grpc_statuses & UINT32_C(1) << proposed.code)
        return with_verdict(proposed, AGAIN_UNSURE);
    return proposed.verdict == AGAIN_UNSURE ? with_verdict(proposed, AGAIN_PERMANENT) : proposed;
}

bool judge_may_retry(const again_http_request *asked, again_outcome outcome)
{
    return !(outcome.flags & AGAIN_NO_RETRY) &&
           (outcome.verdict == AGAIN_TRANSIENT ||
            (outcome.verdict == AGAIN_UNSURE && again_http_can_repeat(asked)));
}

bool judge_is_answer(again_outcome outcome)
{
    return !(outcome.flags & AGAIN_UNHEALTHY) &&
           (outcome.verdict == AGAIN_OK || outcome.verdict == AGAIN_PERMANENT ||
            (outcome.flags & AGAIN_HEALTHY));
}

/* It was ended before an answer was to be expected: by a client that left or had not sent all, or
 * by a deadline that was mostly spent before it began. */
bool judge_was_cut_short(const attempt *failed, const route *rules, again_ns deadline, again_ns now)
{
    if (attempt_awaits_client(failed))
        return true;
    if (!failed->endpoint)
        return attempt_was_given_up(failed);
    bool began_late =
        now >= deadline && now - failed->search.chosen_at < rules->policy.deadline / 2;
    return (attempt_was_given_up(failed) ||
            (failed->failure.kind == AGAIN_HTTP_TIMED_OUT && began_late)) &&
           !health_is_overdue(failed->endpoint->health, &failed->search, now);
}

failure_cause judge_cause(const attempt *failed)
{
    static const failure_cause at_step[] = {
        [STEP_LOOKUP] = CAUSE_DNS, [STEP_CONNECT] = CAUSE_CONNECT, [STEP_TLS] = CAUSE_TLS};
    again_http_failure kind = failed->failure.kind;
    if (kind == AGAIN_HTTP_TIMED_OUT || kind == AGAIN_HTTP_CANCELLED)
        return kind == AGAIN_HTTP_TIMED_OUT ? CAUSE_TIMEOUT : CAUSE_CANCELLED;
    if (kind == AGAIN_HTTP_LOCAL_ERROR && !failed->failure.is_head_too_large)
        return CAUSE_LOCAL;
    if (failed->stage == AGAIN_HTTP_UNSENT)
        return at_step[failed->failure.step];
    return kind == AGAIN_HTTP_CONNECTION_FAILED ? CAUSE_RESET : CAUSE_BAD_REPLY;
}

int judge_cause_of_reply(const request *asked, const reply *answer)
{
    int grpc = asked->is_grpc ? grpc_status_of(answer) : NO_GRPC_STATUS;
    return grpc > GRPC_OK ? FIRST_GRPC_CAUSE + grpc : answer->status;
}

/* A plain refusal, such as 404, is an answer and no failure. */
int judge_cause_of_outcome(again_outcome outcome)
{
    if (outcome.verdict != AGAIN_TRANSIENT && outcome.verdict != AGAIN_UNSURE &&
        !(outcome.flags & AGAIN_EFFECT_UNKNOWN))
        return 0;
    return outcome.flags & AGAIN_GRPC ? FIRST_GRPC_CAUSE + outcome.code : outcome.code;
}

/* A bare 503 proves nothing: timeout handlers send it while the work goes on. One that asks for a
 * retry was meant as a refusal. */
static bool asks_for_retry(const reply *head)
{
    const char *advice = fields_find(&head->fields, "X-Should-Retry", 0);
    return head->status == STATUS_UNAVAILABLE && (fields_find(&head->fields, "Retry-After", 0) ||
                                                  (advice && strcasecmp(advice, "true") == 0));
}

static bool is_inconclusive(int status)
{
    return status == STATUS_REQUEST_TIMEOUT ||
           (status >= STATUS_BAD_GATEWAY && status <= STATUS_GATEWAY_TIMEOUT);
}

/* A call that has sent a message has run, whatever its status. */
static key_result effect_of_grpc(const reply *answer, int status)
{
    bool is_refusal = status == GRPC_UNAUTHENTICATED || status == GRPC_PERMISSION_DENIED ||
                      grpc_invites_retry(answer);
    if (is_refusal && answer->body.size == 0)
        return KEY_NOT_RUN;
    return status == GRPC_UNAVAILABLE || status == GRPC_DEADLINE_EXCEEDED ||
                   status == GRPC_CANCELLED
               ? KEY_MAYBE_RUN
               : KEY_ANSWERED;
}

/* An inner proxy's own account comes first, since its status says nothing about the service. */
key_result judge_effect(const reply *head, const route *rules)
{
    int grpc = has_grpc_type(&head->fields) ? grpc_status_of(head) : NO_GRPC_STATUS;
    proxy_error inner = head->status >= FIRST_ERROR_STATUS || grpc > GRPC_OK
                            ? proxy_status_read(&head->fields)
                            : NO_PROXY_ERROR;
    if (inner != NO_PROXY_ERROR)
        return inner == PROXY_NEVER_SENT ? KEY_NOT_RUN : KEY_MAYBE_RUN;
    if (grpc != NO_GRPC_STATUS)
        return effect_of_grpc(head, grpc);
    if (status_set_has(&rules->release_on, head->status) ||
        (!rules->has_release_on && asks_for_retry(head)))
        return KEY_NOT_RUN;
    return is_inconclusive(head->status) ? KEY_MAYBE_RUN : KEY_ANSWERED;
}

/* Types whose whole point is that each part is used as it arrives. */
static const char *const streaming_types[] = {
    "text/event-stream",         "application/x-ndjson",       "application/ndjson",
    "application/jsonl",         "application/x-jsonlines",    "application/jsonlines",
    "application/json-seq",      "application/stream+json",    "application/x-json-stream",
    "application/grpc-web",      "application/grpc-web+proto", "application/grpc-web-text",
    "application/connect+json",  "application/connect+proto",  "application/vnd.amazon.eventstream",
    "multipart/x-mixed-replace",
};

static bool type_is(const char *value, const char *type)
{
    size_t size = strlen(type);
    return value && strncasecmp(value, type, size) == 0 && strchr("; \t", value[size]);
}

bool is_event_stream(const reply *head)
{
    return type_is(fields_get(&head->fields, FIELD_CONTENT_TYPE), "text/event-stream");
}

static bool is_made_to_stream(const reply *head)
{
    const char *type = fields_get(&head->fields, FIELD_CONTENT_TYPE);
    for (size_t i = 0; i < COUNT_OF(streaming_types); i++)
        if (type_is(type, streaming_types[i]))
            return true;
    return fields_have_word(&head->fields, FIELD_X_ACCEL_BUFFERING, "no");
}

again_ns streaming_delay(auto_switch mode, const reply *head)
{
    if (has_grpc_type(&head->fields))
        return 0;
    if (mode == SWITCH_OFF)
        return is_event_stream(head) ? 0 : AGAIN_UNLIMITED;
    if ((mode == SWITCH_ON && !judge_needs_body(head)) || is_made_to_stream(head))
        return 0;
    return head->length == UNKNOWN_LENGTH ? OPEN_ENDED_DELAY : AGAIN_UNLIMITED;
}

/* ---- A call that has ended ---- */

static reply reply_for_unsent_timeout(void)
{
    reply made = reply_from_problem(UPSTREAM_TIMEOUT, "the request was never sent");
    problem_mark_timeout_unsent(&made.fields);
    return made;
}

static reply reply_after_sending(const request *asked, problem kind, const char *cause)
{
    char text[sizeof(attempt_failure){0}.cause + 64];
    bool is_read = again_http_is_safe(asked->method);
    (void)snprintf(text, sizeof text, "%s%s", cause, is_read ? "" : "; it may have taken effect");
    return reply_from_problem(kind, text);
}

reply judge_explain(const request *asked, const again_status *call, const attempt_failure *last,
                    problem abort_reason)
{
    bool was_sent = call->flags & AGAIN_MAYBE_APPLIED;
    if (was_sent && abort_reason == SHUTTING_DOWN) /* which would say that it was not passed on */
        return reply_after_sending(asked, UPSTREAM_FAILED, "the proxy is stopping");
    if (abort_reason)
        return reply_from_problem(abort_reason, NULL);
    if (call->attempts == 0 && call->reason == AGAIN_STOP_BREAKER)
        return reply_from_problem(BREAKER_OPEN, NULL);
    if (call->attempts == 0 && call->reason == AGAIN_STOP_RATE)
        return reply_from_problem(RATE_LIMITED, NULL);
    if (is_doubtful_refusal(call->last))
        return reply_from_problem(
            UPSTREAM_FAILED,
            "its condition failed when it was resent, perhaps because it had taken effect");
    if (last->is_head_too_large)
        return reply_from_problem(REPLY_HEAD_TOO_LARGE, NULL);
    if (last->kind == AGAIN_HTTP_TIMED_OUT || call->attempts == 0)
        return was_sent ? reply_after_sending(asked, UPSTREAM_TIMEOUT, "the request was sent")
                        : reply_for_unsent_timeout();
    return was_sent ? reply_after_sending(asked, UPSTREAM_FAILED, last->cause)
                    : reply_from_problem(UPSTREAM_UNREACHABLE, last->cause);
}

void judge_advise(reply *to, const again_status *call, bool invites_retry)
{
    if (to->problem == RATE_LIMITED) {
        short_text seconds;
        snprintf(seconds.text, sizeof seconds.text, "%" PRId64, call->wait / AGAIN_SECONDS(1) + 1);
        fields_set(&to->fields, "Retry-After", seconds.text);
        return;
    }
    /* A refusal such as 404 is a real answer, and a reply that was cut keeps its own status. */
    bool is_grpc = call->last.flags & AGAIN_GRPC;
    int status = is_grpc ? grpc_status_of(to) : to->status;
    bool is_error = to->status >= FIRST_ERROR_STATUS || (is_grpc && status > GRPC_OK);
    bool is_refusal = call->reason == AGAIN_STOP_PERMANENT && call->last.code == status;
    bool gave_up = call->reason != AGAIN_SUCCEEDED && !is_refusal;
    if (!is_error || to->problem == OVERLOADED || to->problem == UPSTREAM_DOWN ||
        (!gave_up && call->attempts <= 1))
        return;
    short_text attempts;
    snprintf(attempts.text, sizeof attempts.text, "%" PRId64, call->attempts);
    fields_set(&to->fields, "Again-Attempts", attempts.text);

    /* If the client retried as well, the layers would multiply the load. */
    bool was_refused = call->reason == AGAIN_STOP_BUDGET || call->reason == AGAIN_STOP_DOWN;
    if (!gave_up || invites_retry || (call->attempts <= 1 && !was_refused))
        return;
    problem_advise_retry(&to->fields, false);
}
