/* libagain decides whether and when to attempt, and judge.c what each attempt means. `step` asks,
 * and then starts an attempt or sets the timer. `after_attempt` follows each result, and either
 * waits for the next step or concludes.
 *
 *   new -> waiting <-> attempting -> over
 *            |             +-> streaming -> over
 *          queued          +-> late      -> over
 *
 * A reply is collected in its attempt, so that one which is cut short can be retried. If it has to
 * stream instead, the guards get the outcome that its head gives, and the owner gets the rest.
 *
 * A hedge races a slow attempt. The race ends with the first good head, or when either has failed.
 * So nothing has reached the client by then, and everything else deals with the current attempt.
 *
 * An attempt may stay open after the call has its answer. A keyed one that times out is answered
 * 504, but the upstream is often just slow, and its late reply settles the key. And while there is
 * a concurrency limit, one whose client has left still occupies the upstream, so it keeps its
 * permit until it is answered. */
#include "exchange/call.h"

#include "exchange/attempt_pair.h"
#include "exchange/judge.h"
#include "http/grpc.h"
#include "net/block.h"
#include "route/admission.h"

#include <assert.h>
#include <stdio.h>

#define SHORTEST_LATE_WAIT AGAIN_SECONDS(30)
/* An attempt that is still waiting for the client's body after this long is a slow upload. */
#define SLOW_UPLOAD AGAIN_MS(50)
enum { IMMEDIATELY = 0 }; /* a time that has always passed */

typedef enum call_state {
    CALL_NEW,
    CALL_QUEUED,     /* the timer lets the queue move */
    CALL_WAITING,    /* the timer ends the wait */
    CALL_ATTEMPTING, /* the timer begins a hedge or a stream, or ends the attempt */
    CALL_STREAMING,
    CALL_LATE, /* the timer gives up */
    CALL_OVER,
    CALL_CLOSING /* a decision on its permit is still on its way */
} call_state;

struct call {
    http_stream rest; /* the owner's view of a reply that streams */
    const call_plan *plan;
    call_state state;
    timer timer;
    problem abort_reason;

    permit permit;

    bool has_begun;
    bool awaits_retry; /* it is counted in the service's waiting_retries */
    again_call retries;
    again_http_request http;
    attempt_pair attempts;
    again_ns attempt_began;

    /* About the current attempt's reply. */
    bool has_head, has_length;
    again_outcome outcome; /* what its head says */
    again_ns stream_at;    /* when it begins to stream if it is still open */

    reply reply;        /* the last whole one */
    endpoint *endpoint; /* for the log, or NULL */
};

static const again_status *status_of(const call *self)
{
    return again_status_of(&self->retries);
}

static const request *request_of(const call *self)
{
    return self->plan->request.request;
}

static void enter(call *self, call_state state, again_ns due)
{
    if (state == CALL_QUEUED)
        history_begin_wait(self->plan->history, (int)self->permit.cause);
    else if (state == CALL_WAITING)
        history_begin_wait(self->plan->history, (int)self->plan->history->next_reason);
    else
        history_end_wait(self->plan->history);
    self->state = state;
    timer_set(&self->timer, due);
}

/* When the attempt would time out if its caller had given no deadline. */
static again_ns own_time_limit(const call *self)
{
    const chain_signals *chain = &self->plan->request.chain;
    again_ns timeout = self->plan->rules->policy.timeout;
    if (!chain_has_callers_deadline(chain))
        return status_of(self)->finish_by;
    return earlier(chain->own_deadline,
                   timeout ? time_after(self->attempt_began, timeout) : AGAIN_UNLIMITED);
}

/* A keyed write that was sent outlasts its caller's deadline, as it does its caller's leaving. Its
 * key then stays out of doubt, and a repeat can wait for the reply. */
static again_ns time_limit(const call *self)
{
    bool goes_on = self->plan->is_keyed && self->attempts.current->stage != AGAIN_HTTP_UNSENT;
    return goes_on ? own_time_limit(self) : status_of(self)->finish_by;
}

/* ---- Permits ---- */

bool call_queue(call *self)
{
    again_ns due;
    if (permit_request(&self->permit, again_now(), &due))
        return true;
    enter(self, CALL_QUEUED, due);
    return false;
}

