/* An attempt waits for a name look-up if it must, asks the balancer for an endpoint, and takes a
 * pooled connection or makes a new one. It then writes the request and reads the reply. A
 * connection that is fit for another request goes back to the pool.
 *
 * Until a byte of the request has been written, an attempt may move to another connection or
 * endpoint, since the server cannot have seen it. From then on it stays where it is, so each
 * request on the wire is one attempt. The exception is a server that turns out to have refused the
 * TLS handshake or the HTTP/2 stream, and so has processed nothing.
 *
 * The request's body only ever grows, and each attempt has its own cursor in it. So an attempt can
 * begin before the body has ended, and the next one can send it all again. */
#include "upstream/attempt.h"

#include "http/grpc.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>

/* How long an endpoint may take to connect while there are others to try. */
#define FAILOVER_CONNECT_TIMEOUT AGAIN_SECONDS(1)
enum { MOST_REFUSALS = 4 };

static void on_connecting(net_socket *made, int events);
static void send_request(attempt *self);

static void drop_connection(attempt *self)
{
    if (self->stream)
        stream_reset(self->stream, CLIENT_LEFT);
    self->stream = NULL;
    if (self->connection)
        connection_close(self->connection);
    self->connection = NULL;
}

/* ---- Ending ---- */

/* A 501 is about the request, and a 429 about its caller's quota. As failures they would let one
 * caller eject an endpoint. The balancer still avoids one that rejects far more than the others. */
static bool is_endpoint_failure(int status)
{
    return status >= FIRST_SERVER_ERROR_STATUS && status != STATUS_NOT_IMPLEMENTED;
}

static endpoint_report report_for(const attempt *self)
{
    again_http_failure kind = self->failure.kind;
    if (kind && attempt_awaits_client(self))
        return REPORT_ABANDONED;
    if (kind == AGAIN_HTTP_CONNECTION_FAILED || kind == AGAIN_HTTP_BAD_PEER)
        return REPORT_FAILED;
    if (kind == AGAIN_HTTP_TIMED_OUT && !attempt_was_given_up(self))
        return self->state == ATTEMPT_CONNECTING ? REPORT_CONNECT_TIMED_OUT : REPORT_TIMED_OUT;
    if (self->stage != AGAIN_HTTP_ANSWERED)
        return REPORT_ABANDONED;
    if (is_endpoint_failure(self->status))
        return REPORT_FAILED;
    return self->status >= FIRST_ERROR_STATUS ? REPORT_REJECTED : REPORT_ANSWERED;
}

static void report_to_balancer(attempt *self, endpoint_report report)
{
    if (!self->needs_report)
        return;
    self->needs_report = false;
    const char *cause = "it keeps failing while others answer";
    if (report == REPORT_UNREACHABLE || report == REPORT_CONNECT_TIMED_OUT)
        cause = self->failure.kind == AGAIN_HTTP_TIMED_OUT ? "cannot connect in time"
                                                           : self->failure.cause;
    health_report(self->endpoint->health, &self->search, report, cause, again_now());
}

void attempt_begin_stream(attempt *self)
{
    self->is_counted_as_tunnel = self->state == ATTEMPT_TUNNELLING;
    if (self->is_counted_as_tunnel)
        health_count_tunnels(self->endpoint->health, 1);
    report_to_balancer(self, report_for(self));
}

void attempt_close(attempt *self)
{
    if (self->state == ATTEMPT_OVER)
        return;
    report_to_balancer(self, report_for(self));
    if (self->is_counted_as_tunnel)
        health_count_tunnels(self->endpoint->health, -1);
    self->is_counted_as_tunnel = false;
    self->state = ATTEMPT_OVER;
    drop_connection(self);
    upstream_stop_waiting(&self->waiter);
    loop_cancel(self->plan->loop, &self->step);
}

void attempt_clear(attempt *self)
{
    attempt_close(self);
    reply_clear(&self->reply);
    endpoint_hold(&self->endpoint, NULL);
}

