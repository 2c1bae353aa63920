/* A connection goes round these states:
 *
 *   idle -> reading head -> holding body -> reading body -> answering -> flushing -> idle
 *
 * An answer may come at any point after the head, and a WebSocket turns to tunnelling. Input that
 * arrives early, such as a pipelined request, is kept in `unread`, and no more is read until it has
 * been used. A connection that ends while its client may still be sending lingers: it discards
 * input for a moment, because closing on unread bytes makes a reset that can destroy the reply. */
#include "server/client.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <unistd.h>

/* A client such as netcat may close its sending side after the request, and still read the reply.
 * So it counts as gone only after this long. */
#define HANG_UP_GRACE AGAIN_MS(200)
/* A request that is already on its way when the connection is to close gets this long. */
#define CLOSING_GRACE AGAIN_MS(200)
#define LINGER_TIME AGAIN_SECONDS(2)
enum { MOST_WITHOUT_SLOT = 256, LEAST_UPLOAD_PER_SECOND = 1 << 10, HEAD_READ_SIZE = 16 << 10 };

static void update_deadline(client *self)
{
    if (self->state != CLIENT_CLOSED)
        timer_set(&self->stream.deadline,
                  earlier(earlier(self->read_by, self->write_by), self->presumed_gone_at));
}

static void enter(client *self, client_state state, again_ns read_by)
{
    self->state = state;
    self->read_by = read_by;
    update_deadline(self);
}

static bool wants_input(const client *self)
{
    switch (self->state) {
    case CLIENT_IDLE:
    case CLIENT_READING_HEAD:
    case CLIENT_READING_BODY:
    case CLIENT_LINGERING:
        return true;
    case CLIENT_TUNNELLING:
        return !self->is_paused;
    default:
        return false;
    }
}

static void update_reading(client *self)
{
    bool has_unread = !backlog_is_empty(&self->unread);
    socket_set_reading(&self->stream, !has_unread && !self->has_no_more_input && !self->is_paused);
}

/* Call this when the state has changed outside an event. Input that was read earlier causes no new
 * event on the socket, so this asks for one. */
static void resume_input(client *self)
{
    update_reading(self);
    if (!backlog_is_empty(&self->unread) || self->has_no_more_input)
        socket_wake(&self->stream);
}

/* ---- Closing ---- */

static void release_slot(client *self)
{
    if (!self->holds_slot)
        return;
    self->holds_slot = false;
    --*self->server->connections;
    self->server->clients_without_slot++;
}

static void free_client(net_socket *closed)
{
    client *self = (client *)closed;
    backlog_clear(&self->unread, closed->loop->memory);
    parser_clear(&self->parser);
    request_clear(&self->head);
    free(self);
}

static void close_client(client *self)
{
    void *owner = self->owner;
    self->owner = NULL;
    if (self->state == CLIENT_IDLE) /* otherwise a reply may be cut, and must not look whole */
        socket_notify_close(&self->stream);
    affinity_clear(&self->affinity);
    self->state = CLIENT_CLOSED;
    release_slot(self);
    self->server->clients_without_slot--;
    LIST_REMOVE(self, link);
    socket_close(&self->stream, free_client);
    if (owner)
        self->events->closed(owner);
}

/* Closes after a whole reply. It lingers first if the client may still be sending. */
static void close_gracefully(client *self)
{
    bool has_sent_all = self->parser.is_complete && backlog_is_empty(&self->unread);
    bool asked_to_close = has_sent_all && !self->parser.keeps_alive;
    if (self->framing == FRAMING_CLOSE)
        socket_reset_on_close(&self->stream, false);
    if (self->stream.tls || !asked_to_close)
        socket_end_output(&self->stream);
    if (self->stream.output == OUTPUT_ENDING && self->server->stage != STOPPING) {
        enter(self, CLIENT_FLUSHING, again_now() + self->server->limits->idle_timeout);
        return;
    }
    if (asked_to_close || self->has_no_more_input ||
        self->server->clients_without_slot >= MOST_WITHOUT_SLOT) {
        close_client(self);
        return;
    }
    release_slot(self);
    bool is_brief = has_sent_all || self->server->stage == STOPPING;
    enter(self, CLIENT_LINGERING, again_now() + (is_brief ? CLOSING_GRACE : LINGER_TIME));
    resume_input(self);
}