void call_release_permit(call *self)
{
    assert(!self->has_begun);
    enter(self, CALL_NEW, AGAIN_UNLIMITED);
    permit_leave(&self->permit);
}

/* While there is no limit the permit is taken later, so that a slow store does not pass for a slow
 * service. */
bool call_take_free_permit(call *self)
{
    return admission_is_open(self->permit.admission) ||
           permit_take_if_free(&self->permit, again_now());
}

problem call_refusal(const call *self)
{
    return self->permit.cause == WAIT_FOR_OUTAGE ? UPSTREAM_DOWN : OVERLOADED;
}

/* Gives back the current attempt's permit. A failure counts towards an outage only if no other
 * replica is doing well. The guard learns of a client that left from permit_give_up. */
static void report_to_guard(call *self, again_outcome outcome, again_ns now)
{
    const attempt *ended = self->attempts.current;
    if (attempt_was_given_up(ended) || ended->failure.is_local ||
        (!judge_is_answer(outcome) &&
         upstream_has_other_healthy(self->plan->upstream, ended->endpoint, now)))
        outcome.flags |= AGAIN_HEALTH_UNKNOWN;
    permit_report(&self->permit, outcome, now);
}

/* The automatic limit goes by the time to an answer, which the transfer of a body must not stretch.
 * A fixed limit stands for the upstream's workers, and a transfer occupies one. */
static bool transfer_keeps_permit(const call *self)
{
    return self->plan->rules->concurrency > 0;
}

/* ---- What an attempt has shown ---- */

/* A request that is already a retry gets one attempt that is sent. AGAIN_IN_RETRY would also end it
 * after one that found nobody listening, which adds no load. */
static again_outcome outcome_of(const call *self, const reply *head, again_http_failure failure)
{
    again_http_result result = judge_describe_reply(head, self->attempts.current->stage, failure);
    bool is_grpc = !failure && request_of(self)->is_grpc && grpc_status_of(head) != NO_GRPC_STATUS;
    again_outcome outcome =
        is_grpc ? judge_grpc_outcome(self->plan->rules, head)
                : judge_outcome(self->plan->rules, &self->http, &result, status_of(self));
    if ((self->plan->request.chain.is_retry && result.stage != AGAIN_HTTP_UNSENT) ||
        request_of(self)->has_lost_body)
        outcome.flags |= AGAIN_NO_RETRY;
    return outcome;
}

/* The wait in a 503 is for the replica that sent it. The call and the rate guard have to wait only
 * if no other can serve. The wait in a 429 is about the caller's quota, which replicas share. */
static again_outcome assess_attempt(const call *self, again_http_failure failure)
{
    const attempt *asked = self->attempts.current;
    again_outcome outcome = outcome_of(self, &asked->reply, failure);
    if (asked->status != STATUS_UNAVAILABLE || outcome.retry_after <= 0)
        return outcome;
    again_ns now = again_now();
    health_pause(asked->endpoint->health, outcome.retry_after, now);
    if (upstream_is_any_available(self->plan->upstream, now)) {
        outcome.retry_after = 0;
        outcome.flags &= (uint16_t)~AGAIN_OVERLOAD;
    }
    return outcome;
}

static again_outcome assess_failure(call *self)
{
    history_end_attempt(self->plan->history, self->attempts.current,
                        (int)judge_cause(self->attempts.current));
    bool says_nothing = judge_was_cut_short(self->attempts.current, self->plan->rules,
                                            self->plan->deadline, again_now());
    again_outcome outcome = assess_attempt(self, self->attempts.current->failure.kind);
    if (says_nothing)
        outcome.flags |= AGAIN_HEALTH_UNKNOWN;
    return outcome;
}

static void note_answer(call *self, again_outcome outcome)
{
    history_end_attempt(self->plan->history, self->attempts.current,
                        judge_cause_of_outcome(outcome));
}

static void take_reply(call *self)
{
    reply_move(&self->reply, &self->attempts.current->reply);
    endpoint_hold(&self->endpoint, self->attempts.current->endpoint);
}

/* The client gets a whole reply unless a later attempt brings another. */
static void keep_answer(call *self, again_outcome outcome, const stream_part *last)
{
    reply *whole = &self->attempts.current->reply;
    fields_move(&whole->trailers, last->trailers);
    if (status_allows_body(whole->status) && !request_is(request_of(self), "HEAD"))
        whole->length = (int64_t)whole->body.size;
    note_answer(self, outcome);
    if (is_doubtful_refusal(outcome))
        reply_clear(&self->reply);
    else
        take_reply(self);
}