static void note_failure(attempt *self, again_http_failure kind, const char *what,
                         const char *detail)
{
    self->failure.kind = kind;
    self->failure.is_local = kind == AGAIN_HTTP_LOCAL_ERROR && !self->failure.is_head_too_large;
    snprintf(self->failure.cause, sizeof self->failure.cause, "%s%s%s", what, detail ? ": " : "",
             detail ? detail : "");
}

static void report_failure(attempt *self)
{
    attempt_close(self);
    self->state = ATTEMPT_FAILING;
    loop_defer(self->plan->loop, &self->step);
}

static void fail(attempt *self, again_http_failure kind, const char *what, const char *detail)
{
    note_failure(self, kind, what, detail);
    report_failure(self);
}

/* ---- Writing the request ---- */

static void note_written(attempt *self)
{
    if (self->stream->has_sent && self->stage == AGAIN_HTTP_UNSENT)
        self->stage = AGAIN_HTTP_SENT;
}

static bool has_more_to_send(const attempt *self)
{
    const request *asked = self->plan->request.request;
    return !self->has_sent_all &&
           (!self->has_sent_head || self->body_sent < asked->body.size || !asked->is_arriving);
}

void attempt_send_body(attempt *self)
{
    while (self->state == ATTEMPT_IN_FLIGHT && has_more_to_send(self) &&
           !stream_is_full(self->stream)) {
        loop *on = self->plan->loop;
        const request *asked = self->plan->request.request;
        const endpoint *to = self->connection->endpoint;
        outgoing_head head = {&self->plan->request, &to->origin, &to->address, self->span_id};
        stream_part part = {.request = self->has_sent_head ? NULL : &head,
                            .trailers = (fields *)&asked->trailers};
        if (self->body_sent < asked->body.size) {
            part.data = body_read(&asked->body, self->body_sent, memory_piece_size(on->memory),
                                  on->spooled);
            if (part.data.size == 0) {
                fail(self, AGAIN_HTTP_LOCAL_ERROR, "the spooled body cannot be read", NULL);
                return;
            }
        }
        self->body_sent += part.data.size;
        self->has_sent_head = true;
        self->has_sent_all = part.is_last =
            !asked->is_arriving && self->body_sent == asked->body.size;
        stream_send(self->stream, &part);
        note_written(self);
    }
    if (self->state == ATTEMPT_IN_FLIGHT && self->plan->request.request->is_arriving)
        self->plan->events->writable(self->plan->owner);
}

/* ---- Getting a connection ---- */

/* False if none is left. */
static bool choose_endpoint(attempt *self, again_ns now)
{
    const attempt_plan *plan = self->plan;
    endpoint *next = NULL;
    if (!plan->only_endpoint)
        next = upstream_choose(plan->upstream, &self->search, now);
    else if (!self->endpoint)
        next = plan->only_endpoint;
    if (!next)
        return false;
    endpoint_hold(&self->endpoint, next);
    self->needs_report = !plan->only_endpoint;
    return true;
}

/* These errors are the proxy's own, so another endpoint would not help. */
static bool is_local_error(int error)
{
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS;
}

static void skip_endpoint(attempt *self)
{
    self->endpoints_failed++;
    report_to_balancer(self, REPORT_UNREACHABLE);
}

/* Sends the request, begins to connect, or fails. False if another endpoint should be tried. */
static bool use_endpoint(attempt *self, again_ns now)
{
    const attempt_plan *plan = self->plan;
    protocol_choice protocol = endpoint_protocol_for(
        self->endpoint, plan->protocol, plan->request.request, plan->find_affinity != NULL);
    self->connection =
        endpoint_reuse(self->endpoint, protocol, self->search.is_write, now, on_connecting, self);
    self->is_reused = self->connection != NULL;
    if (self->is_reused) {
        send_request(self);
        return true;
    }
    int error = endpoint_connect(self->endpoint, protocol, on_connecting, self, &self->connection);
    if (!error) {
        self->state = ATTEMPT_CONNECTING;
        if (!self->plan->only_endpoint &&
            self->endpoints_failed + 1 < upstream_endpoint_count(self->plan->upstream))
            timer_set(&self->connection->socket.deadline, now + FAILOVER_CONNECT_TIMEOUT);
        return true;
    }
    self->failure.step = STEP_CONNECT;
    note_failure(self, AGAIN_HTTP_CONNECTION_FAILED, "cannot connect", uv_strerror(error));
    if (!is_local_error(error)) {
        skip_endpoint(self);
        return false;
    }
    self->failure.is_local = true;
    report_to_balancer(self, REPORT_ABANDONED);
    report_failure(self);
    return true;
}

