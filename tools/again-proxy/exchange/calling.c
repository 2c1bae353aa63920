/* This file drives the request's again_call. libagain decides whether and when to attempt, and
 * <again/http.h> what each attempt means. `step` asks, and then starts an attempt or sets the
 * timer. `after_attempt` follows each result, and either waits for the next step or ends the call.
 *
 * A reply is collected in its attempt, so that one which is cut short can be retried. If it has to
 * stream instead, the call ends with the outcome that its head gives, and sending.c passes on the
 * rest. */
#include "exchange/calling.h"

#include "exchange/concluding.h"
#include "exchange/hedging.h"
#include "exchange/judging.h"
#include "exchange/late_reply.h"
#include "exchange/queueing.h"
#include "exchange/sending.h"
#include "http/status.h"
#include "http/streaming.h"
#include "keys/effect.h"

#include <assert.h>

enum { IMMEDIATELY = 0 }; /* a time that has always passed */

/* ---- Attempts and waits ---- */

/* A budget with a reserve-time grows with the traffic, and can allow more retries than there are
 * connections. So calls that wait for a retry may hold only half of the connections. That leaves
 * room for new requests, whose answers show that an outage is over. False if this call is over that
 * limit. */
static bool begin_awaiting_retry(exchange *self)
{
    atomic_int *waiting_retries = &self->frontend->service->waiting_retries;
    if (!self->rules->budget.settings.reserve_time || self->rules->budget.off)
        return true;
    self->awaits_retry = true;
    return ++*waiting_retries <= (int)(self->frontend->server.limits->max_connections + 1) / 2;
}

static void end_awaiting_retry(exchange *self)
{
    if (self->awaits_retry)
        self->frontend->service->waiting_retries--;
    self->awaits_retry = false;
}

static void conclude(exchange *self)
{
    end_awaiting_retry(self);
    concluding_end_call(self);
}

static void after_attempt(exchange *self, again_ns now)
{
    const again_status *status = again_status_of(&self->call);
    if (status->reason == AGAIN_RUNNING && !begin_awaiting_retry(self))
        again_abandon(&self->call, AGAIN_STOP_BUDGET, now);
    if (!self->reply.status && self->attempt->stage != AGAIN_HTTP_UNSENT)
        endpoint_hold(&self->endpoint, self->attempt->endpoint);
    if (status->reason != AGAIN_RUNNING)
        late_reply_begin(self);
    if (!self->awaits_late_reply) {
        attempt_close(self->attempt);
        reply_clear(&self->attempt->reply);
        queueing_leave(self, !self->attempt->failure.kind);
    }
    if (status->reason != AGAIN_RUNNING) {
        conclude(self);
        return;
    }
    self->state = EXCHANGE_WAITING;
    timer_set(&self->timer, time_after(now, status->wait));
}

static void fail_attempt(exchange *self, again_http_failure kind)
{
    attempt *failed = self->attempt;
    again_ns now = again_now();
    failed->failure.kind = kind;
    if (kind == AGAIN_HTTP_TIMED_OUT)
        permit_give_up(&self->permit);
    hedging_cancel_other(self);
    /* An earlier attempt's refusal would hide from the client that this write may have run. */
    if (failed->stage != AGAIN_HTTP_UNSENT && !again_http_is_safe(self->request.method))
        reply_clear(&self->reply);
    again_outcome outcome = judging_note_failure(self);
    if (kind == AGAIN_HTTP_CANCELLED)
        again_finish(&self->call, outcome, AGAIN_STOP_CANCELLED, now);
    else if (kind == AGAIN_HTTP_LOCAL_ERROR)
        again_finish(&self->call, outcome,
                     failed->failure.is_head_too_large ? AGAIN_STOP_TOO_LARGE : AGAIN_STOP_LOCAL,
                     now);
    else
        again_report(&self->call, outcome, now);
    after_attempt(self, now);
}

static void complete_attempt(exchange *self)
{
    again_ns now = again_now();
    judging_keep_answer(self, self->outcome);
    again_report(&self->call, self->outcome, now);
    after_attempt(self, now);
}

