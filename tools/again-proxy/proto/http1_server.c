/* A connection goes round these states:
 *
 *   idle -> reading head -> holding body -> reading body -> answering -> flushing -> idle
 *
 * An answer may come at any point after the head, and a 101 turns to tunnelling. Input that
 * arrives early, such as a pipelined request, is kept in `unread`, and no more is read until it has
 * been used. A connection that ends while its client may still be sending lingers. */
#include "proto/http1_server.h"

#include "http/message.h"
#include "proto/http1_parser.h"
#include "proto/http1_writer.h"
#include "proto/http2_server.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* A client such as netcat may close its sending side after the request, and still read the reply.
 * So it counts as gone only after this long. */
#define HANG_UP_GRACE AGAIN_MS(200)
enum { HEAD_READ_SIZE = 16 << 10 };

typedef enum client_state {
    CLIENT_IDLE,
    CLIENT_READING_HEAD,
    CLIENT_HOLDING_BODY, /* its owner has not asked for the body yet */
    CLIENT_READING_BODY,
    CLIENT_ANSWERING,
    CLIENT_TUNNELLING,
    CLIENT_FLUSHING, /* the request has no owner any more, but some of its reply is unsent */
    CLIENT_LINGERING,
    CLIENT_CLOSED /* or handed to HTTP/2 */
} client_state;

typedef enum reply_framing {
    FRAMING_NO_BODY,
    FRAMING_LENGTH,
    FRAMING_CHUNKS,
    FRAMING_CLOSE
} reply_framing;

typedef struct http1_server {
    client_connection connection;
    client_state state;
    bool has_had_request, has_no_more_input, is_paused, is_using_input;
    affinity affinity;
    backlog unread;
    again_ns read_at;                             /* when input was last used */
    again_ns read_by, write_by, presumed_gone_at; /* each AGAIN_UNLIMITED if it does not apply */

    /* The current request. */
    client client;
    parser parser;
    request head;
    size_t head_charge; /* against --max-memory, for an unfinished head or trailers */
    bool is_for_head, is_http_1_0, expects_continue, keeps_alive;
    bool is_aborted;      /* the reply will not be finished */
    bool is_half_closing; /* a tunnel's output ends once it has all gone */
    reply_framing framing;
} http1_server;

static void update_deadline(http1_server *self)
{
    if (self->state != CLIENT_CLOSED)
        timer_set(&self->connection.socket.deadline,
                  earlier(earlier(self->read_by, self->write_by), self->presumed_gone_at));
}

static void enter(http1_server *self, client_state state, again_ns read_by)
{
    self->state = state;
    self->read_by = read_by;
    update_deadline(self);
}

static bool wants_input(const http1_server *self)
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

static void update_reading(http1_server *self)
{
    bool has_unread = !backlog_is_empty(&self->unread);
    socket_set_reading(&self->connection.socket,
                       !has_unread && !self->has_no_more_input && !self->is_paused);
    if (wants_input(self) && self->read_at) /* the first read comes without watching */
        socket_watch(&self->connection.socket);
}

/* Call this when the state has changed outside an event. Input that was read earlier causes no new
 * event on the socket, so this asks for one. */
static void resume_input(http1_server *self)
{
    update_reading(self);
    if (!backlog_is_empty(&self->unread) || self->has_no_more_input)
        socket_wake(&self->connection.socket);
}

/* ---- Closing ---- */

static void free_client(net_socket *closed)
{
    http1_server *self = (http1_server *)closed;
    backlog_clear(&self->unread, closed->loop->memory);
    head_charge(closed->loop->memory, &self->head_charge, 0);
    parser_clear(&self->parser);
    request_clear(&self->head);
    free(self);
}

static void close_client(http1_server *self)
{
    void *owner = self->client.stream.owner;
    self->client.stream.owner = NULL;
    socket_send_batched(&self->connection.socket);
    if (self->state == CLIENT_IDLE) /* otherwise a reply may be cut, and must not look whole */
        socket_notify_close(&self->connection.socket);
    affinity_clear(&self->affinity);
    self->state = CLIENT_CLOSED;
    client_connection_close(&self->connection);
    if (owner)
        self->client.stream.events->closed(owner, NULL);
}

