/* A connection's bytes, over TCP or a Unix socket, and with or without TLS. */
#ifndef PROXY_STREAM_H
#define PROXY_STREAM_H

#include "runtime/backlog.h"
#include "runtime/loop.h"

#include <openssl/ssl.h>

enum {
    STREAM_CONNECTED = 1 << 0, /* connecting has ended; `error` says if it failed */
    STREAM_READABLE = 1 << 1,
    STREAM_WROTE = 1 << 2,   /* some of what was waiting has gone out */
    STREAM_HUNG_UP = 1 << 3, /* the peer sends no more, though bytes may remain to be read */
    STREAM_BROKEN = 1 << 4,  /* nothing more can be written */
    STREAM_TIMED_OUT = 1 << 5
};

typedef enum output_state {
    OUTPUT_OPEN,
    OUTPUT_ENDING, /* TLS's close_notify waits for room, and STREAM_WROTE follows it */
    OUTPUT_ENDED
} output_state;

typedef struct stream stream;
typedef void stream_handler(stream *self, int events);

/* Embed it. Its owner may read these fields, and may change `handler`. */
struct stream {
    uv_poll_t poll;
    timer deadline;
    task report;
    loop *loop;
    stream_handler *handler;
    void (*on_closed)(stream *self);
    int socket;
    SSL *tls;
    backlog unsent;
    int error;        /* of connecting or writing, as a negative errno */
    bool has_written; /* the owner may reset it */
    int tls_alert;    /* the fatal alert that the peer sent, as an SSL_AD_ number, or 0 */
    output_state output;
    int watched, to_report;
    bool is_connecting, is_shaking_hands, tls_needs_to_write;
    bool is_reading, has_hung_up, is_closed;
};

/* Takes over the socket and `tls`, which may be NULL, even if it fails. It begins by reading. */
int stream_open(stream *self, loop *on, int socket, SSL *tls, stream_handler *handler);
/* For a socket on which connect has just been called. The next event is STREAM_CONNECTED. */
void stream_await_connection(stream *self);

/* Reads into the loop's `input`. Returns the count, 0 at the end, -EAGAIN or another error. */
ssize_t stream_read(stream *self, size_t most);
void stream_set_reading(stream *self, bool is_on);
/* Makes the loop report STREAM_READABLE, so that the owner can use input that it had kept. */
void stream_wake(stream *self);
/* Whether nothing has arrived, not even the end. It asks the system. */
bool stream_has_no_input(const stream *self);
/* After a read has met the end: whether TLS ended without the peer's word that it had sent all. */
bool stream_lacks_close_notify(const stream *self);

/* Writes what it can, and keeps the rest. A failure is reported as STREAM_BROKEN. */
void stream_write(stream *self, const span *parts, size_t count);
/* Acts as if a write had failed with that negative errno. */
void stream_fail(stream *self, int error);
/* Tells the peer that no more is coming. Nothing may be unsent. */
void stream_end_output(stream *self);
/* Just before a close that cuts nothing short: sends TLS's close_notify, if there is room. */
void stream_notify_close(stream *self);
/* With it, the peer sees a reset when the socket closes, even if the process is killed. */
void stream_reset_on_close(stream *self, bool is_on);

/* No event follows. `on_closed` runs from the loop, and may free the stream. */
void stream_close(stream *self, void (*on_closed)(stream *self));

/* Whether the writer should wait for STREAM_WROTE. */
static inline bool stream_is_full(const stream *self)
{
    return !backlog_is_empty(&self->unsent) || self->error;
}

#endif
