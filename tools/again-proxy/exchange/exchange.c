/* An exchange reads its request, and then hands it from part to part: to keys/ for its key, to
 * call.c for the upstream's answer, to keys/ again, and to relay.c for the client. Each part
 * reports back with events. A request begins at exchanges_begin, near the end of the file.
 *
 * An orphan is an exchange that goes on without its client. It is either a write that holds its
 * key, so that a repeat will find its reply, or an attempt that still occupies the upstream. */
#include "exchange/exchange.h"

#include "exchange/call.h"
#include "exchange/judge.h"
#include "exchange/relay.h"
#include "http/forward.h"
#include "http/grpc.h"
#include "http/location.h"
#include "http/message.h"
#include "keys/keyed.h"
#include "net/block.h"
#include "observe/metrics.h"
#include "route/path.h"

#include <assert.h>
#include <stdlib.h>

/* A request with a larger body than this queues before its body is read. A smaller body has usually
 * arrived with its head, so there is nothing to gain. */
enum { LARGE_BODY = 64 << 10 };
enum { MOST_KEPT_OF_STREAM = LARGEST_REQUEST_IN_MEMORY };

typedef struct exchange {
    exchange_state state;
    exchanges *home;
    LIST_ENTRY(exchange) link;
    live_settings *live;
    request request;
    size_t head_charge; /* against --max-memory */
    address_text client_host;
    bool is_orphan;
    bool holds_slot; /* of --max-connections, in place of its client; see also take_share */

    identity *identity;  /* NULL without a key */
    keyed *keyed;        /* NULL once the key needs no more store operations */
    problem key_problem; /* it is sent after the body was read, so the connection can stay open */
    key_state key_state;

    call_plan plan;
    call *call;
    relay_plan relay_plan;
    relay *relay;
    bool is_from_call;  /* the reply is the call's result, not a replay or an early refusal */
    bool invites_retry; /* its key was freed, so the client should try again */

    trace_context trace;
    history history;
    bool is_logged;
    again_ns began, answered;
    int status; /* once it has an answer */
    problem problem;
} exchange;

static client *find_client(void *owner)
{
    return relay_client(((exchange *)owner)->relay);
}

/* ---- Orphans ---- */

/* So that orphans cannot lock everyone else out, they may take half of --max-connections, and one
 * without a key is let in only up to a quarter. False if that limit is reached. */
static bool become_orphan(void *owner)
{
    exchange *self = owner;
    atomic_int *orphans = &self->home->service->orphans;
    int most =
        (int)(self->home->live->settings->limits.max_connections + 1) / (self->identity ? 2 : 4);
    if (self->is_orphan)
        return true;
    self->is_orphan = ++*orphans <= most;
    if (!self->is_orphan)
        --*orphans;
    return self->is_orphan;
}

/* Counts an orphan against --max-connections, now that its client's connection no longer counts. */
static void hold_slot(exchange *self)
{
    if (!self->holds_slot)
        self->home->service->connections++;
    self->holds_slot = true;
}

/* ---- Ending ---- */

static int final_grpc_status(const exchange *self)
{
    if (!self->request.is_grpc)
        return NO_GRPC_STATUS;
    int status = self->status ? relay_grpc_status(self->relay) : NO_GRPC_STATUS;
    return status == NO_GRPC_STATUS ? GRPC_CANCELLED : status;
}

static problem final_problem(const exchange *self)
{
    if (!self->status)
        return CLIENT_LEFT;
    return relay_has_stalled(self->relay) ? STALLED : self->problem;
}