/* Closes after a whole reply. It lingers first if the client may still be sending. */
static void close_gracefully(http1_server *self)
{
    bool has_sent_all =
        self->parser.is_complete && backlog_is_empty(&self->unread) &&
        (self->connection.socket.is_polled || socket_has_no_input(&self->connection.socket));
    bool asked_to_close = has_sent_all && !self->parser.keeps_alive;
    if (self->framing == FRAMING_CLOSE)
        socket_reset_on_close(&self->connection.socket, false);
    if (self->connection.socket.tls || !asked_to_close)
        socket_end_output(&self->connection.socket);
    if (self->connection.socket.output == OUTPUT_ENDING &&
        self->connection.server->stage != STOPPING) {
        enter(self, CLIENT_FLUSHING, again_now() + self->connection.server->limits->idle_timeout);
        return;
    }
    if (asked_to_close || self->has_no_more_input || server_is_crowded(self->connection.server)) {
        close_client(self);
        return;
    }
    client_connection_release_slot(&self->connection);
    bool is_brief = has_sent_all || self->connection.server->stage == STOPPING;
    enter(self, CLIENT_LINGERING, again_now() + (is_brief ? CLOSING_GRACE : LINGER_TIME));
    resume_input(self);
}

static void await_request(http1_server *self, again_ns timeout)
{
    enter(self, CLIENT_IDLE,
          again_now() + (self->connection.server->stage == SERVING ? timeout : CLOSING_GRACE));
    resume_input(self);
}

static void after_flush(http1_server *self)
{
    if (self->is_aborted || self->connection.socket.error)
        close_client(self);
    else if (self->keeps_alive)
        await_request(self, self->connection.server->limits->idle_timeout);
    else
        close_gracefully(self);
}

/* Frees what the parser has kept of a head or of trailers. */
static void drop_unfinished_lines(http1_server *self)
{
    parser_clear(&self->parser);
    fields_clear(&self->head.trailers);
    if (self->head_charge)
        head_charge(self->connection.socket.loop->memory, &self->head_charge, 0);
}

static void end_request(http1_server *self)
{
    drop_unfinished_lines(self);
    self->client.stream.owner = NULL;
    self->is_paused = false;
    self->presumed_gone_at = AGAIN_UNLIMITED;
    if (backlog_is_empty(&self->connection.socket.unsent))
        after_flush(self);
    else if (self->connection.server->stage == STOPPING)
        close_client(self);
    else
        enter(self, CLIENT_FLUSHING, AGAIN_UNLIMITED);
}

static void note_output(http1_server *self)
{
    bool is_stalled = socket_is_stalled(&self->connection.socket);
    if (is_stalled == (self->write_by != AGAIN_UNLIMITED))
        return;
    self->write_by =
        is_stalled ? again_now() + self->connection.server->limits->idle_timeout : AGAIN_UNLIMITED;
    update_deadline(self);
}

/* ---- Reading a request ---- */

static void note_hang_up(http1_server *self)
{
    if (!self->client.has_hung_up && self->state == CLIENT_ANSWERING) {
        self->presumed_gone_at = self->read_at + HANG_UP_GRACE;
        update_deadline(self);
    }
    self->client.has_hung_up = true;
}

static void await_answer(http1_server *self, client_state state)
{
    self->presumed_gone_at = self->client.has_hung_up && state == CLIENT_ANSWERING
                                 ? self->read_at + HANG_UP_GRACE
                                 : AGAIN_UNLIMITED;
    enter(self, state, AGAIN_UNLIMITED);
}

static void dispatch_request(http1_server *self, problem found)
{
    request *head = &self->head;
    request_settle_grpc(head);
    self->has_had_request = true;
    self->is_for_head = request_is(head, "HEAD");
    self->is_http_1_0 = head->version == VERSION_1_0;
    if (self->parser.has_login)
        self->client.affinity = &self->affinity;
    self->expects_continue =
        !self->is_http_1_0 && fields_have_word(&head->fields, FIELD_EXPECT, "100-continue");
    self->keeps_alive = !found && self->parser.keeps_alive;
    self->parser.is_complete &= !found;
    drop_unfinished_lines(self);
    await_answer(self, found ? CLIENT_ANSWERING : CLIENT_HOLDING_BODY);
    self->connection.server->on_request(self->connection.server->arg, &self->client, head, found);
}