/* Adds to the current attempt's reply. False if that gets too large or cannot be kept. */
static bool collect_whole(call *self, span data)
{
    reply *growing = &self->attempts.current->reply;
    return !growing->fields.records.has_failed &&
           growing->body.size + data.size <= LARGEST_BUFFERED_REPLY &&
           body_add(&growing->body, self->plan->service->memory, data, LARGEST_BUFFERED_REPLY);
}

/* A reply that is a failure loses, but it is kept, since the other attempt may get none at all. */
static bool wins_race(call *self, attempt *from, const stream_part *part)
{
    attempt_pair_make_current(&self->attempts, from);
    again_outcome outcome = assess_attempt(self, 0);
    bool is_final = outcome.verdict == AGAIN_OK || outcome.verdict == AGAIN_PERMANENT;
    if (is_final && !(outcome.flags & (AGAIN_UNHEALTHY | AGAIN_HEALTH_UNKNOWN))) {
        attempt_pair_cancel_other(&self->attempts);
        return true;
    }
    if (!collect_whole(self, part->data))
        note_answer(self, outcome);
    else if (part->is_last)
        keep_answer(self, outcome, part);
    else
        return false;
    attempt_pair_continue_with_other(&self->attempts, outcome);
    return false;
}

/* ---- Late replies ---- */

static void await_late_reply_if_wanted(call *self, again_ns now)
{
    const call_plan *plan = self->plan;
    bool is_wanted = plan->is_keyed ? self->attempts.current->failure.kind == AGAIN_HTTP_TIMED_OUT
                                    : self->abort_reason == CLIENT_LEFT && self->permit.is_held &&
                                          admission_is_limiting(self->permit.admission);
    if (!is_wanted || !attempt_awaits_reply(self->attempts.current) ||
        !plan->events->may_stay_open(plan->owner))
        return;
    again_ns timeout = plan->rules->policy.timeout, until = status_of(self)->finish_by;
    bool is_longer = timeout != AGAIN_UNLIMITED && timeout > SHORTEST_LATE_WAIT;
    if (plan->is_keyed)
        until = time_after(now, is_longer ? timeout : SHORTEST_LATE_WAIT);
    enter(self, CALL_LATE, until != AGAIN_UNLIMITED ? until : time_after(now, plan->patience));
}

static void end_late_reply(call *self, key_result effect)
{
    enter(self, CALL_OVER, AGAIN_UNLIMITED);
    attempt_close(self->attempts.current);
    if (self->attempts.current->reply.status)
        permit_report(&self->permit, outcome_of(self, &self->attempts.current->reply, 0),
                      again_now());
    permit_leave(&self->permit);
    self->plan->events->answered_late(self->plan->owner, effect, &self->attempts.current->reply);
    reply_clear(&self->attempts.current->reply);
}

static void add_to_late_reply(call *self, const stream_part *part)
{
    const call_plan *plan = self->plan;
    reply *late = &self->attempts.current->reply;
    fields_move(&late->trailers, part->trailers);
    bool is_kept = plan->is_keyed && collect_whole(self, part->data);
    key_result effect = plan->is_keyed ? judge_effect(late, plan->rules) : KEY_ANSWER_NOT_KEPT;
    if (effect == KEY_ANSWERED && !is_kept)
        effect = KEY_ANSWER_NOT_KEPT;
    if (effect != KEY_ANSWERED || part->is_last)
        end_late_reply(self, effect);
}

bool call_awaits_late_reply(const call *self)
{
    return self->state == CALL_LATE;
}

void call_give_up_late_reply(call *self)
{
    if (self->state == CALL_LATE)
        end_late_reply(self, KEY_MAYBE_RUN);
}

/* ---- Attempts and waits ---- */

/* A budget with a reserve-time grows with the traffic, and can allow more retries than there are
 * connections. So calls that wait for a retry may hold only half of the connections. That leaves
 * room for new requests, whose answers show that an outage is over. False if this call is over that
 * limit. */
static bool begin_awaiting_retry(call *self)
{
    const call_plan *plan = self->plan;
    if (!plan->rules->budget.settings.reserve_time || plan->rules->budget.off)
        return true;
    self->awaits_retry = true;
    return ++plan->service->waiting_retries <= (int)(plan->limits->max_connections + 1) / 2;
}