static void log_request(exchange *self)
{
    const service *running = self->home->service;
    const identity *who = self->identity;
    request_record ended = {
        .client = self->client_host.text,
        .method = self->request.method,
        .target = self->request.target,
        .status = self->status ? self->status : problem_status(CLIENT_LEFT),
        .grpc_status = final_grpc_status(self),
        .problem = final_problem(self),
        .began = self->began,
        .answered = self->status ? self->answered : again_now(),
        .scope = who ? who->scope.text : NULL,
        .key = who ? who->key : NULL,
        .key_state = call_awaits_late_reply(self->call) ? KEY_STATE_LEFT_IN_DOUBT : self->key_state,
        .lacks_named_scope = who && who->sources.lacks_named_source,
        .differing_headers = who ? buffer_span(&who->differing_headers) : (span){0},
        .service = self->live->settings->name,
        .route = self->plan.rules->name,
        .forwarded = &self->plan.request,
        .history = &self->history,
    };
    self->is_logged = true;
    call_describe(self->call, &ended);
    metrics_count_request(running->metrics, &ended);
    route_metrics_count_request(self->plan.route->metrics, &ended);
    if (!self->history.is_kept)
        return;
    ended.ended = again_now();
    history_finish(&self->history, &ended);
    if (running->shared->log)
        access_log_write(running->shared->log, &ended);
    if (self->history.has_spans)
        tracer_export(running->shared->tracer, &ended);
}

/* It runs when the relay has ended, and again after a key or a late reply that was still pending.
 * The last time it closes the call, and free_exchange follows from the loop. */
static void finish(void *owner)
{
    exchange *self = owner;
    service *running = self->home->service;
    self->state = EXCHANGE_DONE;
    if (call_awaits_late_reply(self->call)) {
        hold_slot(self);
        if (!self->is_logged)
            log_request(self);
        return;
    }
    if (self->keyed)
        return;
    if (!self->is_logged)
        log_request(self);
    else if (self->identity && self->key_state != KEY_STATE_LEFT_IN_DOUBT)
        metrics_count_late_reply(running->metrics);
    if (self->is_orphan)
        running->orphans--;
    if (self->holds_slot)
        running->connections--;
    call_close(self->call);
}

static void free_exchange(void *owner)
{
    exchange *self = owner;
    LIST_REMOVE(self, link);
    relay_free(self->relay);
    if (self->head_charge)
        memory_release(self->home->service->memory, self->head_charge);
    live_settings_release(self->live);
    request_clear(&self->request);
    history_clear(&self->history);
    if (self->identity)
        identity_free(self->identity);
    block_free(self, sizeof *self);
}

/* ---- Answering ---- */

static void begin_relaying(exchange *self)
{
    reply *given = relay_reply(self->relay);
    if (!self->status) {
        if (self->is_from_call)
            judge_advise(given, call_status(self->call), self->invites_retry);
        if (given->problem || given->is_settled_by_hand)
            cors_allow(given, &self->request, self->live->settings->cors_origins);
        if (self->request.is_grpc && !relay_is_open(self->relay))
            grpc_translate(given, self->plan.request.chain.deadline);
        self->status = given->status;
        self->problem = given->problem;
        self->answered = again_now();
    }
    if (!relay_is_open(self->relay))
        body_clear(&self->request.body);
    self->state = EXCHANGE_RELAYING;
    relay_start(self->relay);
}

/* Takes over a reply that is not the call's. */
static void answer_with(exchange *self, reply *instead)
{
    self->problem = instead->problem;
    if (relay_load(self->relay, instead, NULL)) {
        self->is_from_call = false;
        self->status = 0;
    }
    begin_relaying(self);
}

static void refuse(exchange *self, problem kind)
{
    reply refusal = reply_from_problem(kind, NULL);
    answer_with(self, &refusal);
}

/* Ends whatever it is doing. If no answer has begun, the client gets `reason`. */
static void abort_exchange(exchange *self, problem reason)
{
    if (self->keyed)
        keyed_abort(self->keyed, reason);
    call_abort(self->call, reason);
    if (self->state == EXCHANGE_READING)
        refuse(self, reason);
}

/* ---- The call ---- */

static void begin_call(void *owner)
{
    exchange *self = owner;
    self->state = EXCHANGE_CALLING;
    call_begin(self->call);
}

