/* A connection closes in two steps, so that no request is lost (RFC 9113, section 6.8). The first
 * GOAWAY only asks the client to open no more streams, and a PING follows it. When that has been
 * answered, all streams that were on their way have come, and the second GOAWAY names the last.
 *
 * One timer serves the connection and all its streams. While there are streams it checks them a few
 * times in each of their time limits, which spares every request a timer of its own. */
#include "proto/http2_server.h"

#include "proto/http2_session.h"

#include <errno.h>
#include <stdlib.h>

/* nghttp2 takes 1,000 quick resets for an attack, and ends the connection with an error. An honest
 * client that cancels much is moved to a new connection before that. */
enum { MOST_RESETS = 500 };
enum { MOST_STREAMS = 1000, CHECKS_IN_LIMIT = 4, MOST_DISCARDED = 16 << 20 };
#define LONGEST_PING AGAIN_SECONDS(1)

typedef enum http2_server_state {
    SERVER_OPEN,
    SERVER_WARNING, /* the first GOAWAY is out */
    SERVER_CLOSING, /* the second is out, and its streams go on to their ends */
    SERVER_FLUSHING,
    SERVER_LINGERING
} http2_server_state;

typedef struct http2_server {
    http2_session session;
    client_connection *connection;
    client model;
    http2_server_state state;
    again_ns state_ends;
    again_ns idle_since;
    unsigned requests; /* that have been passed on, and whose streams are not freed yet */
    unsigned slots;    /* beside the connection's own */
} http2_server;

typedef struct request_stream {
    http2_stream frames;
    client client;
    request head; /* until it is passed on */
    problem head_problem;
    bool is_passed_on, is_for_head, is_grpc, expects_continue, has_login;
    bool is_reading, owes_part, is_interrupted, has_no_reply_body;
    again_ns read_by;
} request_stream;

static http2_server *server_of(const request_stream *stream)
{
    return (http2_server *)stream->frames.session;
}

static request_stream *stream_of(const http_stream *stream)
{
    return CONTAINER_OF(stream, request_stream, client.stream);
}

/* ---- The stream's operations ---- */

static void send_part(http_stream *stream, const stream_part *part)
{
    request_stream *self = stream_of(stream);
    const http2_session *session = self->frames.session;
    /* Flow control does not hold back heads, and an upstream may send hints without end. */
    if (part->head && part->head->status != STATUS_CONTINUE &&
        status_is_interim(part->head->status) &&
        (socket_is_full(session->socket) || http2_session_is_backed_up(session)))
        return;
    stream_part sent = *part;
    http2_list head = {.text = loop_head_buffer(session->socket->loop)};
    if (part->head) {
        http2_write_reply(&head, part->head, part->head->trailers.records.size > 0);
        self->has_no_reply_body = self->is_for_head || !status_allows_body(part->head->status);
    }
    if (self->has_no_reply_body)
        sent = (stream_part){.head = part->head, .is_last = part->is_last};
    http2_stream_send(&self->frames, part->head ? &head : NULL, &sent);
    if (part->is_last)
        http2_stream_release(&self->frames);
}

static bool is_full(const http_stream *stream)
{
    return http2_stream_is_full(&stream_of(stream)->frames);
}

/* The first part comes even if it is empty, since a gRPC server may be the first to speak. */
static void pause_input(http_stream *stream, bool is_paused)
{
    request_stream *self = stream_of(stream);
    bool is_first = !is_paused && !self->is_reading;
    if (is_first && self->expects_continue && !self->frames.has_ended)
        send_part(stream, &(stream_part){.head = &(reply){.status = STATUS_CONTINUE}});
    self->is_reading |= is_first;
    self->owes_part |= is_first;
    if (self->frames.is_paused && !is_paused && !self->frames.has_ended)
        self->read_by = again_now() + server_of(self)->connection->server->limits->client_timeout;
    http2_stream_pause(&self->frames, is_paused);
}

static void reset(http_stream *stream, problem cause)
{
    (void)cause;
    http2_stream_abort(&stream_of(stream)->frames);
}

/* ---- A request's way in ---- */