static void end_awaiting_retry(call *self)
{
    if (self->awaits_retry)
        self->plan->service->waiting_retries--;
    self->awaits_retry = false;
}

static key_result effect_of_call(const call *self, bool was_answered)
{
    if (self->state == CALL_LATE)
        return KEY_TIMED_OUT;
    if (was_answered)
        return self->plan->is_keyed ? judge_effect(&self->reply, self->plan->rules) : KEY_ANSWERED;
    return status_of(self)->flags & AGAIN_MAYBE_APPLIED ? KEY_MAYBE_RUN : KEY_NOT_RUN;
}

/* The owner gets the last whole reply, or else why there is none. */
static void conclude(call *self)
{
    const attempt_failure *failure = &self->attempts.current->failure;
    bool was_aborted = status_of(self)->reason == AGAIN_STOP_CANCELLED;
    bool was_refused =
        status_of(self)->reason == AGAIN_STOP_OVERLOADED && status_of(self)->attempts == 0;
    bool was_answered = self->reply.status && !failure->kind && !was_aborted;
    end_awaiting_retry(self);
    if (was_aborted || !self->reply.status) {
        reply own = judge_explain(request_of(self), status_of(self), failure,
                                  was_aborted   ? self->abort_reason
                                  : was_refused ? call_refusal(self)
                                                : NO_PROBLEM);
        reply_move(&self->reply, &own);
    }
    if (self->state != CALL_LATE) {
        enter(self, CALL_OVER, AGAIN_UNLIMITED);
        permit_leave(&self->permit);
    }
    self->plan->events->answered(
        self->plan->owner, (call_result){&self->reply, NULL, effect_of_call(self, was_answered)});
}

static void abandon(call *self, again_reason reason)
{
    again_abandon(&self->retries, reason, again_now());
    conclude(self);
}

static void after_attempt(call *self, again_outcome outcome, again_ns now)
{
    const again_status *status = status_of(self);
    if (status->reason == AGAIN_RUNNING && !begin_awaiting_retry(self))
        again_abandon(&self->retries, AGAIN_STOP_BUDGET, now);
    if (!self->reply.status && self->attempts.current->stage != AGAIN_HTTP_UNSENT)
        endpoint_hold(&self->endpoint, self->attempts.current->endpoint);
    if (status->reason != AGAIN_RUNNING)
        await_late_reply_if_wanted(self, now);
    if (self->state != CALL_LATE) {
        attempt_close(self->attempts.current);
        reply_clear(&self->attempts.current->reply);
    }
    if (self->state != CALL_LATE || !admission_is_limiting(self->permit.admission))
        report_to_guard(self, outcome, now);
    if (status->reason != AGAIN_RUNNING)
        conclude(self);
    else
        enter(self, CALL_WAITING, time_after(now, status->wait));
}

static void fail_attempt(call *self, again_http_failure kind)
{
    attempt *failed = self->attempts.current;
    again_ns now = again_now();
    failed->failure.kind = kind;
    failed->failure.is_callers_timeout = kind == AGAIN_HTTP_TIMED_OUT && now < own_time_limit(self);
    if (kind == AGAIN_HTTP_TIMED_OUT && !attempt_awaits_client(failed))
        permit_give_up(&self->permit);
    attempt_pair_cancel_other(&self->attempts);
    /* An earlier attempt's refusal would hide from the client that this write may have run. */
    if (failed->stage != AGAIN_HTTP_UNSENT && !again_http_is_safe(request_of(self)->method))
        reply_clear(&self->reply);
    again_outcome outcome = assess_failure(self);
    if (kind == AGAIN_HTTP_CANCELLED)
        again_finish(&self->retries, outcome, AGAIN_STOP_CANCELLED, now);
    else if (kind == AGAIN_HTTP_LOCAL_ERROR)
        again_finish(&self->retries, outcome,
                     failed->failure.is_head_too_large ? AGAIN_STOP_TOO_LARGE : AGAIN_STOP_LOCAL,
                     now);
    else
        again_report(&self->retries, outcome, now);
    after_attempt(self, outcome, now);
}

