/* Speaks HTTP/1.1 on one connection to an upstream, with one stream at a time. */
#ifndef PROXY_HTTP1_CLIENT_H
#define PROXY_HTTP1_CLIENT_H

#include "proto/stream.h"

typedef struct http1_client http1_client;

/* The socket stays the caller's. NULL if memory runs out. */
http1_client *http1_client_new(net_socket *socket);
/* While it has no stream. It accepts NULL. */
void http1_client_free(http1_client *self);
/* The caller attaches to the stream, and sends the request's head. */
http_stream *http1_client_open(http1_client *self, size_t head_limit);
/* Takes the socket's events while there is a stream. */
void http1_client_handle(http1_client *self, int events);

#endif