static void await_request(client *self, again_ns timeout)
{
    enter(self, CLIENT_IDLE,
          again_now() + (self->server->stage == SERVING ? timeout : CLOSING_GRACE));
    resume_input(self);
}

static void after_flush(client *self)
{
    if (self->is_aborted || self->stream.error)
        close_client(self);
    else if (self->keeps_alive)
        await_request(self, self->server->limits->idle_timeout);
    else
        close_gracefully(self);
}

void client_end_request(client *self)
{
    self->owner = NULL;
    self->is_paused = false;
    self->presumed_gone_at = AGAIN_UNLIMITED;
    if (backlog_is_empty(&self->stream.unsent))
        after_flush(self);
    else if (self->server->stage == STOPPING)
        close_client(self);
    else
        enter(self, CLIENT_FLUSHING, AGAIN_UNLIMITED);
}

void client_note_output(client *self)
{
    bool is_stalled = !backlog_is_empty(&self->stream.unsent);
    if (is_stalled == (self->write_by != AGAIN_UNLIMITED))
        return;
    self->write_by =
        is_stalled ? again_now() + self->server->limits->idle_timeout : AGAIN_UNLIMITED;
    update_deadline(self);
}

/* ---- Reading a request ---- */

static void note_hang_up(client *self)
{
    if (!self->has_hung_up && self->state == CLIENT_ANSWERING) {
        self->presumed_gone_at = self->read_at + HANG_UP_GRACE;
        update_deadline(self);
    }
    self->has_hung_up = true;
}

static void await_answer(client *self, client_state state)
{
    self->presumed_gone_at = self->has_hung_up && state == CLIENT_ANSWERING
                                 ? self->read_at + HANG_UP_GRACE
                                 : AGAIN_UNLIMITED;
    enter(self, state, AGAIN_UNLIMITED);
}

static void dispatch_request(client *self, problem found)
{
    const request *head = &self->head;
    self->is_for_head = request_is(head, "HEAD");
    self->is_http_1_0 = head->is_http_1_0;
    self->has_login |= self->parser.has_login;
    self->expects_continue =
        !head->is_http_1_0 && fields_have_word(&head->fields, FIELD_EXPECT, "100-continue");
    self->keeps_alive = !found && self->parser.keeps_alive;
    self->parser.is_complete &= !found;
    await_answer(self, found ? CLIENT_ANSWERING : CLIENT_HOLDING_BODY);
    self->server->on_request(self->server->arg, self, &self->head, found);
}

static void refuse(client *self, problem kind)
{
    if (!self->owner) {
        dispatch_request(self, kind);
        return;
    }
    self->keeps_alive = false;
    await_answer(self, CLIENT_ANSWERING);
    self->events->problem(self->owner, kind);
}

static void begin_request(client *self)
{
    const client_limits *limits = self->server->limits;
    self->began = self->read_at;
    self->framing = FRAMING_NO_BODY;
    parser_begin_request(&self->parser, &self->head, limits->max_headers);
    enter(self, CLIENT_READING_HEAD, self->began + limits->client_timeout);
    if (!self->holds_slot)
        refuse(self, TOO_MANY_CONNECTIONS);
}

static void read_head(client *self, span *input)
{
    parse_result result = parser_read_head(&self->parser, input);
    if (result != PARSE_MORE)
        dispatch_request(self, self->parser.problem);
}

