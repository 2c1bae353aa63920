#include "exchange/judging.h"

#include "exchange/retry_rules.h"
#include "http/status.h"

#include <time.h>

static const char *look_up_field(const void *all, const char *name, size_t index)
{
    return fields_find(all, name, index);
}

/* A key makes a request safe to resend only with --upstream-dedupes. Otherwise a write with a key
 * must run only once even if it is a PUT or a DELETE, so it is described as a POST. That holds
 * without a store too, since a proxy in front may have one. */
again_http_request judging_describe_request(const exchange *self)
{
    const fields *all = &self->request.fields;
    const route *rules = self->rules;
    bool takes_keys = route_takes_keys(rules, self->request.method);
    const char *key =
        takes_keys || rules->upstream_dedupes ? fields_find(all, rules->key_header, 0) : NULL;
    bool has_key = key && *key;
    bool is_conditional =
        !again_http_is_safe(self->request.method) && again_http_is_conditional(look_up_field, all);
    return (again_http_request){.method = has_key && takes_keys ? "POST" : self->request.method,
                                .is_keyed = has_key && rules->upstream_dedupes,
                                .is_idempotent = rules->is_idempotent,
                                .is_conditional = is_conditional};
}

static again_http_result result_of(const exchange *self, const reply *head,
                                   again_http_failure failure)
{
    return (again_http_result){.stage = self->attempt->stage,
                               .failure = failure,
                               .status = head->status,
                               .unix_now = AGAIN_SECONDS(time(NULL)),
                               .lookup = look_up_field,
                               .headers = &head->fields};
}

again_outcome judging_outcome(const exchange *self, const reply *head, again_http_failure failure)
{
    again_http_result result = result_of(self, head, failure);
    return retry_rules_apply(self->rules, &result,
                             again_http_judge(&self->http, &result, again_status_of(&self->call)));
}

static bool is_any_endpoint_available(const upstream *all, again_ns now)
{
    for (size_t i = 0; i < upstream_endpoint_count(all); i++)
        if (health_is_available(upstream_endpoint(all, i)->health, now))
            return true;
    return false;
}

/* The wait in a 503 is for the replica that sent it. The call and the rate guard have to wait only
 * if no other can serve. The wait in a 429 is about the caller's quota, which replicas share. */
static again_outcome leave_wait_to_replica(const exchange *self, again_outcome outcome)
{
    const attempt *asked = self->attempt;
    if (asked->reply.status != STATUS_UNAVAILABLE || outcome.retry_after <= 0)
        return outcome;
    again_ns now = again_now();
    health_pause(asked->endpoint->health, outcome.retry_after, now);
    if (is_any_endpoint_available(self->plan.upstream, now)) {
        outcome.retry_after = 0;
        outcome.flags &= (uint16_t)~AGAIN_OVERLOAD;
    }
    return outcome;
}

again_outcome judging_note_head(const exchange *self)
{
    return leave_wait_to_replica(self, judging_outcome(self, &self->attempt->reply, 0));
}

static void note_failure(exchange *self, int cause)
{
    self->last_failure = (int16_t)cause;
    if (self->failure_count < MOST_RECORDED_FAILURES)
        self->failures[self->failure_count++] = (int16_t)cause;
}

static failure_cause cause_of(const attempt *failed)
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

/* An attempt says nothing about the service if it was ended before an answer was to be expected: by
 * a client that left, or by a deadline that had mostly been spent before it began. */
static bool was_cut_short(const exchange *self, again_ns now)
{
    const attempt *failed = self->attempt;
    if (!failed->endpoint)
        return failed->failure.kind == AGAIN_HTTP_CANCELLED;
    bool began_late =
        now >= self->deadline && now - failed->search.chosen_at < self->rules->policy.deadline / 2;
    return (failed->failure.kind == AGAIN_HTTP_CANCELLED ||
            (failed->failure.kind == AGAIN_HTTP_TIMED_OUT && began_late)) &&
           !health_is_overdue(failed->endpoint->health, &failed->search, now);
}

again_outcome judging_note_failure(exchange *self)
{
    const attempt *failed = self->attempt;
    note_failure(self, (int)cause_of(failed));
    again_outcome outcome = judging_outcome(self, &failed->reply, failed->failure.kind);
    if (was_cut_short(self, again_now()))
        outcome.flags |= AGAIN_HEALTH_UNKNOWN;
    return leave_wait_to_replica(self, outcome);
}

/* A plain refusal, such as 404, is an answer and no failure. */
void judging_note_answer(exchange *self, again_outcome outcome)
{
    if (outcome.verdict == AGAIN_TRANSIENT || outcome.verdict == AGAIN_UNSURE ||
        (outcome.flags & AGAIN_EFFECT_UNKNOWN))
        note_failure(self, outcome.code);
}

void judging_keep_answer(exchange *self, again_outcome outcome)
{
    reply *whole = &self->attempt->reply;
    if (self->attempt->parser.has_body)
        whole->length = (int64_t)whole->body.size;
    if (is_doubtful_refusal(outcome))
        reply_clear(&self->reply);
    else
        exchange_take_reply(self);
    judging_note_answer(self, outcome);
}

void judging_report_quota(const exchange *self, const reply *head)
{
    again_http_result result = result_of(self, head, 0);
    again_http_quota quota;
    if (again_http_quota_read(&result, &quota))
        again_report_quota(&self->call, quota.remaining, quota.reset_after, again_now());
}