static void fail_locally(call *self, const char *cause)
{
    attempt_failure *failure = &self->attempts.current->failure;
    (void)snprintf(failure->cause, sizeof failure->cause, "%s", cause);
    fail_attempt(self, AGAIN_HTTP_LOCAL_ERROR);
}

static void begin_attempt(call *self, again_ns now, again_ns until)
{
    end_awaiting_retry(self);
    if (self->plan->history->last_failure)
        route_metrics_count_retry(self->plan->route->metrics, self->plan->history->last_failure);
    self->attempt_began = now;
    self->has_head = false;
    self->stream_at = AGAIN_UNLIMITED;
    if (request_of(self)->is_arriving && !transfer_keeps_permit(self))
        until = earlier(until, now + SLOW_UPLOAD);
    attempt_pair_start(&self->attempts, now);
    enter(self, CALL_ATTEMPTING, earlier(until, again_hedge_time(&self->retries)));
}

static void step(call *self, again_ns now)
{
    if (self->abort_reason) {
        abandon(self, AGAIN_STOP_CANCELLED);
        return;
    }
    again_ns until;
    if (now < self->plan->deadline && !permit_request(&self->permit, now, &until)) {
        enter(self, CALL_QUEUED, until);
        return;
    }
    again_action action = again_step(&self->retries, now, &until);
    if (action == AGAIN_STOP) {
        conclude(self);
    } else if (action == AGAIN_WAIT) {
        enter(self, CALL_WAITING, until);
        permit_leave(&self->permit);
    } else {
        begin_attempt(self, now, until);
    }
}

/* A keyed write goes on without its client, so that a repeat will find its reply. */
static void check_client(call *self)
{
    const client *asker = self->plan->events->find_client(self->plan->owner);
    if (!self->plan->is_keyed && client_has_left(asker))
        self->abort_reason = CLIENT_LEFT;
}

static void after_queue(call *self, bool is_granted)
{
    if (!self->has_begun) {
        enter(self, CALL_NEW, AGAIN_UNLIMITED);
        self->plan->events->admitted(self->plan->owner, is_granted);
        return;
    }
    check_client(self);
    if (is_granted || self->abort_reason)
        step(self, again_now());
    else
        abandon(self, AGAIN_STOP_OVERLOADED);
}

/* ---- A reply that streams ---- */

/* A reply with no length may never end, so it keeps its permit only until it would have streamed
 * whatever its size. */
static void release_permit_of_stream(call *self, bool is_last)
{
    if (self->permit.is_held && (is_last || !transfer_keeps_permit(self) ||
                                 (!self->has_length && again_now() >= self->stream_at)))
        report_to_guard(self, self->outcome, again_now());
}

static void pass_on(call *self, const stream_part *part)
{
    release_permit_of_stream(self, part->is_last);
    if (part->is_last)
        self->state = CALL_OVER;
    self->rest.events->received(self->rest.owner, part);
}

static void end_stream(call *self, again_reason reason, again_outcome outcome)
{
    self->state = CALL_OVER;
    self->plan->history->last_failure =
        reason == AGAIN_STOP_CANCELLED ? CAUSE_CANCELLED : CAUSE_RESET;
    attempt_close(self->attempts.current);
    permit_leave(&self->permit);
    if (reason != AGAIN_SUCCEEDED)
        again_finish(&self->retries, outcome, reason, again_now());
}

static void cut_stream(call *self, again_reason reason, again_outcome outcome)
{
    end_stream(self, reason, outcome);
    self->rest.events->closed(self->rest.owner, NULL);
}

static void send_into_tunnel(http_stream *rest, const stream_part *part)
{
    attempt_send(((call *)rest)->attempts.current, part);
}

static bool is_tunnel_full(const http_stream *rest)
{
    return attempt_is_full(((const call *)rest)->attempts.current);
}

static void pause_rest(http_stream *rest, bool is_paused)
{
    attempt_pause(((call *)rest)->attempts.current, is_paused);
}

static void reset_rest(http_stream *rest, problem cause)
{
    call *self = (call *)rest;
    again_reason reason = cause == OUT_OF_MEMORY ? AGAIN_STOP_LOCAL : AGAIN_STOP_CANCELLED;
    end_stream(self, cause ? reason : AGAIN_SUCCEEDED, self->outcome);
}

/* The outcome is reported to the guards now, since a stream may never end. So they do not hear of a
 * gRPC status that comes later. `next` comes after the bytes that were already collected. */
