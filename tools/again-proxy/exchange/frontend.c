/* Every event for an exchange, apart from those of its attempts, arrives here: from the client, the
 * key, the concurrency limit and the timer. Each handler looks at the state and passes the event
 * on. A request begins at on_request, near the end of the file. */
#include "exchange/frontend.h"

#include "exchange/calling.h"
#include "exchange/late_reply.h"
#include "exchange/queueing.h"
#include "exchange/sending.h"
#include "http/streaming.h"
#include "route/path.h"
#include "server/response.h"

#include <assert.h>

/* A request with a larger body than this queues before its body is read. A smaller body has usually
 * arrived with its head, so there is nothing to gain. */
enum { LARGE_BODY = 64 << 10 };

static bool is_queued_for(const exchange *self, queue_purpose purpose)
{
    return self->state == EXCHANGE_QUEUED && self->queued_for == purpose;
}

/* Ends whatever it is doing. If no answer has begun, the client gets `reason`. */
static void abort_exchange(exchange *self, problem reason)
{
    self->abort_reason = reason;
    if (self->keyed)
        keyed_abort(self->keyed, reason);
    if (self->state == EXCHANGE_QUEUED)
        queueing_leave(self, false);
    if (self->awaits_late_reply)
        late_reply_give_up(self);
    else if (self->state == EXCHANGE_READING || is_queued_for(self, TO_READ_BODY))
        sending_refuse(self, reason);
    else if (is_queued_for(self, TO_CLAIM))
        self->state = EXCHANGE_CLAIMING; /* on_key_answer will follow */
    else if (self->state == EXCHANGE_ATTEMPTING || self->state == EXCHANGE_WAITING ||
             self->state == EXCHANGE_QUEUED)
        calling_abort(self);
    else if (self->state != EXCHANGE_DONE && self->rest == REST_COMING)
        sending_cut(self, AGAIN_STOP_CANCELLED, self->outcome);
}

/* ---- The key ---- */

static void on_key_waits(void *owner)
{
    queueing_leave(owner, false);
}

static void on_key_needs_place(void *owner)
{
    exchange *self = owner;
    if (queueing_enter(self, TO_CLAIM))
        keyed_admit(self->keyed);
}

static void on_key_acquired(void *owner)
{
    calling_begin(owner);
}

static void on_key_answer(void *owner, reply *instead)
{
    if (((exchange *)owner)->state == EXCHANGE_CLAIMING)
        queueing_leave(owner, false);
    if (instead)
        sending_replace(owner, instead);
    else
        sending_begin(owner);
}

static void on_key_done(void *owner, key_state state)
{
    exchange *self = owner;
    self->keyed = NULL;
    self->key_state = state;
    if (self->state == EXCHANGE_DONE)
        exchange_finish(self);
}

static void claim_key(exchange *self)
{
    static const keyed_events events = {on_key_waits, on_key_needs_place, on_key_acquired,
                                        on_key_answer, on_key_done};
    const fields *all = &self->request.fields;
    identity_end(self->identity, all, client_came_to(self->client, fields_get(all, FIELD_HOST)),
                 client_affinity(self->client));
    self->state = EXCHANGE_CLAIMING;
    self->keyed = keyed_begin(exchange_loop(self), self->frontend->service->store, self->identity,
                              queueing_try(self), self->deadline, &events, self);
    if (!self->keyed)
        sending_refuse(self, OUT_OF_MEMORY);
}

/* ---- The queue ---- */

static void after_queue(exchange *self, bool is_granted)
{
    bool has_left = !self->client || client_has_hung_up(self->client);
    bool is_write_under_way = self->identity && self->has_call;
    timer_set(&self->timer, AGAIN_UNLIMITED);
    self->has_place = is_granted;
    if (has_left && !is_write_under_way) {
        abort_exchange(self, CLIENT_LEFT);
    } else if (self->queued_for == TO_ATTEMPT) {
        calling_after_queue(self);
    } else if (!is_granted) {
        abort_exchange(self, OVERLOADED);
    } else if (self->queued_for == TO_CLAIM) {
        self->state = EXCHANGE_CLAIMING;
        keyed_admit(self->keyed);
    } else { /* a slow upload must not hold a place, so it queues once more when it is whole */
        queueing_leave(self, false);
        self->state = EXCHANGE_READING;
        client_read_body(self->client);
    }
}