void calling_abort(exchange *self)
{
    assert(self->abort_reason);
    if (self->state == EXCHANGE_ATTEMPTING) {
        fail_attempt(self, AGAIN_HTTP_CANCELLED);
        return;
    }
    again_abandon(&self->call, AGAIN_STOP_CANCELLED, again_now());
    conclude(self);
}

static void step(exchange *self, again_ns now)
{
    if (self->abort_reason) {
        calling_abort(self);
        return;
    }
    if (now < self->deadline && !queueing_enter(self, TO_ATTEMPT))
        return;
    again_ns until;
    again_action action = again_step(&self->call, now, &until);
    if (action == AGAIN_STOP) {
        conclude(self);
        return;
    }
    if (action == AGAIN_WAIT) {
        self->state = EXCHANGE_WAITING;
        timer_set(&self->timer, until);
        queueing_leave(self, false);
    } else {
        end_awaiting_retry(self);
        if (self->last_failure)
            route_metrics_count_retry(self->route->metrics, self->last_failure);
        self->state = EXCHANGE_ATTEMPTING;
        self->has_head = false;
        self->stream_at = AGAIN_UNLIMITED;
        timer_set(&self->timer, earlier(until, again_hedge_time(&self->call)));
        attempt_start(self->attempt, &self->plan, now);
    }
}

void calling_after_queue(exchange *self)
{
    again_ns now = again_now();
    if (self->has_place) {
        step(self, now);
        return;
    }
    again_abandon(&self->call, AGAIN_STOP_OVERLOADED, now);
    conclude(self);
}

/* ---- The reply ---- */

static bool may_be_retried(const exchange *self)
{
    again_verdict verdict = self->outcome.verdict;
    return !(self->outcome.flags & AGAIN_NO_RETRY) &&
           (verdict == AGAIN_TRANSIENT ||
            (verdict == AGAIN_UNSURE && again_http_can_repeat(&self->http)));
}

/* The outcome is reported to the guards now, since a stream may never end. `data` comes after the
 * bytes that were already collected. */
static void begin_stream(exchange *self, span data, bool is_last)
{
    again_outcome outcome = self->outcome;
    outcome.flags |= AGAIN_NO_RETRY;
    judging_note_answer(self, outcome);
    again_report(&self->call, outcome, again_now());
    attempt_begin_stream(self->attempt);
    exchange_take_reply(self);
    queueing_note_stream(self, is_last);
    timer_set(&self->timer, self->is_orphan ? exchange_orphan_deadline(self) : AGAIN_UNLIMITED);
    self->rest = REST_COMING;
    self->is_from_call = true;
    key_result effect = self->keyed ? effect_of_reply(&self->reply, self->rules) : KEY_ANSWERED;
    self->invites_retry = effect == KEY_NOT_RUN;
    bool fits_store = self->reply.body.size + data.size <= LARGEST_BUFFERED_REPLY &&
                      self->reply.length <= LARGEST_BUFFERED_REPLY;
    if (self->keyed && (effect != KEY_ANSWERED || !fits_store)) {
        sending_settle(self, effect != KEY_ANSWERED ? effect : KEY_ANSWER_NOT_KEPT);
    } else {
        self->is_recording = self->keyed != NULL;
        sending_begin(self);
    }
    if (self->state != EXCHANGE_DONE)
        sending_add(self, data, is_last);
}

static void take_head(exchange *self, bool is_whole)
{
    const reply *head = &self->attempt->reply;
    self->has_head = true;
    if (self->route->rate)
        judging_report_quota(self, head);
    if (head->status == STATUS_SWITCHING_PROTOCOLS) {
        self->outcome = (again_outcome){.verdict = AGAIN_OK, .code = head->status};
        self->stream_at = IMMEDIATELY;
        return;
    }
    self->outcome = judging_note_head(self);
    if (is_whole || may_be_retried(self))
        return;
    again_ns delay = streaming_delay(self->rules->stream, head);
    self->stream_at = delay == 0 ? IMMEDIATELY : time_after(again_now(), delay);
    timer_set(&self->timer, earlier(self->stream_at, again_status_of(&self->call)->finish_by));
}

