#include "exchange.h"

#include "access_log.h"
#include "call.h"
#include "fields.h"
#include "keyed.h"
#include "metrics.h"
#include "relay.h"
#include "say.h"

#include <stdlib.h>

/* A script may close its sending side after the request, and still read a prompt reply. */
#define HANG_UP_GRACE AGAIN_MS(200)

exchange *exchange_new(client *asker, const char *target)
{
    exchange *self = allocated(malloc(sizeof *self));
    *self = (exchange){
        .worker = asker->worker, .client = asker, .client_host = asker->host, .began = again_now()};
    LIST_INSERT_HEAD(&self->worker->exchanges, self, link);
    problem found = request_set_target(&self->request, target);
    if (found)
        exchange_interrupt(self, found);
    return self;
}

void exchange_begin(exchange *self)
{
    if (self->request.key_problem)
        exchange_refuse(self, self->request.key_problem);
    else if (*self->request.identity.key)
        keyed_begin(self);
    else
        call_begin(self);
}

static void note_answer(exchange *self, int status, problem kind)
{
    self->status = status;
    self->problem = kind;
    self->answered = again_now();
}

static void abandon_stream(exchange *self)
{
    if (self->relay)
        relay_end(self->relay, false);
    if (self->relay && self->call)
        call_finish_unheard(self->call);
}

static void replace_reply(exchange *self, reply given)
{
    reply_clear(&self->reply);
    self->reply = given;
    abandon_stream(self);
}

void exchange_answer(exchange *self)
{
    if (self->status)
        return;
    if (!self->reply.problem && !reply_head_fits(&self->reply, self->request.room_for_reply_head))
        replace_reply(self, reply_from_problem(REPLY_HEAD_TOO_LARGE, NULL));
    note_answer(self, self->reply.status, self->reply.problem);
    if (self->client)
        client_wake(self->client);
}

void exchange_answer_with(exchange *self, reply given)
{
    replace_reply(self, given);
    exchange_answer(self);
}

void exchange_refuse(exchange *self, problem kind)
{
    if (!self->status)
        exchange_answer_with(self, reply_from_problem(kind, NULL));
}

void exchange_interrupt(exchange *self, problem kind)
{
    problem_send(kind, self->client->socket);
    note_answer(self, problem_status(kind), kind);
}

enum MHD_Result exchange_queue_reply(exchange *self)
{
    bool streams = self->relay && !self->problem;
    /* Such a client takes the end of the connection for the end of the body. */
    if (streams && self->request.is_http_1_0)
        client_reset_on_close(self->client, true);
    if (self->worker->stage != SERVING)
        fields_add(&self->reply.fields, "Connection", "close");
    self->is_queued = true;
    return reply_queue(&self->reply, self->client->connection, request_is(&self->request, "HEAD"),
                       streams ? relay_read : NULL, self->relay);
}

problem exchange_obstacle(const exchange *self)
{
    if (self->worker->stage == STOPPING)
        return SHUTTING_DOWN;
    return !self->client || client_has_left(self->client) ? CLIENT_LEFT : NO_PROBLEM;
}

/* A write that has its key runs to its end, so that a repeat finds its reply. */
static bool outlasts_client(const exchange *self)
{
    return *self->request.identity.key && self->worker->stage != STOPPING;
}

bool exchange_is_unwanted(const exchange *self)
{
    return !outlasts_client(self) && exchange_obstacle(self);
}

void exchange_lose_client(exchange *self, bool has_whole_reply)
{
    if (has_whole_reply && self->relay && self->request.is_http_1_0)
        client_reset_on_close(self->client, false);
    self->client->exchange = NULL;
    self->client = NULL;
    if (self->call && !has_whole_reply && !outlasts_client(self)) {
        call_cancel(self->call);
        return;
    }
    self->is_orphan = !has_whole_reply;
    metrics_add_connections(self->is_orphan);
    abandon_stream(self);
    exchange_let_go(self);
}

static void take_reply(exchange *self, reply given, const again_curl_response *response)
{
    self->reply = given;
    bool is_released = self->keyed && keyed_settle(self->keyed, response, &self->reply);
    reply_add_advice(&self->reply, response, is_released);
    if (!self->keyed)
        exchange_answer(self);
}

void exchange_stream_begins(exchange *self, const again_curl_response *head)
{
    self->relay = relay_new(self);
    take_reply(self, reply_from_head(head), head);
    if (!self->client)
        abandon_stream(self);
}

void exchange_call_ended(exchange *self, const again_curl_response *response)
{
    bool was_cancelled = response->retry.reason == AGAIN_STOP_CANCELLED;
    self->call = NULL;
    self->attempts = response->retry.attempts;
    self->stop_reason = again_reason_name(response->retry.reason);
    metrics_count_call(&response->retry);
    body_clear(&self->request.body);
    if (self->relay)
        relay_end(self->relay, response->result == CURLE_OK && !was_cancelled);
    else if (was_cancelled)
        take_reply(self, reply_from_problem(exchange_obstacle(self), NULL), response);
    else
        take_reply(self, reply_from_call(response), response);
    exchange_let_go(self);
}

void exchange_let_go(exchange *self)
{
    if (self->client || self->call || self->keyed)
        return;
    if (!self->status && self->request.method)
        note_answer(self, problem_status(CLIENT_LEFT), CLIENT_LEFT);
    if (self->status) {
        metrics_count_request(self->status, self->answered - self->began);
        access_log_write(self);
    }
    metrics_add_connections(-self->is_orphan);
    LIST_REMOVE(self, link);
    request_clear(&self->request);
    reply_clear(&self->reply);
    relay_free(self->relay);
    free(self);
}

void exchanges_sweep(worker *owner, again_ns now)
{
    for (exchange *one = LIST_FIRST(&owner->exchanges), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        if (!one->call || now - one->began < HANG_UP_GRACE)
            continue;
        if (exchange_is_unwanted(one))
            call_cancel(one->call);
        else if (one->relay && exchange_obstacle(one))
            abandon_stream(one);
    }
}
