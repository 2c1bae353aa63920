/* One request and its reply, at either end of the proxy and in any version of HTTP.
 *
 * A message passes as parts. A part may have a head, data and the end all at once, so that a small
 * message takes one write. The terms are those of HTTP/2: HEADERS is a part with a head, DATA one
 * with data, END_STREAM is `is_last`, and RST_STREAM is `reset` or `closed`. A paused stream does
 * not consume its data.
 *
 * No event comes from inside an operation. None comes after `reset` or `closed`, or once the last
 * part of the reply has passed, and the stream must not be used after any of those. */
#ifndef PROXY_STREAM_H
#define PROXY_STREAM_H

#include "http/forward.h"
#include "net/affinity.h"

#include <again/http.h>
#include <poll.h>

/* A request's head, and where it goes. */
typedef struct outgoing_head {
    const forwarded_request *from;
    const origin *to;
    const address *at;
    uint64_t span_id; /* the attempt's, or 0 */
} outgoing_head;

/* Whoever receives a part may take over its head and its trailers. */
typedef struct stream_part {
    const outgoing_head *request; /* in the first part that is sent to an upstream */
    reply *head;                  /* an interim head has a part to itself */
    span data;                    /* of the body, or after a 101 of the tunnel */
    bool is_last;
    bool is_half_close; /* this direction of a tunnel ends, and the other goes on */
    fields *trailers;   /* in the last part; may be NULL */
} stream_part;

/* Why an upstream's stream has ended early. `has_sent` tells whether it may have been processed. */
typedef struct stream_failure {
    again_http_failure kind;
    bool is_head_too_large;
    bool is_silent;            /* the connection ended before any byte of a reply */
    bool is_refused;           /* the server has said that it did not process the request */
    const char *what, *detail; /* for people; `detail` may be NULL */
} stream_failure;

typedef struct stream_events {
    void (*received)(void *owner, const stream_part *part);
    /* Some output has gone, so stream_is_full may have changed. */
    void (*writable)(void *owner);
    /* Only from a client, which can still be answered. With CLIENT_LEFT it has probably gone. With
     * any other problem the rest of its request cannot be read. */
    void (*interrupted)(void *owner, problem kind);
    /* `why` is NULL unless it comes from an upstream's connection. */
    void (*closed)(void *owner, const stream_failure *why);
} stream_events;

typedef struct http_stream http_stream;

typedef struct stream_operations {
    void (*send)(http_stream *self, const stream_part *part);
    bool (*is_full)(const http_stream *self);
    void (*pause)(http_stream *self, bool is_paused);
    void (*reset)(http_stream *self, problem cause);
} stream_operations;

struct http_stream {
    const stream_operations *operations;
    const stream_events *events;
    void *owner;
    /* These are about a stream to an upstream. */
    bool has_sent;    /* some of the request has left the proxy */
    bool is_reusable; /* at the reply's end: its connection can take another request */
};

/* A client's stream, with what is known of the client. It begins paused. */
typedef struct client {
    http_stream stream;
    address_text host;
    int socket;
    bool is_tls;
    bool has_hung_up;   /* this may be known before `interrupted` */
    bool may_be_silent; /* the owner sets it for a request whose body has pauses of any length */
    bool must_leave; /* the owner sets it, and HTTP/1 then closes its connection after the reply */
    again_ns began;  /* when the request's first byte arrived */
    affinity *affinity; /* NULL unless it needs an upstream connection of its own */
} client;

static inline void stream_attach(http_stream *self, const stream_events *events, void *owner)
{
    self->events = events;
    self->owner = owner;
}

/* It takes the whole part, even if it is full. */
static inline void stream_send(http_stream *self, const stream_part *part)
{
    self->operations->send(self, part);
}

/* Whether the sender should wait for `writable`. */
static inline bool stream_is_full(const http_stream *self)
{
    return self->operations->is_full(self);
}

/* Stops or resumes `received`. */
static inline void stream_pause(http_stream *self, bool is_paused)
{
    self->operations->pause(self, is_paused);
}

/* Ends it so that an unfinished message cannot pass for a whole one. */
static inline void stream_reset(http_stream *self, problem cause)
{
    self->operations->reset(self, cause);
}

/* For a small reply that is whole and in memory. It clears the reply. */
static inline void stream_send_whole(http_stream *self, reply *answer)
{
    stream_send(
        self,
        &(stream_part){.head = answer, .data = buffer_span(&answer->body.memory), .is_last = true});
    reply_clear(answer);
}

/* For a request that has waited and is about to be sent. It asks the system, since a new
 * connection is not watched at first. A client that is NULL has closed. */
static inline bool client_has_left(const client *self)
{
    return !self || self->has_hung_up ||
           poll(&(struct pollfd){.fd = self->socket, .events = POLLRDHUP}, 1, 0) > 0;
}

/* Whether `host`, which may be NULL, is just the address and port that the client connected to. */
static inline bool client_came_to(const client *self, const char *host)
{
    address own = {.size = sizeof own.local};
    return host && getsockname(self->socket, &own.any, &own.size) == 0 &&
           address_is_named_by(&own, host);
}

#endif