static void find_connection(attempt *self, again_ns now)
{
    while (choose_endpoint(self, now))
        if (use_endpoint(self, now))
            return;
    if (!self->endpoint) {
        self->failure.step = STEP_LOOKUP;
        note_failure(self, AGAIN_HTTP_CONNECTION_FAILED, "cannot resolve its name",
                     upstream_lookup_error(self->plan->upstream));
    }
    report_failure(self);
}

/* Sends the request on the client's own connection. False if it has none. The client's last
 * request may have been for another service, whose upstream must not get this one. */
static bool use_kept_connection(attempt *self, again_ns now)
{
    const attempt_plan *plan = self->plan;
    affinity *tie = plan->find_affinity ? plan->find_affinity(plan->owner) : NULL;
    if (!tie || !(self->connection = connection_take_kept(tie, on_connecting, self)))
        return false;
    if (!upstream_has_endpoint(plan->upstream, self->connection->endpoint) ||
        !upstream_choose_only(plan->upstream, self->connection->endpoint, &self->search, now)) {
        drop_connection(self);
        return false;
    }
    endpoint_hold(&self->endpoint, self->connection->endpoint);
    self->needs_report = self->is_reused = true;
    send_request(self);
    return true;
}

static void release_connection(attempt *self)
{
    const attempt_plan *plan = self->plan;
    if (plan->find_affinity)
        connection_keep_for(self->connection, plan->find_affinity(plan->owner));
    else
        connection_release(self->connection);
    self->connection = NULL;
}

static void try_next_endpoint(attempt *self)
{
    drop_connection(self);
    skip_endpoint(self);
    find_connection(self, again_now());
}

/* Why the server has refused the handshake in a way that no retry would change, or NULL. Only TLS
 * 1.3 has an alert for a missing certificate, and some servers send the older ones even there. */
static const char *tls_refusal(const net_socket *from)
{
    bool has_certificate = from->tls_alert && SSL_get_certificate(from->tls);
    switch (from->tls_alert) {
    case SSL_AD_HANDSHAKE_FAILURE:
        return has_certificate ? "it wants another client certificate, or other ciphers"
                               : "it wants a client certificate, or other ciphers";
    case SSL_AD_CERTIFICATE_EXPIRED:
        return "the client certificate has expired";
    case SSL_AD_UNKNOWN_CA:
        return "it does not trust the client certificate's issuer";
    case SSL_AD_CERTIFICATE_REQUIRED:
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_CERTIFICATE_REVOKED:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_DECRYPT_ERROR:
        return has_certificate ? "it wants another client certificate"
                               : "it wants a client certificate";
    default:
        return NULL;
    }
}

static void note_tls_refusal(attempt *self)
{
    self->stage = AGAIN_HTTP_UNSENT;
    self->failure.step = STEP_TLS;
    note_failure(self, AGAIN_HTTP_BAD_PEER, "it refused the TLS handshake",
                 tls_refusal(&self->connection->socket));
}

static void on_connected(attempt *self)
{
    const connection *made = self->connection;
    int error = connection_begin_protocol(&self->connection, self->plan->head_limit);
    self->is_reused = self->connection != made;
    if (!error) {
        send_request(self);
    } else if (error == -ENOMEM) {
        fail(self, AGAIN_HTTP_LOCAL_ERROR, "the proxy is out of memory", NULL);
    } else {
        self->failure.step = STEP_TLS;
        note_failure(self, AGAIN_HTTP_BAD_PEER, "it does not speak HTTP/2", NULL);
        try_next_endpoint(self);
    }
}