static void on_place(permit *own, permit_decision decision)
{
    exchange *self = CONTAINER_OF(own, exchange, permit);
    if (self->state == EXCHANGE_QUEUED && decision)
        after_queue(self, decision == PERMIT_GRANTED);
    else if (self->awaits_late_reply && !self->keyed && decision)
        late_reply_give_up(self);
    else if (self->state == EXCHANGE_DONE)
        exchange_finish(self);
}

/* True if the request was queued, so that an upload which may be refused is not read yet. A keyed
 * request never is, because its body is needed to tell whether it is a repeat. */
static bool queues_before_body(exchange *self)
{
    const request *asked = &self->request;
    bool is_costly = asked->length > LARGE_BODY ||
                     (asked->length != 0 && (asked->fields.present & FIELD_EXPECT));
    if (!self->permit.admission || !is_costly || self->identity || self->key_problem)
        return false;
    if (!queueing_enter(self, TO_READ_BODY))
        return true;
    queueing_leave(self, false);
    return false;
}

/* ---- The client ---- */

/* While the client is paused, the proxy may not notice that it leaves. So an upstream that never
 * reads needs a time limit. */
static void wait_for_tunnel(exchange *self)
{
    client_pause(self->client, true);
    timer_set(&self->timer, again_now() + self->frontend->server.limits->idle_timeout);
}

static void on_data(void *owner, span data)
{
    exchange *self = owner;
    body *kept = &self->request.body;
    if (self->state != EXCHANGE_READING) {
        if (!attempt_send(self->attempt, data))
            wait_for_tunnel(self);
    } else if (kept->size + data.size > (uint64_t)self->rules->max_body) {
        sending_refuse(self, BODY_TOO_LARGE);
    } else if (!body_add(kept, exchange_memory(self), data, LARGEST_REQUEST_IN_MEMORY)) {
        sending_refuse(self, SPOOL_FAILED);
    } else if (self->identity) {
        identity_add_body(self->identity, data);
    }
}

static void on_end(void *owner)
{
    exchange *self = owner;
    if (self->state != EXCHANGE_READING) {
        attempt_end_output(self->attempt);
        if (self->rest == REST_COMING) /* a server that never closes must not keep it for ever */
            timer_set(&self->timer, exchange_orphan_deadline(self));
    } else if (self->key_problem) {
        sending_refuse(self, self->key_problem);
    } else if (self->identity) {
        claim_key(self);
    } else {
        calling_begin(self);
    }
}

static void on_problem(void *owner, problem kind)
{
    sending_refuse(owner, kind);
}

static void on_client_drained(void *owner)
{
    sending_continue(owner);
}

/* Lets a keyed request go on without its client. False if it has to be aborted instead. */
static bool adopt_orphan(exchange *self)
{
    if (self->is_orphan)
        return true;
    if (!self->identity || self->state == EXCHANGE_READING || !exchange_become_orphan(self))
        return false;
    if (self->rest == REST_COMING)
        timer_set(&self->timer, exchange_orphan_deadline(self));
    return true;
}

static void on_left(void *owner)
{
    exchange *self = owner;
    if (self->state == EXCHANGE_SENDING) /* a client that only closed one side still gets it */
        return;
    bool is_queued_to_begin = self->state == EXCHANGE_QUEUED && !(self->identity && self->has_call);
    if (self->state == EXCHANGE_ATTEMPTING || is_queued_to_begin)
        permit_give_up(&self->permit);
    bool awaits_first_attempt =
        self->state == EXCHANGE_WAITING && again_status_of(&self->call)->attempts == 0;
    if (is_queued_to_begin || awaits_first_attempt || !adopt_orphan(self))
        abort_exchange(self, CLIENT_LEFT);
    else if (self->state == EXCHANGE_CLAIMING)
        keyed_abort(self->keyed, CLIENT_LEFT);
}

static void on_closed(void *owner)
{
    exchange *self = owner;
    self->client = NULL;
    on_left(self);
    if (self->is_orphan && self->state != EXCHANGE_DONE)
        exchange_hold_slot(self);
    sending_continue(self);
}

/* ---- The rest ---- */