/* The stored reply is made fit for a replay through any proxy. */
static void tell_key(exchange *self, key_result result, reply *given, const char *cause)
{
    location_make_portable(&given->fields, &self->plan.request, self->relay_plan.upstreams);
    keyed_settle(self->keyed, result, given, cause);
}

/* on_key_answer follows when the store has the result. */
static void settle_key(void *owner, key_result result)
{
    exchange *self = owner;
    assert(self->keyed && self->state != EXCHANGE_SETTLING);
    reply *given = relay_reply(self->relay);
    if (result == KEY_ANSWERED && self->request.is_grpc) /* a stream's status comes at its end */
        result = judge_effect(given, self->plan.rules);
    int failure = self->history.last_failure;
    label_text cause = cause_label(failure ? failure : judge_cause_of_reply(&self->request, given));
    bool is_done = result == KEY_ANSWERED || result == KEY_ANSWER_NOT_KEPT;
    self->state = EXCHANGE_SETTLING;
    tell_key(self, result, given, is_done ? NULL : cause.text);
}

/* A keyed reply goes to the store before the client gets it. One that streams cannot wait, so the
 * relay records it as it passes, and calls settle_key at its end. */
static void on_answered(void *owner, call_result result)
{
    exchange *self = owner;
    relay_load(self->relay, result.reply, result.rest);
    self->is_from_call = true;
    self->invites_retry = self->keyed && result.effect == KEY_NOT_RUN;
    if (self->is_orphan)
        relay_limit_stream(self->relay);
    if (!self->keyed) {
        begin_relaying(self);
    } else if (result.rest && result.effect == KEY_ANSWERED) {
        relay_record(self->relay);
        begin_relaying(self);
    } else {
        settle_key(self, result.effect);
    }
}

static void on_answered_late(void *owner, key_result effect, reply *late)
{
    exchange *self = owner;
    if (self->keyed)
        tell_key(self, effect, late, NULL);
    else if (self->state == EXCHANGE_DONE)
        finish(self);
}

static void on_interim(void *owner, reply *head)
{
    relay_send_interim(((exchange *)owner)->relay, head);
}

static void on_admitted(void *owner, bool has_permit)
{
    exchange *self = owner;
    client *asker = find_client(self);
    if (client_has_left(asker)) {
        call_release_permit(self->call);
        abort_exchange(self, CLIENT_LEFT);
    } else if (!has_permit) {
        call_release_permit(self->call);
        abort_exchange(self, call_refusal(self->call));
    } else if (self->state == EXCHANGE_CLAIMING) {
        keyed_admit(self->keyed);
    } else { /* a slow upload must not hold a permit, so it queues once more when it is whole */
        call_release_permit(self->call);
        stream_pause(&asker->stream, false);
    }
}

/* ---- The key ---- */

static void on_key_waits(void *owner)
{
    exchange *self = owner;
    call_release_permit(self->call);
    history_begin_wait(&self->history, WAIT_FOR_KEY);
}

static void on_key_needs_permit(void *owner)
{
    exchange *self = owner;
    if (call_queue(self->call))
        keyed_admit(self->keyed);
}

/* It follows a claim that did not let the request run, and also a settlement. */
static void on_key_answer(void *owner, reply *instead)
{
    exchange *self = owner;
    if (self->state == EXCHANGE_CLAIMING)
        call_release_permit(self->call);
    if (instead)
        answer_with(self, instead);
    else
        begin_relaying(self);
}

static void on_key_done(void *owner, key_state state)
{
    exchange *self = owner;
    self->keyed = NULL;
    self->key_state = state;
    if (self->state == EXCHANGE_DONE)
        finish(self);
}