static void begin_stream(call *self, const stream_part *next)
{
    static const stream_operations operations = {send_into_tunnel, is_tunnel_full, pause_rest,
                                                 reset_rest};
    const call_plan *plan = self->plan;
    again_outcome outcome = self->outcome;
    outcome.flags |= AGAIN_NO_RETRY;
    history_begin_stream(plan->history, self->attempts.current, judge_cause_of_outcome(outcome));
    again_report(&self->retries, outcome, again_now());
    attempt_begin_stream(self->attempts.current);
    take_reply(self);
    release_permit_of_stream(self, next->is_last);
    enter(self, CALL_STREAMING, AGAIN_UNLIMITED);
    key_result effect = effect_of_call(self, true);
    if (effect == KEY_ANSWERED &&
        (self->reply.length > LARGEST_BUFFERED_REPLY ||
         self->reply.body.size + next->data.size > LARGEST_BUFFERED_REPLY))
        effect = KEY_ANSWER_NOT_KEPT;
    self->rest.operations = &operations;
    plan->events->answered(plan->owner, (call_result){&self->reply, &self->rest, effect});
    if (self->state == CALL_STREAMING)
        pass_on(self, next);
}

/* ---- A reply that is collected ---- */

static bool may_be_retried(const call *self)
{
    return judge_may_retry(&self->http, self->outcome);
}

static void report_quota(call *self, const reply *head)
{
    again_http_result result = judge_describe_reply(head, self->attempts.current->stage, 0);
    again_http_report_quotas(&self->retries, &result, again_now());
}

static void take_head(call *self, bool is_whole)
{
    const reply *head = &self->attempts.current->reply;
    bool is_tunnel = head->status == STATUS_SWITCHING_PROTOCOLS;
    self->has_head = true;
    self->has_length = head->length != UNKNOWN_LENGTH && !is_tunnel;
    if (self->plan->route->rate)
        report_quota(self, head);
    if (is_tunnel) {
        self->outcome = (again_outcome){.verdict = AGAIN_OK, .code = head->status};
        self->stream_at = IMMEDIATELY;
        return;
    }
    self->outcome = assess_attempt(self, 0);
    if (!is_whole && !transfer_keeps_permit(self))
        report_to_guard(self, self->outcome, again_now());
    if (is_whole || may_be_retried(self))
        return;
    again_ns delay = streaming_delay(self->plan->rules->stream, head);
    self->stream_at = delay == 0 ? IMMEDIATELY : time_after(again_now(), delay);
    timer_set(&self->timer, earlier(self->stream_at, time_limit(self)));
}

/* When memory is short, a reply streams unless it is needed whole for its key or for a retry. */
static void collect(call *self, const stream_part *part)
{
    body *kept = &self->attempts.current->reply.body;
    bool is_too_large = kept->size + part->data.size > LARGEST_BUFFERED_REPLY;
    bool is_needed_whole = self->plan->is_keyed || may_be_retried(self);
    if (self->stream_at == IMMEDIATELY || is_too_large ||
        (!is_needed_whole && !body_add_in_memory(kept, self->plan->service->memory, part->data))) {
        begin_stream(self, part);
    } else if (is_needed_whole && !collect_whole(self, part->data)) {
        fail_locally(self, "the proxy has no room for the reply");
    } else if (part->is_last) {
        again_ns now = again_now();
        if (judge_needs_body(&self->attempts.current->reply))
            self->outcome = assess_attempt(self, 0);
        keep_answer(self, self->outcome, part);
        again_report(&self->retries, self->outcome, now);
        after_attempt(self, self->outcome, now);
    }
}

/* ---- Events ---- */

static void on_interim(void *owner, reply *head)
{
    const call *self = owner;
    if (self->state == CALL_ATTEMPTING)
        self->plan->events->interim(self->plan->owner, head);
}

static void on_received(void *owner, attempt *from, const stream_part *part)
{
    call *self = owner;
    if (self->state == CALL_LATE) {
        add_to_late_reply(self, part);
    } else if (self->state == CALL_STREAMING) {
        pass_on(self, part);
    } else if (self->attempts.other && !wins_race(self, from, part)) {
        return;
    } else if (from->reply.fields.records.has_failed) {
        fail_locally(self, "the proxy is out of memory");
    } else {
        if (!self->has_head)
            take_head(self, part->is_last);
        collect(self, part);
    }
}