static void on_timer(timer *due)
{
    exchange *self = CONTAINER_OF(due, exchange, timer);
    if (self->state == EXCHANGE_ATTEMPTING || self->state == EXCHANGE_WAITING)
        calling_on_timer(self);
    else if (self->awaits_late_reply)
        late_reply_give_up(self);
    else if (self->state == EXCHANGE_QUEUED && !queueing_check(self))
        after_queue(self, false);
    else if (self->state != EXCHANGE_QUEUED && self->rest == REST_COMING)
        abort_exchange(self, CLIENT_LEFT); /* a stream has lost its client, or a tunnel stalls */
}

static problem check_head(exchange *self)
{
    request *asked = &self->request;
    const settings *chosen = self->live->settings;
    if (asked->length > self->rules->max_body)
        return BODY_TOO_LARGE;
    if (chosen->has_base_path && path_may_leave_root(asked->target))
        return OUTSIDE_BASE_PATH;
    /* This comes first, so that a header which is not believed cannot choose a key's scope. */
    forward_drop_untrusted(&asked->fields, self->client_host, &chosen->trusted_proxies);
    self->key_problem =
        identity_begin(asked, self->rules, self->frontend->service->store != NULL, &self->identity);
    forward_drop_hop_by_hop(&asked->fields);
    if (asked->fields.records.has_failed)
        return OUT_OF_MEMORY;
    return self->frontend->server.stage == STOPPING ? SHUTTING_DOWN : NO_PROBLEM;
}

static void on_request(void *arg, client *from, request *head, problem found)
{
    static const client_events events = {on_data,           on_end,  on_problem,
                                         on_client_drained, on_left, on_closed};
    frontend *home = arg;
    exchange *self = exchange_new(home, from, head, on_timer, on_place);
    if (!self) {
        reply refusal = reply_from_problem(OUT_OF_MEMORY, NULL);
        metrics_count_problem(home->service->metrics, OUT_OF_MEMORY);
        request_clear(head);
        response_send_whole(from, &refusal);
        return;
    }
    client_attach(from, &events, self);
    if (found || (found = check_head(self)))
        sending_refuse(self, found);
    else if (!queues_before_body(self))
        client_read_body(from);
}

void frontend_open(frontend *self, service *running, loop *on)
{
    *self = (frontend){
        .service = running,
        .server = {.loop = on,
                   .connections = &running->connections,
                   .on_request = on_request,
                   .arg = self},
        .upstream = upstream_new(on, running->balancer),
    };
    frontend_configure(self, live_settings_hold(running->current));
}

void frontend_configure(frontend *self, live_settings *next)
{
    const settings *chosen = next->settings;
    upstream_configure(self->upstream, &chosen->upstreams, next->upstream_tls,
                       chosen->limits.max_connections / chosen->workers + 1);
    live_settings_release(self->live);
    self->live = next;
    self->server.limits = &chosen->limits;
}

void frontend_enter_stage(frontend *self, server_stage stage)
{
    self->server.stage = stage;
    for (exchange *one = LIST_FIRST(&self->exchanges); one && stage == STOPPING;
         one = LIST_NEXT(one, link)) {
        abort_exchange(one, SHUTTING_DOWN);
        if (one->client && one->has_sent_head)
            sending_abandon_client(one);
    }
    server_enter_stage(&self->server, stage);
}

void frontend_end_endless_streams(frontend *self)
{
    for (exchange *one = LIST_FIRST(&self->exchanges); one; one = LIST_NEXT(one, link))
        if (one->state == EXCHANGE_TUNNELLING ||
            (one->state == EXCHANGE_STREAMING && again_http_is_safe(one->request.method) &&
             is_event_stream(&one->reply)))
            abort_exchange(one, SHUTTING_DOWN);
}

void frontend_give_up_late_replies(frontend *self)
{
    for (exchange *one = LIST_FIRST(&self->exchanges); one; one = LIST_NEXT(one, link))
        if (one->awaits_late_reply)
            late_reply_give_up(one);
}

bool frontend_is_idle(const frontend *self)
{
    return LIST_EMPTY(&self->exchanges) && LIST_EMPTY(&self->server.clients);
}

void frontend_close(frontend *self)
{
    assert(frontend_is_idle(self));
    upstream_close(self->upstream);
    live_settings_release(self->live);
}