/* begin_call follows if the store gives this request the key, and otherwise on_key_answer. */
static void claim_key(exchange *self)
{
    static const keyed_events events = {.waits = on_key_waits,
                                        .needs_permit = on_key_needs_permit,
                                        .run = begin_call,
                                        .answer = on_key_answer,
                                        .done = on_key_done};
    const fields *all = &self->request.fields;
    const client *asker = find_client(self);
    identity_end(self->identity, &self->request, client_came_to(asker, fields_get(all, FIELD_HOST)),
                 asker->affinity);
    self->state = EXCHANGE_CLAIMING;
    self->keyed =
        keyed_begin(self->plan.loop, self->home->service->shared->store, self->identity,
                    call_take_free_permit(self->call), self->plan.deadline, &events, self);
    if (!self->keyed)
        refuse(self, OUT_OF_MEMORY);
}

/* ---- The client ---- */

/* A request may wait long for its body or its answer, so its head counts as memory. */
static bool charge_head(exchange *self)
{
    const buffer *head = &self->request.fields.records, *trailers = &self->request.trailers.records;
    size_t size = strlen(self->request.target) + head->room + trailers->room;
    return !head->has_failed && !trailers->has_failed &&
           head_charge(self->plan.service->memory, &self->head_charge, size);
}

/* Whether its body is passed on as it comes, with no limit on its size. A gRPC call may be a stream
 * that never ends, or one in which the server speaks first. */
static bool is_passed_through(const exchange *self)
{
    return self->request.is_grpc && !self->identity && !self->key_problem;
}

/* Such a body is kept only while it is small and a retry is possible. After that it goes at the
 * upstream's pace. */
static void pace_upload(void *owner)
{
    exchange *self = owner;
    request *asked = &self->request;
    client *asker = find_client(self);
    if (!is_passed_through(self) || !asked->is_arriving || !asker)
        return;
    bool is_needless = asked->has_lost_body || relay_is_open(self->relay);
    if ((is_needless || asked->body.size >= MOST_KEPT_OF_STREAM) && call_forget_body(self->call)) {
        body_clear(&asked->body);
        asked->has_lost_body = true;
    }
    asker->may_be_silent = true;
    relay_note_activity(self->relay);
    stream_pause(&asker->stream, asked->body.size >= MOST_KEPT_OF_STREAM);
}

/* No timeout ends a gRPC call whose client has more to send. */
static void end_silent_upload(void *owner)
{
    exchange *self = owner;
    if (self->state == EXCHANGE_CALLING && is_passed_through(self) && self->request.is_arriving)
        abort_exchange(self, STALLED);
}

static problem keep_body(exchange *self, const stream_part *part)
{
    request *asked = &self->request;
    if (asked->body.size + part->data.size > (uint64_t)self->plan.rules->max_body &&
        !is_passed_through(self))
        return BODY_TOO_LARGE;
    if (part->data.size > 0 &&
        !body_add(&asked->body, self->plan.service->memory, part->data,
                  is_passed_through(self) ? SIZE_MAX : LARGEST_REQUEST_IN_MEMORY))
        return SPOOL_FAILED;
    if (part->data.size > 0 && self->identity)
        identity_add_body(self->identity, part->data);
    asked->is_arriving = !part->is_last;
    if (!part->trailers || part->trailers->records.size == 0)
        return NO_PROBLEM;
    forward_keep_announced_trailers(part->trailers, &asked->fields);
    fields_move(&asked->trailers, part->trailers);
    return charge_head(self) ? NO_PROBLEM : OUT_OF_MEMORY;
}

/* Otherwise the body is read whole first, which keeps slow clients away from the upstream, and
 * gives it a length. A key needs the whole body to tell whether the request is a repeat. */
static bool may_begin_early(const exchange *self)
{
    if (self->request.is_grpc) /* its client may not end before it has an answer, or a refusal */
        return !self->identity;
    return self->plan.rules->stream == SWITCH_ON && !self->identity && !self->key_problem &&
           !self->request.is_upgrade;
}

static bool is_too_late(const exchange *self)
{
    return chain_has_callers_deadline(&self->plan.request.chain) &&
           again_now() >= self->plan.deadline;
}

static void after_reading(exchange *self)
{
    if (self->key_problem)
        refuse(self, self->key_problem);
    else if (is_too_late(self))
        refuse(self, DEADLINE_PASSED);
    else if (self->identity)
        claim_key(self);
    else
        begin_call(self);
}

