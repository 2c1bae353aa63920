/* The connections of one loop's clients, whichever version of HTTP they speak.
 *
 * A slot is one of those that --max-connections allows. A connection takes one, and in HTTP/2 one
 * more for each request beside its first. */
#ifndef PROXY_SERVER_H
#define PROXY_SERVER_H

#include "proto/stream.h"

/* A request that is already on its way when its connection is to close gets this long. */
#define CLOSING_GRACE AGAIN_MS(200)
/* Closing on unread bytes makes a reset that can destroy the last reply. So a connection whose
 * client may still be sending lingers: it discards input for this long. */
#define LINGER_TIME AGAIN_SECONDS(2)

/* The callee takes over *head, and either answers at once or attaches to the stream. With a
 * problem, the head has only what could be read. */
typedef void request_handler(void *arg, client *from, request *head, problem found);

typedef enum server_stage { SERVING, DRAINING, STOPPING } server_stage;

typedef struct server {
    loop *loop;
    const client_limits *limits;
    atomic_int *connections; /* the slots in use, over all loops that share the limits */
    request_handler *on_request;
    void *arg;
    server_stage stage;
    LIST_HEAD(, client_connection) clients;
    unsigned clients_without_slot; /* clients that are only there to be refused or to linger */
} server;

/* A protocol embeds it, and sets `apply_stage`. One that takes over from another replaces that and
 * the socket's handler, and finds itself again in `successor`. */
typedef struct client_connection {
    net_socket socket;
    server *server;
    LIST_ENTRY(client_connection) link;
    bool holds_slot;
    void (*apply_stage)(struct client_connection *self);
    void (*on_closed)(net_socket *closed); /* which frees it */
    void *successor;
} client_connection;

/* In a drain, connections close once they are idle. At a stop, those without an owner close now. */
void server_enter_stage(server *self, server_stage stage);
/* False, with nothing taken, if none is free. */
bool server_take_slot(server *self);
void server_release_slot(server *self);
/* Whether so many connections are without a slot that no more may linger or wait. */
bool server_is_crowded(const server *self);
/* When more of a body has to have come, now that `size` bytes have. */
again_ns server_extend_upload(const server *self, again_ns read_by, size_t size, again_ns now);

/* Takes over the socket, which is closed if it fails. It takes a slot if one is free. */
bool client_connection_open(client_connection *self, server *home, int socket, SSL_CTX *tls,
                            socket_handler *handler);
void client_connection_release_slot(client_connection *self);
void client_connection_close(client_connection *self);

#endif
