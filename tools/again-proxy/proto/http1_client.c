/* The reply is read while the request is still being written, because a server may answer early and
 * close. For that reason a failed write does not end the stream: the read that follows does. */
#include "proto/http1_client.h"

#include "http/message.h"
#include "proto/http1_parser.h"
#include "proto/http1_writer.h"

#include <errno.h>
#include <stdlib.h>

typedef enum reply_stage { AWAITING_HEAD, IN_BODY, IN_TUNNEL, TUNNEL_HALF_CLOSED } reply_stage;

struct http1_client {
    http_stream stream;
    net_socket *socket;
    size_t head_limit;
    const request *asked;
    reply_stage stage;
    bool is_chunked, has_sent_all, has_received;
    reply reply; /* its head until that is passed on, and then its trailers */
    parser parser;
};

static void end_stream(http1_client *self)
{
    self->stream.owner = NULL;
    parser_clear(&self->parser);
    reply_clear(&self->reply);
}

static void fail(http1_client *self, stream_failure why)
{
    void *owner = self->stream.owner;
    end_stream(self);
    self->stream.events->closed(owner, &why);
}

static void fail_with(http1_client *self, again_http_failure kind, const char *what)
{
    fail(self, (stream_failure){.kind = kind, .what = what});
}

/* ---- Reading the reply ---- */

static void await_head(http1_client *self)
{
    parser_begin_reply(&self->parser, &self->reply, self->head_limit,
                       request_is(self->asked, "HEAD"));
}

static void fail_to_parse(http1_client *self)
{
    problem found = self->parser.problem;
    if (found == OUT_OF_MEMORY)
        fail_with(self, AGAIN_HTTP_LOCAL_ERROR, "the proxy is out of memory");
    else if (self->stage != AWAITING_HEAD)
        fail_with(self, AGAIN_HTTP_CONNECTION_FAILED, "the reply's chunks are malformed");
    else if (found == HEAD_TOO_LARGE)
        fail(self, (stream_failure){.kind = AGAIN_HTTP_LOCAL_ERROR,
                                    .is_head_too_large = true,
                                    .what = "the reply's head is too large"});
    else
        fail_with(self, AGAIN_HTTP_BAD_PEER,
                  found == BAD_FRAMING ? "the reply's length is ambiguous"
                                       : "the reply is not valid HTTP");
}

/* The owner may give the connection to another request from within the last event, so that part
 * points to nothing in it. */
static void deliver_last(http1_client *self, stream_part part)
{
    void *owner = self->stream.owner;
    reply whole = self->reply;
    fields trailers = whole.trailers;
    whole.trailers = (fields){0};
    self->reply = (reply){0};
    self->stream.owner = NULL;
    parser_clear(&self->parser);
    part.head = part.head ? &whole : NULL;
    part.trailers = &trailers;
    part.is_last = true;
    self->stream.events->received(owner, &part);
    reply_clear(&whole);
    fields_clear(&trailers);
}

/* False if the owner has reset the stream. */
static bool deliver(http1_client *self, stream_part part)
{
    self->stream.events->received(self->stream.owner, &part);
    return self->stream.owner != NULL;
}

static bool was_switch_offered(const http1_client *self)
{
    const char *chosen = fields_get(&self->reply.fields, FIELD_UPGRADE);
    return self->asked->is_upgrade && self->has_sent_all && chosen &&
           fields_have_word(&self->asked->fields, FIELD_UPGRADE, chosen);
}

/* True once the final head is there. */
static bool read_head(http1_client *self, span *input)
{
    parse_result result;
    while ((result = parser_read_head(&self->parser, input)) == PARSE_DONE &&
           status_is_interim(self->reply.status)) {
        if (!deliver(self, (stream_part){.head = &self->reply}))
            return false;
        reply_clear(&self->reply);
        await_head(self);
    }
    if (result == PARSE_FAILED)
        fail_to_parse(self);
    if (result != PARSE_DONE)
        return false;
    self->stage = self->reply.status == STATUS_SWITCHING_PROTOCOLS ? IN_TUNNEL : IN_BODY;
    if (self->stage == IN_BODY || was_switch_offered(self))
        return true;
    fail_with(self, AGAIN_HTTP_BAD_PEER, "it switched to a protocol that was not asked for");
    return false;
}

static void use_input(http1_client *self, span input)
{
    stream_part part = {.head = self->stage == AWAITING_HEAD ? &self->reply : NULL};
    self->has_received = true;
    if (part.head && !read_head(self, &input))
        return;
    if (self->stage == IN_TUNNEL) {
        part.data = input;
        deliver(self, part);
        return;
    }
    parse_result result = parser_read_body(&self->parser, &input, &part.data);
    if (result == PARSE_DONE) {
        self->stream.is_reusable =
            input.size == 0 && self->parser.keeps_alive && self->has_sent_all;
        deliver_last(self, part);
    } else if (result == PARSE_MORE) {
        deliver(self, part);
    } else if (!part.head || deliver(self, (stream_part){.head = part.head})) {
        fail_to_parse(self);
    }
}