static void on_client_part(void *owner, const stream_part *part)
{
    exchange *self = owner;
    if (!self->request.is_arriving) { /* only a tunnel has bytes after the request's end */
        relay_client_sent(self->relay, part);
        return;
    }
    if (self->state > EXCHANGE_CALLING && !relay_is_open(self->relay))
        return; /* it has its answer, so nobody needs the rest */
    relay_note_activity(self->relay);
    problem found = keep_body(self, part);
    if (found)
        abort_exchange(self, found);
    else if (self->state != EXCHANGE_READING)
        call_send_more(self->call);
    else if (part->is_last || may_begin_early(self))
        after_reading(self);
    pace_upload(self);
}

static void on_client_writable(void *owner)
{
    relay_continue(((exchange *)owner)->relay);
}

/* Lets a keyed request go on without its client. False if it has to be aborted instead. */
static bool adopt_orphan(exchange *self)
{
    if (self->is_orphan)
        return true;
    if (!self->identity || self->state == EXCHANGE_READING || !become_orphan(self))
        return false;
    relay_limit_stream(self->relay);
    return true;
}

static void on_client_interrupted(void *owner, problem kind)
{
    exchange *self = owner;
    if (self->state == EXCHANGE_RELAYING && !relay_is_open(self->relay))
        return; /* a client that only closed one side still gets its reply */
    if (kind != CLIENT_LEFT || call_note_client_left(self->call) || !adopt_orphan(self))
        abort_exchange(self, kind);
    else if (self->state == EXCHANGE_CLAIMING)
        keyed_abort(self->keyed, CLIENT_LEFT);
}

static void on_client_closed(void *owner, const stream_failure *why)
{
    (void)why;
    exchange *self = owner;
    relay_client_closed(self->relay);
    on_client_interrupted(self, CLIENT_LEFT);
    if (self->is_orphan && self->state != EXCHANGE_DONE)
        hold_slot(self);
    relay_continue(self->relay);
}

/* ---- Beginning ---- */

static void make_plans(exchange *self, const client *from, const live_route *matched,
                       const route *rules)
{
    static const call_events for_call = {.admitted = on_admitted,
                                         .interim = on_interim,
                                         .sent_body = pace_upload,
                                         .answered = on_answered,
                                         .answered_late = on_answered_late,
                                         .closed = free_exchange,
                                         .find_client = find_client,
                                         .may_stay_open = become_orphan};
    static const relay_events for_relay = {
        .recorded = settle_key, .stalled = end_silent_upload, .ended = finish};
    const settings *chosen = self->live->settings;
    again_ns deadline = rules->policy.deadline, timeout = rules->policy.timeout;
    again_ns patience = timeout == AGAIN_UNLIMITED ? chosen->limits.idle_timeout : timeout;
    self->plan =
        (call_plan){.loop = self->home->loop,
                    .service = self->home->service,
                    .upstream = self->home->upstream,
                    .route = matched,
                    .rules = rules,
                    .limits = &chosen->limits,
                    .request = {&self->request, self->client_host.text, from->is_tls,
                                .rules = &rules->forwarding},
                    .history = &self->history,
                    .deadline = deadline ? time_after(from->began, deadline) : AGAIN_UNLIMITED,
                    .patience = patience,
                    .needs_affinity = from->affinity != NULL,
                    .events = &for_call,
                    .owner = self};
    self->relay_plan = (relay_plan){.loop = self->plan.loop,
                                    .request = &self->plan.request,
                                    .upstreams = &chosen->upstreams,
                                    .patience = patience,
                                    .idle_timeout = chosen->limits.idle_timeout,
                                    .stall = rules->stall,
                                    .events = &for_relay,
                                    .owner = self};
}