static void refuse(http1_server *self, problem kind)
{
    if (!self->client.stream.owner) {
        dispatch_request(self, kind);
        return;
    }
    self->keeps_alive = false;
    await_answer(self, CLIENT_ANSWERING);
    self->client.stream.events->interrupted(self->client.stream.owner, kind);
}

static void begin_request(http1_server *self)
{
    const client_limits *limits = self->connection.server->limits;
    self->client.began = self->read_at;
    self->framing = FRAMING_NO_BODY;
    parser_begin_request(&self->parser, &self->head, limits->max_headers);
    enter(self, CLIENT_READING_HEAD, self->client.began + limits->client_timeout);
}

static void hand_to_http2(http1_server *self, span *input)
{
    drop_unfinished_lines(self);
    if (http2_server_take_over(&self->connection, &self->client, span_take(input, input->size)))
        self->state = CLIENT_CLOSED;
    else
        close_client(self);
}

static void read_head(http1_server *self, span *input)
{
    parse_result result = parser_read_head(&self->parser, input);
    if (self->parser.has_http2_preface && !self->has_had_request)
        hand_to_http2(self, input);
    else if (!self->connection.holds_slot)
        dispatch_request(self, TOO_MANY_CONNECTIONS);
    else if (result != PARSE_MORE)
        dispatch_request(self, self->parser.problem);
    else if (!head_charge(self->connection.socket.loop->memory, &self->head_charge,
                          parser_memory(&self->parser)))
        dispatch_request(self, OUT_OF_MEMORY);
}

static void deliver(http1_server *self, stream_part part)
{
    self->client.stream.events->received(self->client.stream.owner, &part);
}

static void read_body(http1_server *self, span *input)
{
    span data;
    parse_result result = parser_read_body(&self->parser, input, &data);
    enter(self, CLIENT_READING_BODY,
          server_extend_upload(self->connection.server, self->read_by, data.size, self->read_at));
    memory_total *total = self->connection.socket.loop->memory;
    if (result == PARSE_FAILED) {
        refuse(self, self->parser.problem);
    } else if (result == PARSE_DONE) {
        await_answer(self, CLIENT_ANSWERING);
        deliver(self,
                (stream_part){.data = data, .is_last = true, .trailers = &self->head.trailers});
    } else if (!head_charge(total, &self->head_charge, parser_memory(&self->parser))) {
        refuse(self, OUT_OF_MEMORY);
    } else if (data.size > 0) {
        deliver(self, (stream_part){.data = data});
    }
}

static bool can_make_progress(const http1_server *self, span input)
{
    return (input.size > 0 && wants_input(self)) ||
           (self->state == CLIENT_READING_BODY && self->parser.is_complete);
}

/* Takes from *input for as long as the state wants it. */
static void use_input(http1_server *self, span *input)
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
            deliver(self, (stream_part){.data = span_take(input, input->size)});
        else
            span_take(input, input->size);
    }
    self->is_using_input = false;
}

static void use_unread(http1_server *self)
{
    span whole = backlog_span(&self->unread), rest = whole;
    use_input(self, &rest);
    backlog_take(&self->unread, self->connection.socket.loop->memory, whole.size - rest.size);
}

