/* A connection's bytes, over TCP or a Unix socket, and with or without TLS. */
#ifndef PROXY_SOCKET_H
#define PROXY_SOCKET_H

#include "net/buffer.h"
#include "net/loop.h"

#include <openssl/ssl.h>

enum {
    SOCKET_CONNECTED = 1 << 0, /* connecting has ended; `error` says if it failed */
    SOCKET_READABLE = 1 << 1,
    SOCKET_WROTE = 1 << 2,   /* some of what was waiting has gone out */
    SOCKET_HUNG_UP = 1 << 3, /* the peer sends no more, though bytes may remain to be read */
    SOCKET_BROKEN = 1 << 4,  /* nothing more can be written */
    SOCKET_TIMED_OUT = 1 << 5
};

typedef enum output_state {
    OUTPUT_OPEN,
    OUTPUT_ENDING, /* TLS's close_notify waits for room, and SOCKET_WROTE follows it */
    OUTPUT_ENDED
} output_state;

typedef enum socket_origin {
    SOCKET_OUTGOING, /* connect has just been called, and the first event is SOCKET_CONNECTED */
    SOCKET_ACCEPTED  /* the first event is SOCKET_READABLE, in case input has come already */
} socket_origin;

typedef struct net_socket net_socket;
typedef void socket_handler(net_socket *self, int events);

/* Embed it. Its owner may read these fields, and may change `handler`. */
struct net_socket {
    uv_poll_t poll;
    timer deadline;
    task report, watch, batch;
    loop *loop;
    socket_handler *handler;
    void (*on_closed)(net_socket *self);
    int socket;
    SSL *tls;
    backlog unsent;
    int error;        /* of connecting or writing, as a negative errno */
    bool has_written; /* the owner may reset it */
    int tls_alert;    /* the fatal alert that the peer sent, as an SSL_AD_ number, or 0 */
    output_state output;
    int watched, to_report;
    bool is_connecting, is_shaking_hands, tls_needs_to_write;
    bool is_polled, is_reading, has_hung_up, is_closed;
};

/* Takes over the socket and `tls`, which may be NULL, even if it fails. It begins by reading. */
int socket_open(net_socket *self, loop *on, int socket, socket_origin origin, SSL *tls,
                socket_handler *handler);
/* Call this before waiting for input. Without it, an accepted socket shows new input or a hang-up
 * only after its first POSTPONE_MS. */
void socket_watch(net_socket *self);

/* Reads into the loop's `input`. Returns the count, 0 at the end, -EAGAIN or another error. */
ssize_t socket_read(net_socket *self, size_t most);
void socket_set_reading(net_socket *self, bool is_on);
/* Makes the loop report SOCKET_READABLE, so that the owner can use input that it had kept. */
void socket_wake(net_socket *self);
/* Whether nothing has arrived, not even the end. It asks the system. */
bool socket_has_no_input(const net_socket *self);
/* After a read has met the end: whether TLS ended without the peer's word that it had sent all. */
bool socket_lacks_close_notify(const net_socket *self);

/* Writes what it can, and keeps the rest. A failure is reported as SOCKET_BROKEN. */
void socket_write(net_socket *self, const span *parts, size_t count);
/* Lets the next write, of that size, wait for the end of the loop's round. To the owner it is then
 * like a write that found no room, and SOCKET_WROTE follows. */
void socket_batch(net_socket *self, size_t size);
/* Before a close, which would drop it: sends such a write now. */
void socket_send_batched(net_socket *self);
/* Acts as if a write had failed with that negative errno. */
void socket_fail(net_socket *self, int error);
/* Tells the peer that no more is coming. Nothing may be unsent. */
void socket_end_output(net_socket *self);
/* Just before a close that cuts nothing short: sends TLS's close_notify, if there is room. */
void socket_notify_close(net_socket *self);
/* With it, the peer sees a reset when the socket closes, even if the process is killed. */
void socket_reset_on_close(net_socket *self, bool is_on);

/* No event follows. `on_closed` runs from the loop, and may free the socket. */
void socket_close(net_socket *self, void (*on_closed)(net_socket *self));

/* Whether the writer should wait for SOCKET_WROTE. */
static inline bool socket_is_full(const net_socket *self)
{
    return !backlog_is_empty(&self->unsent) || self->error;
}

/* Whether some output waits for the peer to take it. */
static inline bool socket_is_stalled(const net_socket *self)
{
    return !backlog_is_empty(&self->unsent) && !self->batch.is_deferred;
}

#endif
