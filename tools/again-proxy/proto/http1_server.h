/* Serves HTTP/1 on clients' connections, and makes a stream of each request.
 *
 * A slot is one of the connections that --max-connections allows. */
#ifndef PROXY_HTTP1_SERVER_H
#define PROXY_HTTP1_SERVER_H

#include "proto/stream.h"

/* The callee takes over *head, and either answers at once or attaches to the stream. With a
 * problem, the head has only what could be read. */
typedef void request_handler(void *arg, client *from, request *head, problem found);

typedef enum server_stage { SERVING, DRAINING, STOPPING } server_stage;

/* What the clients of one loop have in common. */
typedef struct server {
    loop *loop;
    const client_limits *limits;
    atomic_int *connections; /* over all loops that share the limits */
    request_handler *on_request;
    void *arg;
    server_stage stage;
    LIST_HEAD(, http1_server) clients;
    unsigned clients_without_slot; /* clients that are only there to be refused or to linger */
} server;

/* Takes over the socket, which is closed if there is no memory for it. `tls` may be NULL. */
void server_accept(server *home, int socket, const address *peer, SSL_CTX *tls);
/* In a drain, connections close once they are idle. At a stop, those without an owner close now. */
void server_enter_stage(server *self, server_stage stage);

#endif