static void read_socket(http1_server *self)
{
    loop *on = self->connection.socket.loop;
    size_t most = memory_piece_size(on->memory);
    bool is_bulk =
        wants_input(self) && self->state != CLIENT_IDLE && self->state != CLIENT_READING_HEAD;
    ssize_t count = socket_read(&self->connection.socket,
                                is_bulk || most < HEAD_READ_SIZE ? most : HEAD_READ_SIZE);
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

static void use_end_of_input(http1_server *self)
{
    if (self->state != CLIENT_TUNNELLING) {
        close_client(self);
        return;
    }
    self->state = CLIENT_ANSWERING;
    deliver(self, (stream_part){.is_half_close = true});
}

static void on_readable(http1_server *self)
{
    if (self->connection.socket.is_reading && backlog_is_empty(&self->unread))
        read_socket(self);
    else
        use_unread(self);
    if (self->has_no_more_input && backlog_is_empty(&self->unread) && wants_input(self))
        use_end_of_input(self);
    if (self->state != CLIENT_CLOSED)
        update_reading(self);
}

/* ---- Writing a reply ---- */

static reply_framing choose_framing(const http1_server *self, const reply *head)
{
    if (head->status == STATUS_SWITCHING_PROTOCOLS)
        return FRAMING_LENGTH; /* the bytes go out as they are */
    if (self->is_for_head || !status_allows_body(head->status))
        return FRAMING_NO_BODY;
    bool has_trailers = head->trailers.records.size > 0 && !self->is_http_1_0;
    if (head->length != UNKNOWN_LENGTH && !has_trailers)
        return FRAMING_LENGTH;
    return self->is_http_1_0 ? FRAMING_CLOSE : FRAMING_CHUNKS;
}

static void write_connection_fields(http1_server *self, const reply *head, buffer *out)
{
    if (self->framing == FRAMING_CHUNKS)
        buffer_add_text(out, "Transfer-Encoding: chunked\r\n");
    else if (head->length != UNKNOWN_LENGTH && head->status != STATUS_NO_CONTENT)
        http1_write_length((uint64_t)head->length, out);
    self->keeps_alive &= self->parser.is_complete && !self->client.must_leave &&
                         self->framing != FRAMING_CLOSE &&
                         self->connection.server->stage == SERVING;
    if (!self->keeps_alive)
        buffer_add_text(out, "Connection: close\r\n");
    else if (self->is_http_1_0)
        buffer_add_text(out, "Connection: Keep-Alive\r\n");
}

static void write_head(http1_server *self, const reply *head, buffer *out)
{
    self->framing = choose_framing(self, head);
    http1_write_reply_head(head, out);
    if (head->status == STATUS_SWITCHING_PROTOCOLS) {
        self->keeps_alive = false;
        await_answer(self, CLIENT_TUNNELLING);
        resume_input(self);
    } else if (!status_is_interim(head->status)) {
        write_connection_fields(self, head, out);
    }
    buffer_add_text(out, "\r\n");
    /* This client takes the end of the connection for the end of the body. If the proxy dies in the
     * middle, a reset shows it that the body is incomplete. */
    if (self->framing == FRAMING_CLOSE)
        socket_reset_on_close(&self->connection.socket, true);
}

static void ask_for_body(http1_server *self)
{
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    assert(self->state == CLIENT_HOLDING_BODY && self->client.stream.owner);
    if (self->expects_continue && !self->parser.is_complete) {
        socket_write(&self->connection.socket, &(span){go_on, strlen(go_on)}, 1);
        note_output(self);
    }
    again_ns now = self->is_using_input ? self->read_at : again_now();
    self->presumed_gone_at = AGAIN_UNLIMITED;
    enter(self, CLIENT_READING_BODY, now + self->connection.server->limits->client_timeout);
    if (!self->is_using_input)
        socket_wake(&self->connection.socket);
}

/* ---- The stream's operations ---- */

static void send_part(http_stream *stream, const stream_part *part)
{
    http1_server *self = CONTAINER_OF(stream, http1_server, client.stream);
    assert(self->state >= CLIENT_HOLDING_BODY && self->state <= CLIENT_TUNNELLING);
    if (part->head && status_is_interim(part->head->status) && self->is_http_1_0)
        return;
    buffer *before = loop_head_buffer(self->connection.socket.loop);
    if (part->head)
        write_head(self, part->head, before);
    if (part->head && part->is_last && self->connection.server->stage == SERVING)
        socket_batch(&self->connection.socket, before->size + part->data.size);
    http1_send(&self->connection.socket, before,
               self->framing == FRAMING_NO_BODY ? &(stream_part){0} : part,
               self->framing == FRAMING_CHUNKS);
    note_output(self);
    self->is_half_closing |= part->is_half_close;
    if (part->is_half_close && !socket_is_full(&self->connection.socket))
        socket_end_output(&self->connection.socket);
    if (part->is_last)
        end_request(self);
}

static bool is_full(const http_stream *stream)
{
    return socket_is_full(&CONTAINER_OF(stream, http1_server, client.stream)->connection.socket);
}

static void pause_input(http_stream *stream, bool is_paused)
{
    http1_server *self = CONTAINER_OF(stream, http1_server, client.stream);
    if (self->state == CLIENT_HOLDING_BODY && !is_paused) {
        ask_for_body(self);
    } else if (is_paused != self->is_paused) {
        self->is_paused = is_paused;
        resume_input(self);
    }
}

static void reset(http_stream *stream, problem cause)
{
    (void)cause;
    http1_server *self = CONTAINER_OF(stream, http1_server, client.stream);
    if (self->is_http_1_0) /* it may not check a length */
        socket_reset_on_close(&self->connection.socket, true);
    self->is_aborted = true;
    end_request(self);
}

/* ---- Events ---- */

static void on_wrote(http1_server *self)
{
    self->write_by = AGAIN_UNLIMITED;
    note_output(self);
    if (socket_is_full(&self->connection.socket))
        return;
    if (self->is_half_closing)
        socket_end_output(&self->connection.socket);
    if (self->state == CLIENT_FLUSHING)
        after_flush(self);
    else if (self->client.stream.owner)
        self->client.stream.events->writable(self->client.stream.owner);
}

static void on_timeout(http1_server *self)
{
    again_ns now = again_now();
    bool is_reading = self->state == CLIENT_READING_HEAD || self->state == CLIENT_READING_BODY;
    if (now >= self->read_by && is_reading) {
        refuse(self, CLIENT_TOO_SLOW);
    } else if (now >= self->read_by && self->state == CLIENT_IDLE && !self->connection.holds_slot &&
               !self->connection.socket.tls) {
        self->read_at = now;
        begin_request(self);
        refuse(self, TOO_MANY_CONNECTIONS);
    } else if (now >= self->read_by || now >= self->write_by) {
        close_client(self);
    } else if (now >= self->presumed_gone_at) {
        self->presumed_gone_at = AGAIN_UNLIMITED;
        self->client.stream.events->interrupted(self->client.stream.owner, CLIENT_LEFT);
    }
    update_deadline(self);
}

static void on_socket(net_socket *from, int events)
{
    http1_server *self = (http1_server *)from;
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

static void apply_stage(client_connection *connection)
{
    http1_server *self = (http1_server *)connection;
    server_stage stage = connection->server->stage;
    if (stage == DRAINING && self->state == CLIENT_IDLE)
        enter(self, CLIENT_IDLE, earlier(self->read_by, again_now() + CLOSING_GRACE));
    else if (stage == STOPPING && self->state == CLIENT_READING_HEAD)
        refuse(self, SHUTTING_DOWN);
    else if (stage == STOPPING && !self->client.stream.owner && self->state != CLIENT_LINGERING)
        close_client(self);
}

void server_accept(server *home, int socket, const address *peer, SSL_CTX *tls)
{
    static const stream_operations operations = {send_part, is_full, pause_input, reset};
    http1_server *self = calloc(1, sizeof *self);
    if (!self)
        close(socket);
    if (!self || !client_connection_open(&self->connection, home, socket, tls, on_socket)) {
        free(self);
        return;
    }
    self->connection.apply_stage = apply_stage;
    self->connection.on_closed = free_client;
    self->client = (client){.stream.operations = &operations,
                            .host = address_host(peer),
                            .socket = socket,
                            .is_tls = tls != NULL};
    self->write_by = self->presumed_gone_at = AGAIN_UNLIMITED;
    /* A refusal waits for the request, because some clients take a reply that comes earlier for a
     * broken connection. */
    if (self->connection.holds_slot)
        await_request(self, home->limits->client_timeout);
    else
        await_request(self, server_is_crowded(home) ? 0 : LINGER_TIME);
}