static http2_stream *begin_stream(http2_session *session)
{
    static const stream_operations operations = {send_part, is_full, pause_input, reset};
    const http2_server *home = (http2_server *)session;
    request_stream *self = block_new(sizeof *self);
    if (!self)
        return NULL;
    again_ns timeout = home->connection->server->limits->client_timeout;
    *self = (request_stream){
        .frames.is_paused = true, .client = home->model, .read_by = session->read_at + timeout};
    self->client.stream = (http_stream){.operations = &operations};
    self->client.began = session->read_at;
    return &self->frames;
}

static void read_head(http2_stream *frames, http2_block *block)
{
    request_stream *self = (request_stream *)frames;
    frames->has_head = true;
    self->has_login = block->has_login;
    self->head_problem = http2_read_request(block, frames->has_ended, &self->head);
    request_settle_grpc(&self->head);
    self->is_grpc = self->head.is_grpc;
    self->is_for_head = request_is(&self->head, "HEAD");
    self->expects_continue = fields_have_word(&self->head.fields, FIELD_EXPECT, "100-continue");
}

/* In HTTP/1.1 the next hop might take the body of a HEAD for another request. */
static problem check_head(request_stream *self)
{
    http2_server *home = server_of(self);
    bool has_slot = home->requests++ < home->slots + home->connection->holds_slot;
    if (!has_slot && (has_slot = server_take_slot(home->connection->server)))
        home->slots++;
    if (self->head_problem || !has_slot)
        return self->head_problem ? self->head_problem : TOO_MANY_CONNECTIONS;
    if (!self->is_for_head)
        return NO_PROBLEM;
    self->head.has_body = false;
    return self->frames.has_ended && backlog_is_empty(&self->frames.inbox) ? NO_PROBLEM
                                                                           : BAD_FRAMING;
}

/* A login that holds for a whole connection needs HTTP/1.1, and this error asks for that. */
static void pass_on(request_stream *self)
{
    const server *home = server_of(self)->connection->server;
    if (self->has_login) {
        http2_stream_reset(&self->frames, NGHTTP2_HTTP_1_1_REQUIRED);
        return;
    }
    self->is_passed_on = true;
    home->on_request(home->arg, &self->client, &self->head, check_head(self));
}

static void interrupt(request_stream *self, problem kind)
{
    self->is_interrupted = true;
    self->client.stream.events->interrupted(self->client.stream.owner, kind);
}

static void deliver(request_stream *self)
{
    self->owes_part = false;
    if (!self->frames.has_ended)
        self->read_by = server_extend_upload(server_of(self)->connection->server, self->read_by,
                                             self->frames.inbox.bytes.size, again_now());
    http2_stream_deliver(&self->frames, &self->client.stream, NULL);
}

static void attend(http2_stream *frames)
{
    request_stream *self = (request_stream *)frames;
    const http_stream *stream = &self->client.stream;
    if (frames->is_closed) {
        self->client.has_hung_up = true;
        http2_stream_release(frames);
        if (self->is_passed_on)
            stream->events->closed(stream->owner, NULL);
        return;
    }
    if (!self->is_passed_on && frames->has_head)
        pass_on(self);
    if (!self->is_passed_on || frames->is_released)
        return;
    if (frames->problem && !self->is_interrupted)
        interrupt(self, frames->problem);
    else if (!frames->is_paused && !self->is_interrupted &&
             (self->owes_part || http2_stream_has_input(frames)))
        deliver(self);
    if (!frames->is_released && http2_stream_take_room(frames))
        stream->events->writable(stream->owner);
}

/* The rest of the request is not needed, and a reset says so (RFC 9113, section 8.1). But some
 * clients, such as curl 7, then drop the reply. So the stream lingers first, as a connection does.
 */
static void note_early_reply(http2_stream *frames)
{
    request_stream *self = (request_stream *)frames;
    timer *check = &frames->session->socket->deadline;
    self->read_by = again_now() + LINGER_TIME;
    timer_set(check, earlier(check->due, self->read_by));
    if (self->is_grpc || nghttp2_session_set_local_window_size(frames->session->frames, 0,
                                                               frames->id, MOST_DISCARDED) != 0)
        http2_stream_reset(frames, NGHTTP2_NO_ERROR);
}

