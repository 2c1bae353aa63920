/* A stream that has closed keeps what had come until its owner has taken it, so a reply that is
 * whole survives its connection.
 *
 * A connection that dies without a word would fail request after request. So it is retired when a
 * request is given up, and nothing at all has come on it since that request began. */
#include "proto/http2_client.h"

#include "proto/http2_session.h"

#include <errno.h>
#include <stdlib.h>

enum { USUAL_STREAMS = 100, MOST_STREAMS = 1000, LAST_STREAM_ID = 1 << 30 };
/* Hedges and timeouts reset streams, and a server takes many resets for an attack. So a connection
 * takes no more streams after this many. */
enum { MOST_RESETS = 500 };
#define SUSPECT_SILENCE AGAIN_MS(500)

struct http2_client {
    http2_session session;
    http2_habits *habits;
    void (*on_ended)(net_socket *socket);
    again_ns longest_idle;
    bool is_retired, is_idle;
};

typedef struct reply_stream {
    http2_stream frames;
    http_stream stream;
    reply interim, head; /* until they are passed on */
    bool owes_writable;
    again_ns began;
} reply_stream;

static reply_stream *stream_of(const http_stream *stream)
{
    return CONTAINER_OF(stream, reply_stream, stream);
}

static http2_client *client_of(const reply_stream *stream)
{
    return (http2_client *)stream->frames.session;
}

/* ---- Reading the reply ---- */

/* Of the interim heads that come in one read, only the last is passed on. */
static void read_head(http2_stream *frames, http2_block *block)
{
    reply_stream *self = (reply_stream *)frames;
    reply head = {0};
    frames->problem = http2_read_reply(block, &head);
    frames->has_head = !frames->problem && !status_is_interim(head.status);
    if (frames->has_head)
        self->head = head;
    else if (!frames->problem)
        reply_move(&self->interim, &head);
    else
        reply_clear(&head);
}

static void note_sent(http2_stream *frames)
{
    reply_stream *self = (reply_stream *)frames;
    if (self->stream.has_sent)
        return;
    self->stream.has_sent = self->owes_writable = true;
    http2_stream_wake(frames);
}

static stream_failure failure_of_problem(problem found)
{
    if (found == BAD_REQUEST)
        return (stream_failure){.kind = AGAIN_HTTP_BAD_PEER, .what = "the reply is not valid HTTP"};
    return (stream_failure){.kind = AGAIN_HTTP_LOCAL_ERROR,
                            .is_head_too_large = found != OUT_OF_MEMORY,
                            .what = found == OUT_OF_MEMORY ? "the proxy is out of memory"
                                                           : "the reply's head is too large"};
}

static stream_failure failure_of(const reply_stream *self)
{
    const http2_stream *frames = &self->frames;
    const http2_session *session = frames->session;
    if (frames->problem || session->error == -ENOMEM)
        return failure_of_problem(frames->problem ? frames->problem : OUT_OF_MEMORY);
    stream_failure why = {.kind = AGAIN_HTTP_CONNECTION_FAILED,
                          .what = "it reset the stream",
                          .detail = nghttp2_http2_strerror(frames->error)};
    if (frames->error == NGHTTP2_REFUSED_STREAM && !frames->has_begun) {
        why.is_refused = true;
    } else if (session->has_broken_rules || frames->error == NGHTTP2_PROTOCOL_ERROR) {
        why = (stream_failure){.kind = AGAIN_HTTP_BAD_PEER,
                               .what = session->has_settings ? "the stream broke HTTP/2's rules"
                                                             : "it does not speak HTTP/2"};
    } else if (!session->frames) {
        why.is_silent = !self->stream.has_sent || !session->has_settings;
        why.what =
            frames->has_head ? "the reply was cut short" : "the connection closed without a reply";
        why.detail = session->error ? uv_strerror(session->error) : NULL;
    }
    return why;
}

static void fail(reply_stream *self)
{
    stream_failure why = failure_of(self);
    client_of(self)->habits->wants_http1 |= self->frames.error == NGHTTP2_HTTP_1_1_REQUIRED;
    http2_stream_reset(&self->frames, NGHTTP2_CANCEL);
    self->stream.events->closed(self->stream.owner, &why);
}

static void deliver(reply_stream *self)
{
    reply head = self->head;
    self->head = (reply){0};
    http2_stream_deliver(&self->frames, &self->stream, head.status ? &head : NULL);
    reply_clear(&head);
    if (self->frames.has_delivered_end)
        http2_stream_reset(&self->frames, NGHTTP2_CANCEL); /* if the request is still open */
}

