/* Speaks HTTP/2 on one connection to an upstream, with many streams at a time. */
#ifndef PROXY_HTTP2_CLIENT_H
#define PROXY_HTTP2_CLIENT_H

#include "proto/stream.h"

typedef struct http2_client http2_client;

/* What one connection has learnt about the server, for the next. Zeroed, nothing is known. */
typedef struct http2_habits {
    uint32_t most_streams;
    bool wants_http1;
} http2_habits;

/* The socket and the habits stay the caller's. NULL if memory runs out. `on_ended` comes from the
 * loop when the last stream has gone and no other can be opened. It should free the client. */
http2_client *http2_client_new(net_socket *socket, http2_habits *habits, size_t head_limit,
                               again_ns longest_idle, void (*on_ended)(net_socket *socket));
/* While it has no stream. */
void http2_client_free(http2_client *self);
/* Takes all of the socket's events. */
void http2_client_handle(http2_client *self, int events);

bool http2_client_has_room(const http2_client *self);
/* The caller attaches to the stream, and sends the request's head. NULL if memory runs out. */
http_stream *http2_client_open(http2_client *self, size_t head_limit);
/* It takes no more streams, and ends after those that it has. */
void http2_client_retire(http2_client *self);

#endif