static void free_stream(http2_stream *frames)
{
    request_stream *self = (request_stream *)frames;
    http2_server *home = server_of(self);
    home->requests -= self->is_passed_on;
    if (home->slots > 0 && home->slots + home->connection->holds_slot > home->requests) {
        home->slots--;
        server_release_slot(home->connection->server);
    }
    if (frames->session->stream_count == 0)
        home->idle_since = again_now();
    request_clear(&self->head);
    block_free(self, sizeof *self);
}

/* ---- Closing ---- */

static void enter(http2_server *self, http2_server_state state, again_ns longest)
{
    self->state = state;
    self->state_ends = time_after(again_now(), longest);
}

static void warn_of_close(http2_server *self)
{
    nghttp2_session *frames = self->session.frames;
    self->session.has_pong = false;
    enter(self, SERVER_WARNING, self->session.stream_count > 0 ? LONGEST_PING : CLOSING_GRACE);
    if (nghttp2_submit_shutdown_notice(frames) != 0)
        http2_session_end(&self->session, NGHTTP2_INTERNAL_ERROR);
    http2_session_wake(&self->session);
}

static void name_last_stream(http2_server *self)
{
    nghttp2_session *frames = self->session.frames;
    int32_t last = nghttp2_session_get_last_proc_stream_id(frames);
    enter(self, SERVER_CLOSING, AGAIN_UNLIMITED);
    if (nghttp2_submit_goaway(frames, 0, last, NGHTTP2_NO_ERROR, NULL, 0) != 0)
        http2_session_end(&self->session, NGHTTP2_INTERNAL_ERROR);
    http2_session_wake(&self->session);
}

static void close_connection(http2_server *self)
{
    http2_session_clear(&self->session);
    client_connection_close(self->connection);
    free(self);
}

static void linger(http2_server *self)
{
    net_socket *socket = self->session.socket;
    const server *home = self->connection->server;
    if (socket->error || self->session.error || server_is_crowded(home)) {
        close_connection(self);
        return;
    }
    if (self->state < SERVER_FLUSHING)
        enter(self, SERVER_FLUSHING,
              home->stage == STOPPING ? CLOSING_GRACE : home->limits->idle_timeout);
    if (!socket_is_full(socket)) {
        socket_end_output(socket);
        client_connection_release_slot(self->connection);
        enter(self, SERVER_LINGERING, home->stage == SERVING ? LINGER_TIME : CLOSING_GRACE);
    }
    socket_set_reading(socket, self->state == SERVER_LINGERING);
    timer_set(&socket->deadline, self->state_ends);
}

/* ---- The connection's events ---- */

static again_ns idle_until(const http2_server *self)
{
    const client_limits *limits = self->connection->server->limits;
    bool is_new = nghttp2_session_get_last_proc_stream_id(self->session.frames) == 0;
    return self->idle_since + (is_new ? limits->client_timeout : limits->idle_timeout);
}

static bool awaits_any_reply(const http2_server *self)
{
    for (http2_stream *one = LIST_FIRST(&self->session.streams); one; one = LIST_NEXT(one, link))
        if (((request_stream *)one)->is_passed_on && !one->is_released)
            return true;
    return false;
}

static void on_settled(http2_session *session)
{
    http2_server *self = (http2_server *)session;
    const server *home = self->connection->server;
    if (!session->frames) {
        linger(self);
        return;
    }
    bool is_wanted = home->stage == SERVING && self->connection->holds_slot;
    bool is_in_the_way = !self->connection->holds_slot && server_is_crowded(home);
    if ((home->stage == STOPPING || (is_in_the_way && self->slots == 0)) && !awaits_any_reply(self))
        http2_session_end(session, NGHTTP2_NO_ERROR);
    else if (self->state == SERVER_OPEN && (!is_wanted || session->resets >= MOST_RESETS))
        warn_of_close(self);
    else if (self->state == SERVER_WARNING && session->has_pong)
        name_last_stream(self);
    again_ns shortest = earlier(home->limits->client_timeout, home->limits->idle_timeout);
    again_ns due = earlier(self->state_ends, session->socket->deadline.due);
    if (session->stream_count > 0 || socket_is_stalled(session->socket))
        due = earlier(due, again_now() + shortest / CHECKS_IN_LIMIT);
    else if (session->frames && self->state == SERVER_OPEN)
        due = earlier(due, idle_until(self));
    timer_set(&session->socket->deadline, due);
}