static void begin_history(exchange *self)
{
    const service *running = self->home->service;
    if (running->shared->tracer) {
        self->history.has_spans =
            tracer_begin(running->shared->tracer, &self->request.fields, &self->trace);
        self->plan.request.trace = &self->trace;
    }
    self->history.is_kept = running->shared->log || self->history.has_spans;
}

/* Takes over the head, unless memory runs out and it returns NULL. */
static exchange *exchange_new(exchanges *home, client *from, request *head)
{
    const live_route *matched = live_settings_default_route(home->live);
    const route *rules = matched->configured;
    /* This comes first, so that a header which is not believed cannot choose a route, a caller or a
     * key's scope. */
    forward_drop_untrusted(&head->fields, from->host.text, &home->live->settings->trusted_proxies);
    if (head->method)
        matched = live_settings_find_route(home->live, head, &rules);
    exchange *self = matched ? block_new(sizeof *self) : NULL;
    if (!self)
        return NULL;
    *self = (exchange){.home = home,
                       .live = live_settings_hold(home->live),
                       .client_host = from->host,
                       .began = from->began};
    LIST_INSERT_HEAD(&home->all, self, link);
    make_plans(self, from, matched, rules);
    self->relay = relay_new(&self->relay_plan, from);
    self->call = self->relay ? call_new(&self->plan) : NULL;
    if (!self->call) {
        free_exchange(self);
        return NULL;
    }
    self->request = *head;
    self->request.is_arriving = true;
    *head = (request){0};
    begin_history(self);
    return self;
}

static void describe_work(exchange *self)
{
    work_source from = {.address = self->client_host.text};
    if (self->identity && self->identity->sources.has_jwt)
        from.claimed_scope = digest_span(&self->identity->sources.values);
    call_describe_work(self->call, from);
}

static void obey_caller(exchange *self)
{
    chain_signals *chain = &self->plan.request.chain;
    int ignored = chain_read(chain, &self->request.fields, self->began, self->plan.deadline);
    if (ignored)
        metrics_count_ignored_signals(self->home->service->metrics, ignored);
    if (chain->deadline)
        self->plan.deadline = chain->deadline;
}

/* Services may share a listener's slots, so each counts its own requests too. A client that is
 * refused has to leave, or the idle connections of one service's callers could take every slot. */
static problem take_share(exchange *self, client *from)
{
    const settings *chosen = self->live->settings;
    atomic_int *taken = &self->home->service->connections;
    if (!chosen->name)
        return NO_PROBLEM;
    self->holds_slot = ++*taken <= (int)chosen->limits.max_connections;
    if (self->holds_slot)
        return NO_PROBLEM;
    --*taken;
    from->must_leave = true;
    return TOO_MANY_CONNECTIONS;
}

static problem check_head(exchange *self)
{
    request *asked = &self->request;
    const settings *chosen = self->live->settings;
    if (asked->length > self->plan.rules->max_body)
        return BODY_TOO_LARGE;
    if (chosen->has_base_path && path_may_leave_root(asked->target))
        return OUTSIDE_BASE_PATH;
    self->key_problem = identity_begin(asked, self->plan.rules,
                                       self->home->service->shared->store != NULL, &self->identity);
    self->plan.is_keyed = self->relay_plan.outlives_client = self->identity != NULL;
    asked->is_upgrade &= !self->identity; /* a tunnel cannot be replayed */
    obey_caller(self);
    if (self->identity && asked->is_grpc)
        grpc_drop_timeout(asked);
    describe_work(self);
    forward_prepare_request(asked);
    if (!charge_head(self))
        return OUT_OF_MEMORY;
    return self->home->is_stopping ? SHUTTING_DOWN : NO_PROBLEM;
}

/* True if the request was queued, so that an upload which may be refused is not read yet. A keyed
 * request never is, because its body is needed to tell whether it is a repeat. */