/* When memory is short, a reply streams unless it is needed whole for its key or for a retry. */
static void collect(exchange *self, span data, bool is_last)
{
    body *kept = &self->attempt->reply.body;
    bool is_too_large = kept->size + data.size > LARGEST_BUFFERED_REPLY;
    bool is_needed_whole = self->keyed || may_be_retried(self);
    if (self->stream_at == IMMEDIATELY || is_too_large ||
        (!is_needed_whole && !body_add_in_memory(kept, exchange_memory(self), data))) {
        begin_stream(self, data, is_last);
    } else if (is_needed_whole &&
               !body_add(kept, exchange_memory(self), data, LARGEST_BUFFERED_REPLY)) {
        strcpy(self->attempt->failure.cause, "the proxy has no room for the reply");
        fail_attempt(self, AGAIN_HTTP_LOCAL_ERROR);
    } else if (is_last) {
        complete_attempt(self);
    }
}

static void on_received(void *owner, attempt *from, span data, bool is_last)
{
    exchange *self = owner;
    if (self->awaits_late_reply) {
        late_reply_add(self, data, is_last);
        return;
    }
    if (self->state != EXCHANGE_ATTEMPTING) {
        queueing_note_stream(self, is_last);
        sending_add(self, data, is_last);
        return;
    }
    if (self->other && !hedging_reply_wins(self, from, data, is_last))
        return;
    if (from->reply.fields.records.has_failed) {
        strcpy(from->failure.cause, "the proxy is out of memory");
        fail_attempt(self, AGAIN_HTTP_LOCAL_ERROR);
        return;
    }
    if (!self->has_head)
        take_head(self, is_last);
    collect(self, data, is_last);
}

static void cut_stream(exchange *self, again_http_failure failure)
{
    queueing_leave(self, false);
    sending_cut(self, AGAIN_STOP_CHANGED, judging_outcome(self, &self->reply, failure));
}

static void on_failed(void *owner, attempt *from)
{
    exchange *self = owner;
    if (self->other)
        hedging_note_failure(self, from);
    else if (self->state == EXCHANGE_ATTEMPTING)
        fail_attempt(self, from->failure.kind);
    else if (self->awaits_late_reply)
        late_reply_give_up(self);
    else
        cut_stream(self, from->failure.kind);
}

static void on_drained(void *owner)
{
    exchange *self = owner;
    timer_set(&self->timer, AGAIN_UNLIMITED);
    if (self->client)
        client_pause(self->client, false);
}

void calling_on_timer(exchange *self)
{
    again_ns now = again_now();
    again_ns finish_by = again_status_of(&self->call)->finish_by;
    if (self->state != EXCHANGE_ATTEMPTING) {
        if (!self->identity && self->client && client_has_hung_up(self->client))
            self->abort_reason = CLIENT_LEFT;
        step(self, now);
    } else if (now >= self->stream_at) {
        begin_stream(self, (span){0}, false);
    } else if (now >= finish_by) {
        fail_attempt(self, AGAIN_HTTP_TIMED_OUT);
    } else {
        again_ns next_check = self->has_head ? self->stream_at : hedging_begin_if_due(self, now);
        timer_set(&self->timer, earlier(next_check, finish_by));
    }
}

void calling_begin(exchange *self)
{
    static const attempt_events events = {on_received, on_failed, on_drained};
    const frontend *home = self->frontend;
    attempt_plan *plan = &self->plan;
    plan->loop = home->server.loop;
    plan->upstream = home->upstream;
    plan->tried = &self->tried;
    plan->head_limit = self->live->settings->limits.max_headers;
    plan->events = &events;
    plan->owner = self;

    again_ns now = again_now();
    again_context context = {
        .not_after = self->deadline,
        .budget = self->route->budget,
        .breaker = self->route->breaker,
        .rate = self->route->rate,
        .hedge = hedging_guard(self),
        .queue_timeout = self->rules->queue_timeout ? self->rules->queue_timeout : AGAIN_ZERO};
    self->http = judging_describe_request(self);
    context.flags = again_http_can_repeat(&self->http) ? AGAIN_IDEMPOTENT : 0;
    context.waits_out_pauses = !self->rules->has_queue_timeout;
    again_init(&self->call, &self->rules->policy, &context, now);
    self->has_call = true;
    self->state = EXCHANGE_WAITING;
    step(self, now);
}