static void attend(http2_stream *frames)
{
    reply_stream *self = (reply_stream *)frames;
    const http_stream *stream = &self->stream;
    bool is_writable = http2_stream_take_room(frames) || self->owes_writable;
    self->owes_writable = false;
    if (is_writable)
        stream->events->writable(stream->owner);
    if (!frames->is_released && self->interim.status)
        stream->events->received(stream->owner, &(stream_part){.head = &self->interim});
    if (self->interim.status)
        reply_clear(&self->interim);
    if (frames->is_released || (frames->is_paused && !frames->problem))
        return;
    if (self->head.status || (frames->has_head && http2_stream_has_input(frames)))
        deliver(self);
    if (!frames->is_released && (frames->is_closed || frames->problem))
        fail(self);
}

static void free_stream(http2_stream *frames)
{
    reply_stream *self = (reply_stream *)frames;
    reply_clear(&self->interim);
    reply_clear(&self->head);
    block_free(self, sizeof *self);
}

/* ---- The stream's operations ---- */

static void send_part(http_stream *stream, const stream_part *part)
{
    reply_stream *self = stream_of(stream);
    http2_session *session = self->frames.session;
    http2_list head = {.text = loop_head_buffer(session->socket->loop)};
    if (part->request) {
        http2_write_request(&head, part->request);
        /* The server may have closed an idle connection since the loop last polled. A lost write
         * may not be safe to retry, so it is worth a system call to check. */
        if (session->stream_count == 1 && !again_http_is_safe(part->request->from->request->method))
            http2_session_read_first(session);
    }
    http2_stream_send(&self->frames, part->request ? &head : NULL, part);
}

static bool is_full(const http_stream *stream)
{
    return http2_stream_is_full(&stream_of(stream)->frames);
}

static void pause_input(http_stream *stream, bool is_paused)
{
    http2_stream_pause(&stream_of(stream)->frames, is_paused);
}

static void reset(http_stream *stream, problem cause)
{
    (void)cause;
    reply_stream *self = stream_of(stream);
    if (self->frames.session->read_at < self->began && again_now() - self->began > SUSPECT_SILENCE)
        client_of(self)->is_retired = true;
    http2_stream_reset(&self->frames, NGHTTP2_CANCEL);
}

/* ---- The connection ---- */

static bool takes_streams(const http2_client *self)
{
    const http2_session *session = &self->session;
    return session->frames && !self->is_retired && !session->is_going_away && !session->error &&
           !session->socket->error && !session->socket->has_hung_up &&
           session->resets < MOST_RESETS &&
           nghttp2_session_get_next_stream_id(session->frames) < LAST_STREAM_ID;
}

static uint32_t most_streams(const http2_client *self)
{
    if (!self->session.has_settings)
        return self->habits->most_streams ? self->habits->most_streams : USUAL_STREAMS;
    uint32_t allowed = nghttp2_session_get_remote_settings(self->session.frames,
                                                           NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    return allowed < MOST_STREAMS ? allowed : MOST_STREAMS;
}

bool http2_client_has_room(const http2_client *self)
{
    return takes_streams(self) && self->session.stream_count < most_streams(self);
}

static void on_settled(http2_session *session)
{
    http2_client *self = (http2_client *)session;
    if (session->frames && session->has_settings)
        self->habits->most_streams = most_streams(self);
    if (session->stream_count > 0)
        return;
    if (!http2_client_has_room(self)) {
        http2_session_end(session, NGHTTP2_NO_ERROR);
        self->on_ended(session->socket);
    } else if (!self->is_idle) {
        self->is_idle = true;
        timer_set(&session->socket->deadline, again_now() + self->longest_idle);
    }
}

void http2_client_handle(http2_client *self, int events)
{
    self->is_retired |= (events & SOCKET_TIMED_OUT) && self->is_idle;
    http2_session_handle(&self->session, events);
}

http_stream *http2_client_open(http2_client *self, size_t head_limit)
{
    static const stream_operations operations = {send_part, is_full, pause_input, reset};
    reply_stream *made = block_new(sizeof *made);
    if (!made)
        return NULL;
    *made = (reply_stream){.stream.operations = &operations, .began = again_now()};
    self->is_idle = false;
    self->session.head_limit = head_limit;
    http2_stream_join(&made->frames, &self->session);
    return &made->stream;
}

void http2_client_retire(http2_client *self)
{
    self->is_retired = true;
    http2_session_wake(&self->session);
}

http2_client *http2_client_new(net_socket *socket, http2_habits *habits, size_t head_limit,
                               again_ns longest_idle, void (*on_ended)(net_socket *))
{
    static const http2_role role = {.read_head = read_head,
                                    .note_sent = note_sent,
                                    .attend = attend,
                                    .free_stream = free_stream,
                                    .settled = on_settled};
    http2_client *self = malloc(sizeof *self);
    if (self)
        *self =
            (http2_client){.habits = habits, .on_ended = on_ended, .longest_idle = longest_idle};
    if (self && http2_session_open(&self->session, socket, &role, head_limit, 0))
        return self;
    free(self);
    return NULL;
}

void http2_client_free(http2_client *self)
{
    http2_session_clear(&self->session);
    free(self);
}
