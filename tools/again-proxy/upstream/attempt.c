/* An attempt waits for a name look-up if it must, asks the balancer for an endpoint, and takes a
 * pooled connection or makes a new one. It then writes the request and reads the reply. A
 * connection that is fit for another request goes back to the pool.
 *
 * Until a byte of the request has been written, an attempt may move to another connection or
 * endpoint, since the server cannot have seen it. From then on it stays where it is, so each
 * request on the wire is one attempt. The exception is a server that turns out to have refused the
 * TLS handshake, and so has read nothing.
 *
 * The reply is read while the request is still being written, because a server may answer early and
 * close. For that reason a failed write does not end the attempt: the read that follows does. */
#include "upstream/attempt.h"

#include "http/status.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>

/* How long an endpoint may take to connect while there are others to try. */
#define FAILOVER_CONNECT_TIMEOUT AGAIN_SECONDS(1)

static void on_stream(net_socket *from, int events);

static void drop_connection(attempt *self)
{
    if (self->connection)
        connection_close(self->connection);
    self->connection = NULL;
}

/* ---- Ending ---- */

/* A 501 is about the request, and not the endpoint. A 429 does count as a failure, or an endpoint
 * that refuses quickly would look idle and attract more requests. */
static bool is_endpoint_failure(int status)
{
    return status == STATUS_TOO_MANY_REQUESTS ||
           (status >= FIRST_SERVER_ERROR_STATUS && status != STATUS_NOT_IMPLEMENTED);
}

static endpoint_report report_for(const attempt *self)
{
    again_http_failure kind = self->failure.kind;
    if (kind == AGAIN_HTTP_CONNECTION_FAILED || kind == AGAIN_HTTP_BAD_PEER)
        return REPORT_FAILED;
    if (kind == AGAIN_HTTP_TIMED_OUT)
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
    report_to_balancer(self, report_for(self));
}

void attempt_close(attempt *self)
{
    if (self->state == ATTEMPT_OVER)
        return;
    report_to_balancer(self, report_for(self));
    self->state = ATTEMPT_OVER;
    drop_connection(self);
    upstream_stop_waiting(&self->waiter);
    loop_cancel(self->plan->loop, &self->step);
    parser_clear(&self->parser);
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
    if (self->connection->stream.has_written && self->stage == AGAIN_HTTP_UNSENT)
        self->stage = AGAIN_HTTP_SENT;
}

/* `head` is empty after the first call. */
static void write_request(attempt *self, span head)
{
    loop *on = self->plan->loop;
    const body *kept = &self->plan->request.request->body;
    net_socket *out = &self->connection->stream;
    while (!socket_is_full(out) && (head.size > 0 || self->body_sent < kept->size)) {
        span parts[] = {span_take(&head, head.size), {0}};
        if (self->body_sent < kept->size) {
            parts[1] = body_read(kept, self->body_sent, memory_piece_size(on->memory), on->spooled);
            if (parts[1].size == 0) {
                fail(self, AGAIN_HTTP_LOCAL_ERROR, "the spooled body cannot be read", NULL);
                return;
            }
        }
        self->body_sent += parts[1].size;
        socket_write(out, parts, COUNT_OF(parts));
        note_written(self);
    }
}