static void on_connecting(net_socket *made, int events)
{
    attempt *self = ((connection *)made)->user;
    int error = events & SOCKET_TIMED_OUT ? -ETIMEDOUT : made->error;
    if (!error) {
        timer_set(&made->deadline, AGAIN_UNLIMITED);
        on_connected(self);
        return;
    }
    long verify_result = made->tls ? SSL_get_verify_result(made->tls) : X509_V_OK;
    self->failure.step = verify_result != X509_V_OK || error == -EPROTO ? STEP_TLS : STEP_CONNECT;
    if (verify_result != X509_V_OK)
        note_failure(self, AGAIN_HTTP_BAD_PEER, "its certificate is not trusted",
                     X509_verify_cert_error_string(verify_result));
    else if (tls_refusal(made))
        note_tls_refusal(self);
    else
        note_failure(self, AGAIN_HTTP_CONNECTION_FAILED,
                     error == -EPROTO ? "the TLS handshake failed" : "cannot connect",
                     uv_strerror(error));
    try_next_endpoint(self);
}

/* The server closed a pooled connection before the request was written, or refused its stream. That
 * does not count against the endpoint, which is tried again. */
static void replace_connection(attempt *self)
{
    drop_connection(self);
    again_ns now = again_now();
    if (!use_endpoint(self, now))
        find_connection(self, now);
}

/* ---- The stream's events ---- */

/* The proxy has answered Expect itself, so a 100 goes no further. */
static void pass_on_interim(const attempt *self, reply *head)
{
    if (head->status == STATUS_CONTINUE || !self->plan->events->interim)
        return;
    forward_prepare_reply(head);
    if (!head->fields.records.has_failed)
        self->plan->events->interim(self->plan->owner, head);
}

static void take_head(attempt *self, reply *head)
{
    if (head->status == STATUS_SWITCHING_PROTOCOLS)
        self->state = ATTEMPT_TUNNELLING;
    if (head->fields.present & FIELD_KEEP_ALIVE)
        idle_limit_read_field(&self->connection->endpoint->idle_limit,
                              fields_get(&head->fields, FIELD_KEEP_ALIVE));
    self->stage = AGAIN_HTTP_ANSWERED;
    self->status = head->status;
    forward_prepare_reply(head);
    /* Trailers that are still arriving belong to the stream. */
    self->reply = (reply){.status = head->status,
                          .version = head->version,
                          .length = head->length,
                          .fields = head->fields};
    head->fields = (fields){0};
}

/* A gRPC failure comes with HTTP's 200, so it is given the HTTP status that means the same. */
static void take_grpc_status(attempt *self, fields *trailers)
{
    fields_move(&self->reply.trailers, trailers);
    int status = grpc_status_of(&self->reply);
    if (status <= GRPC_OK)
        return;
    bool is_unhealthy = grpc_outcome_of(&self->reply).flags & AGAIN_UNHEALTHY;
    self->status = status == GRPC_UNAVAILABLE ? STATUS_UNAVAILABLE
                   : is_unhealthy             ? STATUS_INTERNAL_ERROR
                                              : STATUS_BAD_REQUEST;
}

static void on_received(void *owner, const stream_part *part)
{
    attempt *self = owner;
    if (part->head && status_is_interim(part->head->status)) {
        pass_on_interim(self, part->head);
        return;
    }
    if (part->head)
        take_head(self, part->head);
    if (part->head && part->is_last && self->plan->request.request->is_grpc)
        take_grpc_status(self, part->trailers);
    if (part->is_last) {
        bool is_reusable = self->stream->is_reusable;
        self->stream = NULL;
        if (is_reusable)
            release_connection(self);
        attempt_close(self);
    }
    self->plan->events->received(self->plan->owner, self, part);
}

static void on_writable(void *owner)
{
    attempt *self = owner;
    note_written(self);
    attempt_send_body(self);
    if (self->state == ATTEMPT_TUNNELLING)
        self->plan->events->writable(self->plan->owner);
}

/* In TLS 1.3 a client finishes its handshake first, so a refusal comes in place of the reply. An
 * attempt that has timed out, and only awaits a late reply, must not begin to send anew. */
static bool is_handshake_refused(const attempt *self)
{
    const net_socket *from = &self->connection->socket;
    return tls_refusal(from) && SSL_version(from->tls) >= TLS1_3_VERSION && !self->is_reused &&
           !self->failure.kind && !self->plan->request.request->has_lost_body;
}