/* Each byte extends the deadline a little, so an upload may be slow but may not stall. */
static void read_body(client *self, span *input)
{
    span data;
    parse_result result = parser_read_body(&self->parser, input, &data);
    again_ns earned = self->read_by + AGAIN_SECONDS((again_ns)data.size) / LEAST_UPLOAD_PER_SECOND;
    enter(self, CLIENT_READING_BODY,
          earlier(earned, self->read_at + self->server->limits->client_timeout));
    if (data.size > 0)
        self->events->data(self->owner, data);
    if (self->state != CLIENT_READING_BODY || result == PARSE_MORE)
        return;
    if (result == PARSE_FAILED) {
        refuse(self, self->parser.problem);
        return;
    }
    await_answer(self, CLIENT_ANSWERING);
    self->events->end(self->owner);
}

static bool can_make_progress(const client *self, span input)
{
    return (input.size > 0 && wants_input(self)) ||
           (self->state == CLIENT_READING_BODY && self->parser.is_complete);
}

/* Takes from *input for as long as the state wants it. */
static void use_input(client *self, span *input)
{
    self->is_using_input = true;
    self->read_at = again_now();
    while (can_make_progress(self, *input)) {
        if (self->state == CLIENT_IDLE && (*input->data == '\r' || *input->data == '\n'))
            span_take(input, 1);
        else if (self->state == CLIENT_IDLE)
            begin_request(self);
        else if (self->state == CLIENT_READING_HEAD)
            read_head(self, input);
        else if (self->state == CLIENT_READING_BODY)
            read_body(self, input);
        else if (self->state == CLIENT_TUNNELLING)
            self->events->data(self->owner, span_take(input, input->size));
        else
            span_take(input, input->size);
    }
    self->is_using_input = false;
}

static void use_unread(client *self)
{
    span whole = backlog_span(&self->unread), rest = whole;
    use_input(self, &rest);
    backlog_take(&self->unread, self->stream.loop->memory, whole.size - rest.size);
}

static void read_socket(client *self)
{
    loop *on = self->stream.loop;
    size_t most = memory_piece_size(on->memory);
    bool is_bulk =
        wants_input(self) && self->state != CLIENT_IDLE && self->state != CLIENT_READING_HEAD;
    ssize_t count =
        socket_read(&self->stream, is_bulk || most < HEAD_READ_SIZE ? most : HEAD_READ_SIZE);
    if (count == 0) {
        self->has_no_more_input = true;
        note_hang_up(self);
    }
    span input = {on->input, count > 0 ? (size_t)count : 0};
    use_input(self, &input);
    bool has_failed =
        (count < 0 && count != -EAGAIN) || !backlog_add(&self->unread, on->memory, input);
    if (has_failed && self->state != CLIENT_CLOSED)
        close_client(self);
}

static void use_end_of_input(client *self)
{
    if (self->state != CLIENT_TUNNELLING) {
        close_client(self);
        return;
    }
    self->state = CLIENT_ANSWERING;
    self->events->end(self->owner);
}

static void on_readable(client *self)
{
    if (self->stream.is_reading && backlog_is_empty(&self->unread))
        read_socket(self);
    else
        use_unread(self);
    if (self->has_no_more_input && backlog_is_empty(&self->unread) && wants_input(self))
        use_end_of_input(self);
    update_reading(self);
}

/* ---- Events ---- */

static void on_wrote(client *self)
{
    self->write_by = AGAIN_UNLIMITED;
    client_note_output(self);
    if (client_is_full(self))
        return;
    if (self->state == CLIENT_FLUSHING)
        after_flush(self);
    else if (self->owner)
        self->events->drained(self->owner);
}

static void on_timeout(client *self)
{
    again_ns now = again_now();
    bool is_reading = self->state == CLIENT_READING_HEAD || self->state == CLIENT_READING_BODY;
    if (now >= self->read_by && is_reading) {
        refuse(self, CLIENT_TOO_SLOW);
    } else if (now >= self->read_by && self->state == CLIENT_IDLE && !self->holds_slot &&
               !self->stream.tls) {
        self->read_at = now;
        begin_request(self);
    } else if (now >= self->read_by || now >= self->write_by) {
        close_client(self);
    } else if (now >= self->presumed_gone_at) {
        self->presumed_gone_at = AGAIN_UNLIMITED;
        self->events->left(self->owner);
    }
    update_deadline(self);
}