static void send_request(attempt *self)
{
    const attempt_plan *plan = self->plan;
    buffer *head = loop_head_buffer(plan->loop);
    self->state = ATTEMPT_IN_FLIGHT;
    self->body_sent = 0;
    self->failure = (attempt_failure){0}; /* forget the endpoints that it could not reach */
    forward_write_request_head(&plan->request, &self->connection->endpoint->origin,
                               &self->connection->endpoint->address, head);
    if (head->has_failed)
        fail(self, AGAIN_HTTP_LOCAL_ERROR, "the proxy is out of memory", NULL);
    else
        write_request(self, buffer_span(head));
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
    self->connection = endpoint_reuse(self->endpoint, self->search.is_write, on_stream, self);
    self->is_reused = self->connection != NULL;
    if (self->is_reused) {
        send_request(self);
        return true;
    }
    int error = endpoint_connect(self->endpoint, on_stream, self, &self->connection);
    if (!error) {
        self->state = ATTEMPT_CONNECTING;
        if (!self->plan->only_endpoint &&
            self->endpoints_failed + 1 < upstream_endpoint_count(self->plan->upstream))
            timer_set(&self->connection->stream.deadline, now + FAILOVER_CONNECT_TIMEOUT);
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

/* Sends the request on the client's own connection. False if it has none. */
static bool use_kept_connection(attempt *self, again_ns now)
{
    const attempt_plan *plan = self->plan;
    affinity *tie = plan->find_affinity ? plan->find_affinity(plan->owner) : NULL;
    if (!tie || !(self->connection = connection_take_kept(tie, on_stream, self)))
        return false;
    if (!upstream_choose_only(plan->upstream, self->connection->endpoint, &self->search, now)) {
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
    if (from->tls_alert == SSL_AD_CERTIFICATE_REQUIRED || from->tls_alert == SSL_AD_BAD_CERTIFICATE)
        return "it wants a client certificate";
    if (from->tls_alert == SSL_AD_HANDSHAKE_FAILURE)
        return "it wants a client certificate, or other ciphers";
    return NULL;
}

static void note_tls_refusal(attempt *self)
{
    self->stage = AGAIN_HTTP_UNSENT;
    self->failure.step = STEP_TLS;
    note_failure(self, AGAIN_HTTP_BAD_PEER, "it refused the TLS handshake",
                 tls_refusal(&self->connection->stream));
}

static void on_connecting(attempt *self, int events)
{
    net_socket *made = &self->connection->stream;
    int error = events & SOCKET_TIMED_OUT ? -ETIMEDOUT : made->error;
    if (!error) {
        timer_set(&made->deadline, AGAIN_UNLIMITED);
        send_request(self);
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

/* The server closed a pooled connection before the request was written. That does not count against
 * the endpoint, which is tried again. */
static void replace_connection(attempt *self)
{
    drop_connection(self);
    again_ns now = again_now();
    if (!use_endpoint(self, now))
        find_connection(self, now);
}

/* ---- Reading the reply ---- */

static void await_reply(attempt *self)
{
    reply_clear(&self->reply);
    parser_begin_reply(&self->parser, &self->reply, self->plan->head_limit,
                       request_is(self->plan->request.request, "HEAD"));
}

static void fail_to_parse(attempt *self)
{
    problem found = self->parser.problem;
    self->failure.is_head_too_large = found == HEAD_TOO_LARGE && self->stage != AGAIN_HTTP_ANSWERED;
    if (found == OUT_OF_MEMORY)
        fail(self, AGAIN_HTTP_LOCAL_ERROR, "the proxy is out of memory", NULL);
    else if (self->stage == AGAIN_HTTP_ANSWERED)
        fail(self, AGAIN_HTTP_CONNECTION_FAILED, "the reply's chunks are malformed", NULL);
    else if (found == HEAD_TOO_LARGE)
        fail(self, AGAIN_HTTP_LOCAL_ERROR, "the reply's head is too large", NULL);
    else
        fail(self, AGAIN_HTTP_BAD_PEER,
             found == BAD_FRAMING ? "the reply's length is ambiguous"
                                  : "the reply is not valid HTTP",
             NULL);
}

/* True once the final head is there. Informational replies are dropped. */
static bool read_head(attempt *self, span *input)
{
    parse_result result;
    while ((result = parser_read_head(&self->parser, input)) == PARSE_DONE &&
           self->reply.status < STATUS_OK && self->reply.status != STATUS_SWITCHING_PROTOCOLS)
        await_reply(self);
    if (result == PARSE_FAILED)
        fail_to_parse(self);
    if (result != PARSE_DONE)
        return false;
    const fields *all = &self->reply.fields;
    if (self->reply.status == STATUS_SWITCHING_PROTOCOLS) {
        if (!self->plan->request.request->is_websocket ||
            !fields_have_word(all, FIELD_UPGRADE, "websocket")) {
            fail(self, AGAIN_HTTP_BAD_PEER, "it switched to a protocol that was not asked for",
                 NULL);
            return false;
        }
        self->state = ATTEMPT_TUNNELLING;
    }
    if (all->present & FIELD_KEEP_ALIVE)
        idle_limit_read_field(&self->connection->endpoint->idle_limit,
                              fields_get(all, FIELD_KEEP_ALIVE));
    self->stage = AGAIN_HTTP_ANSWERED;
    self->status = self->reply.status;
    forward_prepare_reply(&self->reply);
    return true;
}

static void deliver(attempt *self, span data, bool is_last)
{
    if (is_last)
        attempt_close(self);
    self->plan->events->received(self->plan->owner, self, data, is_last);
}

static void use_input(attempt *self, span input)
{
    if (self->stage != AGAIN_HTTP_ANSWERED && !read_head(self, &input))
        return;
    if (self->state == ATTEMPT_TUNNELLING) {
        deliver(self, input, false);
        return;
    }
    span data;
    parse_result result = parser_read_body(&self->parser, &input, &data);
    if (result == PARSE_FAILED) {
        fail_to_parse(self);
        return;
    }
    if (result == PARSE_DONE && input.size == 0 && self->parser.keeps_alive &&
        self->body_sent == self->plan->request.request->body.size)
        release_connection(self);
    deliver(self, data, result == PARSE_DONE);
}

/* In TLS 1.3 a client finishes its handshake first, so a refusal comes in place of the reply. An
 * attempt that has timed out, and only awaits a late reply, must not begin to send anew. */
static bool is_handshake_refused(const attempt *self)
{
    const net_socket *from = &self->connection->stream;
    return tls_refusal(from) && SSL_version(from->tls) >= TLS1_3_VERSION && !self->is_reused &&
           self->stage != AGAIN_HTTP_ANSWERED && self->parser.size == 0 && !self->failure.kind;
}

static void on_input_end(attempt *self, int error)
{
    connection *lost = self->connection;
    bool is_answered = self->stage == AGAIN_HTTP_ANSWERED;
    if (!error && self->state == ATTEMPT_TUNNELLING) {
        deliver(self, (span){0}, true);
    } else if (!error && is_answered && parser_ends_at_close(&self->parser)) {
        if (socket_lacks_close_notify(&lost->stream))
            fail(self, AGAIN_HTTP_CONNECTION_FAILED, "the reply was cut short",
                 "it has no length, and TLS ended without close_notify");
        else
            deliver(self, (span){0}, true);
    } else if (is_handshake_refused(self)) {
        note_tls_refusal(self);
        try_next_endpoint(self);
    } else if (self->is_reused && self->stage == AGAIN_HTTP_UNSENT) {
        replace_connection(self);
    } else {
        if (self->is_reused && !is_answered && self->parser.size == 0)
            idle_limit_note_close(&lost->endpoint->idle_limit, again_now() - lost->idle_since);
        fail(self, AGAIN_HTTP_CONNECTION_FAILED,
             is_answered ? "the reply was cut short" : "the connection closed without a reply",
             error ? uv_strerror(error) : NULL);
    }
}

static void on_readable(attempt *self)
{
    loop *on = self->plan->loop;
    net_socket *in = &self->connection->stream;
    ssize_t count = socket_read(in, memory_piece_size(on->memory));
    if (count == -EAGAIN && in->error) /* the write failed on this side, so no reply will come */
        count = in->error;
    if (count > 0 && self->stage != AGAIN_HTTP_UNSENT)
        use_input(self, (span){on->input, (size_t)count});
    else if (count != -EAGAIN)
        on_input_end(self, count > 0 ? -EPROTO : (int)count);
}

static void on_stream(net_socket *from, int events)
{
    attempt *self = ((connection *)from)->user;
    if (self->state == ATTEMPT_CONNECTING) {
        on_connecting(self, events);
        return;
    }
    note_written(self);
    if ((events & SOCKET_WROTE) && self->state == ATTEMPT_IN_FLIGHT)
        write_request(self, (span){0});
    else if ((events & SOCKET_WROTE) && !socket_is_full(from) && from->output == OUTPUT_OPEN)
        self->plan->events->drained(self->plan->owner);
    if ((events & (SOCKET_READABLE | SOCKET_BROKEN)) && !from->is_closed && from->is_reading)
        on_readable(self);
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
    self->endpoints_failed = 0;
    endpoint_hold(&self->endpoint, NULL);
    await_reply(self);
    if (use_kept_connection(self, now))
        return;
    if (plan->only_endpoint || upstream_prepare(plan->upstream, &self->waiter, now))
        find_connection(self, now);
}

bool attempt_awaits_reply(const attempt *self)
{
    return self->state == ATTEMPT_IN_FLIGHT && self->stage != AGAIN_HTTP_UNSENT &&
           self->body_sent == self->plan->request.request->body.size;
}

void attempt_pause(attempt *self, bool is_paused)
{
    if (!self->connection)
        return;
    net_socket *in = &self->connection->stream;
    if (!is_paused && !in->is_reading && in->error)
        socket_wake(in);
    socket_set_reading(in, !is_paused);
}

bool attempt_send(attempt *self, span data)
{
    if (self->state != ATTEMPT_TUNNELLING)
        return false;
    socket_write(&self->connection->stream, &data, 1);
    return !socket_is_full(&self->connection->stream);
}

void attempt_end_output(attempt *self)
{
    if (self->state == ATTEMPT_TUNNELLING)
        socket_end_output(&self->connection->stream);
}