static void on_failed(void *owner, attempt *from)
{
    call *self = owner;
    if (self->attempts.other) {
        attempt_pair_make_current(&self->attempts, from);
        attempt_pair_continue_with_other(&self->attempts, assess_failure(self));
    } else if (self->state == CALL_ATTEMPTING) {
        fail_attempt(self, from->failure.kind);
    } else if (self->state == CALL_LATE) {
        call_give_up_late_reply(self);
    } else {
        cut_stream(self, AGAIN_STOP_CHANGED,
                   outcome_of(self, &(reply){.status = from->status}, from->failure.kind));
    }
}

static void on_writable(void *owner)
{
    const call *self = owner;
    if (request_of(self)->is_arriving)
        self->plan->events->sent_body(self->plan->owner);
    else if (self->state == CALL_STREAMING)
        self->rest.events->writable(self->rest.owner);
}

static affinity *find_affinity(void *owner)
{
    const call_plan *plan = ((call *)owner)->plan;
    const client *asker = plan->events->find_client(plan->owner);
    return asker ? asker->affinity : NULL;
}

static void on_attempt_timer(call *self, again_ns now)
{
    again_ns finish_by = time_limit(self);
    if (request_of(self)->is_arriving && !transfer_keeps_permit(self) && now < finish_by)
        permit_leave(&self->permit);
    if (now >= self->stream_at) {
        begin_stream(self, &(stream_part){0});
    } else if (now >= finish_by && request_of(self)->is_grpc && request_of(self)->is_arriving &&
               self->attempts.current->stage != AGAIN_HTTP_UNSENT) {
        /* A client's stream has begun. Only its own deadline, which it enforces, may end it. */
        permit_leave(&self->permit);
    } else if (now >= finish_by) {
        fail_attempt(self, AGAIN_HTTP_TIMED_OUT);
    } else {
        again_ns next_check = self->has_head
                                  ? self->stream_at
                                  : attempt_pair_hedge_if_due(&self->attempts, &self->permit, now);
        timer_set(&self->timer, earlier(next_check, finish_by));
    }
}

static void on_timer(timer *due)
{
    call *self = CONTAINER_OF(due, call, timer);
    again_ns now = again_now();
    if (self->state == CALL_ATTEMPTING) {
        on_attempt_timer(self, now);
    } else if (self->state == CALL_WAITING) {
        check_client(self);
        step(self, now);
    } else if (self->state == CALL_LATE) {
        call_give_up_late_reply(self);
    } else {
        enter(self, CALL_QUEUED, permit_check(&self->permit, now));
    }
}

static void on_permit(permit *own, permit_decision decision)
{
    call *self = CONTAINER_OF(own, call, permit);
    if (self->state == CALL_CLOSING)
        call_close(self);
    else if (self->state == CALL_QUEUED && decision)
        after_queue(self, decision == PERMIT_GRANTED);
    else if (self->state == CALL_QUEUED)
        enter(self, CALL_QUEUED, permit_check(own, again_now()));
    else if (!self->plan->is_keyed && decision) /* the guard has taken the permit back */
        call_give_up_late_reply(self);
}

/* ---- For the owner ---- */

call *call_new(const call_plan *plan)
{
    call *self = block_new(sizeof *self);
    if (!self)
        return NULL;
    memset(self, 0, sizeof *self);
    self->plan = plan;
    attempt_pair_init(&self->attempts, &self->retries, plan->history);
    self->permit.admission = plan->route->admission;
    self->permit.loop = plan->loop;
    self->permit.on_decision = on_permit;
    self->permit.longest_wait = plan->rules->longest_wait;
    timer_init(&self->timer, plan->loop, on_timer);
    return self;
}

void call_describe_work(call *self, work_source from)
{
    self->permit.work = work_describe(request_of(self), self->plan->rules, from);
    self->permit.work.deadline = self->plan->deadline;
    /* With one attempt to spend, it is as costly a probe of an outage as a write. */
    self->permit.work.is_read &= !self->plan->request.chain.is_retry;
}

static void free_call(timer *closed)
{
    call *self = CONTAINER_OF(closed, call, timer);
    const call_plan *plan = self->plan;
    endpoint_hold(&self->endpoint, NULL);
    attempt_pair_clear(&self->attempts);
    block_free(self, sizeof *self);
    plan->events->closed(plan->owner);
}