static void on_closed(void *owner, const stream_failure *why)
{
    attempt *self = owner;
    const connection *lost = self->connection;
    note_written(self);
    self->stream = NULL;
    if (why->is_refused && !self->failure.kind)
        self->stage = AGAIN_HTTP_UNSENT;
    bool may_resend =
        self->stage == AGAIN_HTTP_UNSENT && !self->plan->request.request->has_lost_body;
    bool is_worth_resending =
        why->is_refused ? ++self->refusals <= MOST_REFUSALS : why->is_silent && self->is_reused;
    if (may_resend && is_worth_resending) {
        replace_connection(self);
    } else if (why->is_silent && is_handshake_refused(self)) {
        note_tls_refusal(self);
        try_next_endpoint(self);
    } else {
        if (why->is_silent && self->is_reused && !lost->http2)
            idle_limit_note_close(&lost->endpoint->idle_limit, again_now() - lost->idle_since);
        self->failure.is_head_too_large = why->is_head_too_large;
        fail(self, why->kind, why->what, why->detail);
    }
}

static void send_request(attempt *self)
{
    static const stream_events events = {
        .received = on_received, .writable = on_writable, .closed = on_closed};
    self->state = ATTEMPT_IN_FLIGHT;
    self->body_sent = 0;
    self->has_sent_head = self->has_sent_all = false;
    self->failure = (attempt_failure){0}; /* forget the endpoints that it could not reach */
    self->stream = connection_open_stream(self->connection, self->plan->head_limit);
    if (!self->stream) {
        fail(self, AGAIN_HTTP_LOCAL_ERROR, "the proxy is out of memory", NULL);
        return;
    }
    stream_attach(self->stream, &events, self);
    attempt_send_body(self);
}

/* ---- For the owner ---- */

static void run_step(task *step)
{
    attempt *self = CONTAINER_OF(step, attempt, step);
    if (self->state == ATTEMPT_LOOKING_UP) {
        find_connection(self, again_now());
        return;
    }
    assert(self->state == ATTEMPT_FAILING);
    self->state = ATTEMPT_OVER;
    self->plan->events->failed(self->plan->owner, self);
}

void attempt_start(attempt *self, const attempt_plan *plan, again_ns now)
{
    assert(self->state == ATTEMPT_OVER && !self->connection);
    const request *asked = plan->request.request;
    self->plan = plan;
    self->stage = AGAIN_HTTP_UNSENT;
    self->failure = (attempt_failure){0};
    self->state = ATTEMPT_LOOKING_UP;
    self->step.run = run_step;
    self->waiter.ready = &self->step;
    self->search =
        (endpoint_search){.tried = plan->tried, .is_write = !again_http_is_safe(asked->method)};
    self->endpoints_failed = self->refusals = 0;
    endpoint_hold(&self->endpoint, NULL);
    reply_clear(&self->reply);
    if (use_kept_connection(self, now))
        return;
    if (plan->only_endpoint || upstream_prepare(plan->upstream, &self->waiter, now))
        find_connection(self, now);
}

bool attempt_awaits_reply(const attempt *self)
{
    return self->state == ATTEMPT_IN_FLIGHT && self->stage != AGAIN_HTTP_UNSENT &&
           self->has_sent_all;
}

bool attempt_forget_body(attempt *self)
{
    if (self->state != ATTEMPT_IN_FLIGHT || self->stage == AGAIN_HTTP_UNSENT ||
        self->body_sent < self->plan->request.request->body.size)
        return false;
    self->body_sent = 0;
    return true;
}

bool attempt_awaits_client(const attempt *self)
{
    const request *asked = self->plan->request.request;
    return asked->is_arriving && self->stage == AGAIN_HTTP_SENT &&
           self->body_sent == asked->body.size;
}

void attempt_pause(attempt *self, bool is_paused)
{
    if (self->stream)
        stream_pause(self->stream, is_paused);
}

void attempt_send(attempt *self, const stream_part *part)
{
    if (self->state == ATTEMPT_TUNNELLING)
        stream_send(self->stream, part);
}

bool attempt_is_full(const attempt *self)
{
    return self->state != ATTEMPT_TUNNELLING || stream_is_full(self->stream);
}