static bool queues_before_body(exchange *self)
{
    const request *asked = &self->request;
    bool is_costly = asked->length > LARGE_BODY ||
                     (asked->length != 0 && (asked->fields.present & FIELD_EXPECT));
    if (!is_costly || self->identity || self->key_problem || is_too_late(self) ||
        admission_is_open(self->plan.route->admission))
        return false;
    if (!call_queue(self->call))
        return true;
    call_release_permit(self->call);
    return false;
}

void refuse_without_exchange(client *from, request *head, problem kind, metrics *counts,
                             access_log *log)
{
    reply refusal = reply_from_problem(kind, NULL);
    if (head->is_grpc)
        grpc_translate(&refusal, 0);
    request_record ended = {.client = from->host.text,
                            .method = head->method,
                            .target = head->target,
                            .status = refusal.status,
                            .grpc_status = grpc_status_of(&refusal),
                            .problem = kind,
                            .began = from->began,
                            .ended = again_now(),
                            .forwarded = &(forwarded_request){.request = head},
                            .history = &(history){0}};
    metrics_count_problem(counts, kind);
    if (log)
        access_log_write(log, &ended);
    request_clear(head);
    stream_send_whole(&from->stream, &refusal);
}

void exchanges_begin(void *arg, client *from, request *head, problem found)
{
    static const stream_events events = {.received = on_client_part,
                                         .writable = on_client_writable,
                                         .interrupted = on_client_interrupted,
                                         .closed = on_client_closed};
    exchanges *home = arg;
    exchange *self = exchange_new(home, from, head);
    if (!self) {
        refuse_without_exchange(from, head, OUT_OF_MEMORY, home->service->metrics,
                                home->service->shared->log);
        return;
    }
    stream_attach(&from->stream, &events, self);
    if (found || (found = take_share(self, from)) || (found = check_head(self)))
        refuse(self, found);
    else if (!forward_count_hop(&self->request))
        answer_with(self, &(reply){.status = request_is(&self->request, "OPTIONS")
                                                 ? STATUS_OK
                                                 : STATUS_NOT_IMPLEMENTED});
    else if (!queues_before_body(self))
        stream_pause(&from->stream, false); /* on_client_part follows, even without a body */
}

/* ---- All exchanges of a loop ---- */

bool exchanges_open(exchanges *self, service *running, loop *on)
{
    upstream *made = upstream_new(on, running->balancer);
    if (made)
        *self = (exchanges){.service = service_hold(running), .loop = on, .upstream = made};
    return made != NULL;
}

void exchanges_configure(exchanges *self, live_settings *next)
{
    const settings *chosen = next->settings;
    upstream_configure(self->upstream, &chosen->upstreams, next->upstream_tls,
                       chosen->limits.max_connections / chosen->workers + 1);
    live_settings_release(self->live);
    self->live = next;
}

void exchanges_stop(exchanges *self)
{
    self->is_stopping = true;
    for (exchange *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link)) {
        abort_exchange(one, SHUTTING_DOWN);
        relay_abandon_client(one->relay);
    }
}

static bool is_endless(const exchange *self)
{
    return self->state == EXCHANGE_RELAYING && relay_is_open(self->relay) &&
           (self->status == STATUS_SWITCHING_PROTOCOLS ||
            (again_http_is_safe(self->request.method) &&
             is_event_stream(relay_reply(self->relay))));
}

void exchanges_end_endless_streams(exchanges *self)
{
    for (exchange *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link))
        if (is_endless(one))
            abort_exchange(one, SHUTTING_DOWN);
}

void exchanges_give_up_late_replies(exchanges *self)
{
    for (exchange *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link))
        call_give_up_late_reply(one->call);
}

exchange_state exchanges_newest_state(const exchanges *self)
{
    return LIST_EMPTY(&self->all) ? EXCHANGE_DONE : LIST_FIRST(&self->all)->state;
}

bool exchanges_are_idle(const exchanges *self)
{
    return LIST_EMPTY(&self->all);
}

void exchanges_close(exchanges *self)
{
    assert(exchanges_are_idle(self));
    upstream_close(self->upstream);
    live_settings_release(self->live);
    service_release(self->service);
}