void call_close(call *self)
{
    assert(!self->attempts.other && (!self->has_begun || status_of(self)->reason != AGAIN_RUNNING));
    enter(self, CALL_CLOSING, AGAIN_UNLIMITED);
    attempt_clear(self->attempts.current);
    permit_leave(&self->permit);
    if (!permit_has_pending_decision(&self->permit))
        timer_close(&self->timer, free_call);
}

/* A hedge would go on a second connection, which lacks the login of the client's own. */
static again_hedge *hedge_guard(const call_plan *plan)
{
    again_hedge *guard = plan->route->hedge;
    bool may_race = guard && !plan->is_keyed && !plan->needs_affinity &&
                    !plan->request.chain.is_retry &&
                    judge_may_race(plan->rules, plan->request.request);
    return may_race ? guard : NULL;
}

void call_begin(call *self)
{
    static const attempt_events events = {.interim = on_interim,
                                          .received = on_received,
                                          .failed = on_failed,
                                          .writable = on_writable};
    const call_plan *plan = self->plan;
    const route *rules = plan->rules;
    attempt_pair_set_plan(
        &self->attempts,
        &(attempt_plan){.loop = plan->loop,
                        .upstream = plan->upstream,
                        .request = plan->request,
                        .protocol = rules->upstream_protocol,
                        .head_limit = plan->limits->max_headers,
                        .events = &events,
                        .owner = self,
                        .find_affinity = plan->needs_affinity ? find_affinity : NULL});
    self->http = judge_describe_request(rules, request_of(self));
    again_context context = {.not_after = plan->deadline,
                             .flags = again_http_can_repeat(&self->http) ? AGAIN_IDEMPOTENT : 0,
                             .budget = plan->route->budget,
                             .breaker = plan->route->breaker,
                             .rate = plan->route->rate,
                             .callers = plan->route->callers,
                             .caller = self->permit.work.caller,
                             .kind = self->permit.work.kind,
                             .hedge = hedge_guard(plan),
                             .hook = plan->history->is_kept ? history_hook : NULL,
                             .user = plan->history,
                             .queue_timeout =
                                 rules->queue_timeout ? rules->queue_timeout : AGAIN_ZERO,
                             .waits_out_pauses = !rules->has_queue_timeout};
    again_ns now = again_now();
    again_init(&self->retries, &rules->policy, &context, now);
    self->has_begun = true;
    step(self, now);
}

void call_send_more(call *self)
{
    attempt_send_body(self->attempts.current);
}

bool call_forget_body(call *self)
{
    bool is_lost = attempt_forget_body(self->attempts.current);
    self->outcome.flags |= is_lost ? AGAIN_NO_RETRY : 0; /* a head may have been judged already */
    return is_lost;
}

bool call_note_client_left(call *self)
{
    bool was_attempted = self->has_begun && status_of(self)->attempts > 0;
    bool is_queued_to_begin =
        self->state == CALL_QUEUED && !(self->plan->is_keyed && was_attempted);
    if (self->state == CALL_ATTEMPTING || is_queued_to_begin)
        permit_give_up(&self->permit);
    return is_queued_to_begin || (self->state == CALL_WAITING && !was_attempted);
}

void call_abort(call *self, problem reason)
{
    self->abort_reason = reason;
    if (self->state == CALL_QUEUED && !self->has_begun)
        call_release_permit(self);
    else if (self->state == CALL_QUEUED || self->state == CALL_WAITING)
        abandon(self, AGAIN_STOP_CANCELLED);
    else if (self->state == CALL_ATTEMPTING)
        fail_attempt(self, AGAIN_HTTP_CANCELLED);
    else if (self->state == CALL_STREAMING)
        cut_stream(self, AGAIN_STOP_CANCELLED, self->outcome);
    else
        call_give_up_late_reply(self);
}

const again_status *call_status(const call *self)
{
    return self->has_begun ? status_of(self) : NULL;
}

void call_describe(const call *self, request_record *record)
{
    record->call = call_status(self);
    record->waited = self->permit.waited;
    record->waited_for = self->permit.cause;
    record->endpoint = self->endpoint ? health_name(self->endpoint->health) : NULL;
}