static void on_input_end(http1_client *self, int error)
{
    bool ends_body = !error && self->stage == IN_BODY && parser_ends_at_close(&self->parser);
    if (self->socket->error == -ENOMEM) {
        fail_with(self, AGAIN_HTTP_LOCAL_ERROR, "the proxy is out of memory");
    } else if (!error && self->stage == IN_TUNNEL) {
        self->stage = TUNNEL_HALF_CLOSED;
        socket_set_reading(self->socket, false);
        deliver(self, (stream_part){.is_half_close = true});
    } else if (ends_body && !socket_lacks_close_notify(self->socket)) {
        deliver_last(self, (stream_part){0});
    } else {
        const char *detail = ends_body ? "it has no length, and TLS ended without close_notify"
                             : error   ? uv_strerror(error)
                                       : NULL;
        fail(self, (stream_failure){.kind = AGAIN_HTTP_CONNECTION_FAILED,
                                    .is_silent = !self->has_received,
                                    .what = self->stage == AWAITING_HEAD
                                                ? "the connection closed without a reply"
                                                : "the reply was cut short",
                                    .detail = detail});
    }
}

static void on_readable(http1_client *self)
{
    net_socket *in = self->socket;
    ssize_t count = socket_read(in, memory_piece_size(in->loop->memory));
    if (count == -EAGAIN && in->error) /* the write failed on this side, so no reply will come */
        count = in->error;
    if (count > 0 && self->stream.has_sent)
        use_input(self, (span){in->loop->input, (size_t)count});
    else if (count != -EAGAIN)
        on_input_end(self, count > 0 ? -EPROTO : (int)count);
}

void http1_client_handle(http1_client *self, int events)
{
    self->stream.has_sent = self->socket->has_written;
    if ((events & SOCKET_WROTE) && self->socket->output == OUTPUT_OPEN)
        self->stream.events->writable(self->stream.owner);
    if (!self->stream.owner)
        return;
    if ((events & SOCKET_BROKEN) && self->stage == TUNNEL_HALF_CLOSED)
        on_input_end(self, -EPIPE);
    else if ((events & (SOCKET_READABLE | SOCKET_BROKEN)) && self->socket->is_reading)
        on_readable(self);
}

/* ---- The stream's operations ---- */

static void send_part(http_stream *stream, const stream_part *part)
{
    http1_client *self = (http1_client *)stream;
    buffer *before = loop_head_buffer(self->socket->loop);
    if (part->request) {
        const outgoing_head *head = part->request;
        self->asked = head->from->request;
        self->is_chunked = http1_needs_chunks(self->asked);
        http1_write_request_head(head, before);
        await_head(self);
        /* A write goes at once, while the check that its connection is open still holds. */
        if (part->is_last && again_http_is_safe(self->asked->method))
            socket_batch(self->socket, before->size + part->data.size);
    }
    self->has_sent_all |= part->is_last;
    if (part->is_half_close)
        socket_end_output(self->socket);
    else
        http1_send(self->socket, before, part, self->is_chunked && self->stage < IN_TUNNEL);
    stream->has_sent = self->socket->has_written;
}

static bool is_full(const http_stream *stream)
{
    return socket_is_full(((const http1_client *)stream)->socket);
}

static void pause_input(http_stream *stream, bool is_paused)
{
    http1_client *self = (http1_client *)stream;
    if (self->stage == TUNNEL_HALF_CLOSED)
        return;
    if (!is_paused && !self->socket->is_reading && self->socket->error)
        socket_wake(self->socket);
    socket_set_reading(self->socket, !is_paused);
}

/* HTTP/1 can end a stream only with its connection, which the owner closes as it is not reusable.
 */
static void reset(http_stream *stream, problem cause)
{
    (void)cause;
    end_stream((http1_client *)stream);
}

http1_client *http1_client_new(net_socket *socket)
{
    http1_client *self = calloc(1, sizeof *self);
    if (self)
        self->socket = socket;
    return self;
}

void http1_client_free(http1_client *self)
{
    free(self);
}

http_stream *http1_client_open(http1_client *self, size_t head_limit)
{
    static const stream_operations operations = {send_part, is_full, pause_input, reset};
    self->stream = (http_stream){.operations = &operations};
    self->head_limit = head_limit;
    self->stage = AWAITING_HEAD;
    self->has_sent_all = self->has_received = self->socket->has_written = false;
    return &self->stream;
}