/* No other frame can come in the middle of a head, so a slow one ends the connection. */
static void check_streams(http2_server *self, again_ns now)
{
    for (http2_stream *one = LIST_FIRST(&self->session.streams); one; one = LIST_NEXT(one, link)) {
        request_stream *asked = (request_stream *)one;
        if (now < asked->read_by || one->is_closed || one->has_ended ||
            (one->is_released && !one->has_sent_end))
            continue;
        if (one->has_sent_end)
            http2_stream_reset(one, NGHTTP2_NO_ERROR);
        else if (!one->has_head)
            http2_session_end(&self->session, NGHTTP2_ENHANCE_YOUR_CALM);
        else if (!one->is_paused && !asked->is_interrupted && !asked->client.may_be_silent)
            interrupt(asked, CLIENT_TOO_SLOW);
    }
}

static void on_timeout(http2_server *self)
{
    http2_session *session = &self->session;
    again_ns now = again_now();
    check_streams(self, now);
    http2_session_end_stalled(session, self->connection->server->limits->idle_timeout, now);
    if (session->frames && self->state == SERVER_WARNING && now >= self->state_ends)
        name_last_stream(self);
    else if (session->frames && self->state == SERVER_OPEN && session->stream_count == 0 &&
             now >= idle_until(self))
        warn_of_close(self);
}

static void on_closing_socket(http2_server *self, int events)
{
    net_socket *socket = self->session.socket;
    ssize_t count = events & SOCKET_READABLE ? socket_read(socket, LARGEST_PIECE) : -EAGAIN;
    if ((events & (SOCKET_BROKEN | SOCKET_TIMED_OUT)) || (count <= 0 && count != -EAGAIN))
        close_connection(self);
    else if (self->state == SERVER_FLUSHING)
        linger(self);
}

static void on_socket(net_socket *from, int events)
{
    http2_server *self = ((client_connection *)from)->successor;
    if (self->state >= SERVER_FLUSHING) {
        on_closing_socket(self, events);
        return;
    }
    if (events & SOCKET_TIMED_OUT)
        on_timeout(self);
    http2_session_handle(&self->session, events);
}

static void apply_stage(client_connection *connection)
{
    http2_server *self = connection->successor;
    if (self->state < SERVER_FLUSHING)
        http2_session_wake(&self->session);
    else if (self->state == SERVER_LINGERING || connection->server->stage == STOPPING)
        timer_set(&connection->socket.deadline,
                  earlier(self->state_ends, again_now() + CLOSING_GRACE));
}

bool http2_server_take_over(client_connection *connection, const client *model, span rest)
{
    static const http2_role role = {.begin_stream = begin_stream,
                                    .read_head = read_head,
                                    .note_early_reply = note_early_reply,
                                    .attend = attend,
                                    .free_stream = free_stream,
                                    .settled = on_settled};
    http2_server *self = malloc(sizeof *self);
    if (self)
        *self = (http2_server){.connection = connection,
                               .model = *model,
                               .state_ends = AGAIN_UNLIMITED,
                               .idle_since = again_now()};
    if (!self || !http2_session_open(&self->session, &connection->socket, &role,
                                     connection->server->limits->max_headers, MOST_STREAMS)) {
        free(self);
        return false;
    }
    connection->successor = self;
    connection->apply_stage = apply_stage;
    connection->socket.handler = on_socket;
    socket_watch(&connection->socket);
    http2_session_receive(&self->session, span_of(HTTP2_FIRST_LINE "\r\n"));
    http2_session_receive(&self->session, rest);
    return true;
}