static void on_stream(net_socket *from, int events)
{
    client *self = (client *)from;
    if (events & SOCKET_BROKEN) {
        close_client(self);
        return;
    }
    if (events & SOCKET_HUNG_UP)
        note_hang_up(self);
    if (events & SOCKET_WROTE)
        on_wrote(self);
    if ((events & SOCKET_READABLE) && self->state != CLIENT_CLOSED)
        on_readable(self);
    if (events & SOCKET_TIMED_OUT)
        on_timeout(self);
}

/* ---- For the server and the request's owner ---- */

void client_open(server *home, int socket, const address *peer, SSL_CTX *context)
{
    client *self = calloc(1, sizeof *self);
    SSL *tls = self && context ? SSL_new(context) : NULL;
    if (!self || (context && !tls)) {
        ERR_clear_error();
        free(self);
        close(socket);
        return;
    }
    if (tls)
        SSL_set_accept_state(tls);
    if (socket_open(&self->stream, home->loop, socket, tls, on_stream) != 0) {
        free(self);
        return;
    }
    self->server = home;
    self->host = address_host(peer);
    self->write_by = self->presumed_gone_at = AGAIN_UNLIMITED;
    LIST_INSERT_HEAD(&home->clients, self, link);
    self->holds_slot = true;
    if (++*home->connections <= (int)home->limits->max_connections) {
        await_request(self, home->limits->client_timeout);
        return;
    }
    /* The refusal waits for the request, because some clients take a reply that comes earlier for a
     * broken connection. */
    release_slot(self);
    await_request(self, home->clients_without_slot < MOST_WITHOUT_SLOT ? LINGER_TIME : 0);
}

static void apply_stage(client *self)
{
    if (self->server->stage == DRAINING && self->state == CLIENT_IDLE)
        enter(self, CLIENT_IDLE, earlier(self->read_by, again_now() + CLOSING_GRACE));
    else if (self->server->stage == STOPPING && self->state == CLIENT_READING_HEAD)
        refuse(self, SHUTTING_DOWN);
    else if (self->server->stage == STOPPING && !self->owner && self->state != CLIENT_LINGERING)
        close_client(self);
}

void server_enter_stage(server *self, server_stage stage)
{
    self->stage = stage;
    for (client *one = LIST_FIRST(&self->clients), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        apply_stage(one);
    }
}

void client_attach(client *self, const client_events *events, void *owner)
{
    self->events = events;
    self->owner = owner;
}

void client_read_body(client *self)
{
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    assert(self->state == CLIENT_HOLDING_BODY && self->owner);
    if (self->expects_continue && !self->parser.is_complete) {
        socket_write(&self->stream, &(span){go_on, strlen(go_on)}, 1);
        client_note_output(self);
    }
    again_ns now = self->is_using_input ? self->read_at : again_now();
    self->presumed_gone_at = AGAIN_UNLIMITED;
    enter(self, CLIENT_READING_BODY, now + self->server->limits->client_timeout);
    if (!self->is_using_input)
        socket_wake(&self->stream);
}

void client_begin_tunnel(client *self)
{
    self->keeps_alive = false;
    await_answer(self, CLIENT_TUNNELLING);
    resume_input(self);
}

void client_pause(client *self, bool is_paused)
{
    self->is_paused = is_paused;
    resume_input(self);
}

bool client_came_to(const client *self, const char *host)
{
    address own = {.size = sizeof own.local};
    return host && getsockname(self->stream.socket, &own.any, &own.size) == 0 &&
           address_is_named_by(&own, host);
}
