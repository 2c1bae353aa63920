#include "exchange/exchange.h"

#include "http/location.h"

#include <assert.h>
#include <stdlib.h>

static affinity *find_affinity(void *owner)
{
    exchange *self = owner;
    return self->client ? client_affinity(self->client) : NULL;
}

exchange *exchange_new(frontend *home, client *from, request *head, void (*on_timer)(timer *),
                       void (*on_place)(permit *, permit_decision))
{
    const live_route *matched = live_settings_default_route(home->live);
    const route *rules = matched->configured;
    if (head->method)
        matched = live_settings_find_route(home->live, head->method, head->target, &rules);
    exchange *self = matched ? calloc(1, sizeof *self) : NULL;
    if (!self)
        return NULL;
    self->frontend = home;
    self->live = live_settings_hold(home->live);
    self->route = matched;
    self->rules = rules;
    self->permit = (permit){
        .admission = self->route->admission, .loop = home->server.loop, .on_decision = on_place};
    self->attempt = &self->own_attempt;
    self->client = from;
    self->began = client_request_began(from);
    self->deadline = exchange_deadline_from(self, self->began);
    memcpy(self->client_host, client_host(from), sizeof self->client_host - 1);
    if (client_affinity(from))
        self->plan.find_affinity = find_affinity;
    self->plan.request = (forwarded_request){.request = &self->request,
                                             .client_host = self->client_host,
                                             .came_over_tls = client_is_tls(from),
                                             .rules = &rules->forwarding};
    self->request = *head;
    *head = (request){0};
    timer_init(&self->timer, home->server.loop, on_timer);
    LIST_INSERT_HEAD(&home->exchanges, self, link);
    return self;
}

static void record(exchange *self)
{
    self->is_recorded = true;
    const service *running = self->frontend->service;
    request_record ended = {
        .client = self->client_host,
        .method = self->request.method,
        .target = self->request.target,
        .status = self->status ? self->status : problem_status(CLIENT_LEFT),
        .problem = self->status ? self->problem : CLIENT_LEFT,
        .began = self->began,
        .answered = self->status ? self->answered : again_now(),
        .call = self->has_call ? again_status_of(&self->call) : NULL,
        .scope = self->identity ? self->identity->scope.text : NULL,
        .key = self->identity ? self->identity->key : NULL,
        .key_state = self->awaits_late_reply ? KEY_STATE_LEFT_IN_DOUBT : self->key_state,
        .lacks_named_scope = self->identity && self->identity->sources.lacks_named_source,
        .differing_headers =
            self->identity ? buffer_span(&self->identity->differing_headers) : (span){0},
        .route = self->rules->name,
        .endpoint = self->endpoint ? health_name(self->endpoint->health) : NULL,
        .failures = self->failures,
        .failure_count = self->failure_count,
    };
    metrics_count_request(running->metrics, &ended);
    route_metrics_count_request(self->route->metrics, &ended);
    if (!running->log)
        return;
    ended.request_id = fields_find(&self->request.fields, "X-Request-Id", 0);
    ended.traceparent = fields_find(&self->request.fields, "traceparent", 0);
    access_log_write(running->log, &ended);
}

static void free_exchange(timer *closed)
{
    exchange *self = CONTAINER_OF(closed, exchange, timer);
    LIST_REMOVE(self, link);
    live_settings_release(self->live);
    request_clear(&self->request);
    if (self->identity)
        identity_free(self->identity);
    endpoint_hold(&self->endpoint, NULL);
    free(self->hedge);
    free(self);
}

void exchange_finish(exchange *self)
{
    assert(!self->client && !self->other);
    assert(!self->has_call || again_status_of(&self->call)->reason != AGAIN_RUNNING);
    service *running = self->frontend->service;
    self->state = EXCHANGE_DONE;
    reply_clear(&self->reply);
    backlog_clear(&self->overflow, &running->memory);
    if (self->awaits_late_reply) {
        exchange_hold_slot(self);
        if (!self->is_recorded)
            record(self);
        return;
    }
    timer_set(&self->timer, AGAIN_UNLIMITED);
    attempt_clear(self->attempt);
    permit_leave(&self->permit, false);
    if (self->keyed || permit_has_pending_decision(&self->permit))
        return;
    if (!self->is_recorded)
        record(self);
    else if (self->identity && self->key_state != KEY_STATE_LEFT_IN_DOUBT)
        metrics_count_late_reply(running->metrics);
    if (self->is_orphan)
        running->orphans--;
    if (self->holds_slot)
        running->connections--;
    timer_close(&self->timer, free_exchange);
}

void exchange_take_reply(exchange *self)
{
    reply_move(&self->reply, &self->attempt->reply);
    endpoint_hold(&self->endpoint, self->attempt->endpoint);
}

void exchange_settle_key(exchange *self, key_result result, reply *given, const char *cause)
{
    location_make_portable(&given->fields, &self->plan.request, &self->live->settings->upstreams);
    keyed_settle(self->keyed, result, given, cause);
}

bool exchange_become_orphan(exchange *self)
{
    atomic_int *orphans = &self->frontend->service->orphans;
    int most = (int)(self->frontend->server.limits->max_connections + 1) / (self->identity ? 2 : 4);
    if (self->is_orphan)
        return true;
    self->is_orphan = ++*orphans <= most;
    if (!self->is_orphan)
        --*orphans;
    return self->is_orphan;
}

void exchange_hold_slot(exchange *self)
{
    if (!self->holds_slot)
        self->frontend->service->connections++;
    self->holds_slot = true;
}
