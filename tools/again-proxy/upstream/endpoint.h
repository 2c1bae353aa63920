/* One address of the upstream, with one worker's connections to it. */
#ifndef PROXY_ENDPOINT_H
#define PROXY_ENDPOINT_H

#include "config/address.h"
#include "net/tls.h"
#include "proto/http1_client.h"
#include "proto/http2_client.h"
#include "upstream/balancer.h"
#include "upstream/idle_limit.h"

typedef struct endpoint endpoint;

/* What all endpoints of one worker have in common. */
typedef struct endpoint_context {
    loop *loop;
    balancer *balancer;
    SSL_CTX *tls;                    /* for the origins that need it */
    LIST_HEAD(, endpoint) endpoints; /* those that are not retired */
    size_t pooled, pool_limit;       /* in all their pools together */
} endpoint_context;

/* One that speaks HTTP/1 has one user at a time. One that speaks HTTP/2 is shared, stays with its
 * endpoint, and lasts for as long as it has streams. */
typedef struct connection {
    net_socket socket;
    protocol_choice protocol; /* as it was asked for */
    http1_client *http1;
    http2_client *http2; /* or NULL */
    endpoint *endpoint;
    void *user; /* of whoever has it */
    TAILQ_ENTRY(connection) link;
    again_ns idle_since;
    unsigned generation; /* its endpoint's, when it was made */
} connection;

struct endpoint {
    loop *loop;
    endpoint_context *context; /* may be gone once the endpoint is retired */
    LIST_ENTRY(endpoint) link;
    origin origin;
    address address;
    endpoint_health *health;
    tls_client tls;
    unsigned generation;                          /* how often the certificates have changed */
    TAILQ_HEAD(connection_list, connection) pool; /* the one that was used last comes first */
    size_t pool_size;
    struct connection_list shared; /* the oldest comes first */
    http2_habits habits;
    idle_limit idle_limit;
    unsigned references; /* its connections, its holders, and its resolver until it is retired */
    bool is_retired;
};

/* NULL if memory runs out. */
endpoint *endpoint_new(endpoint_context *context, const origin *name, const address *at);
/* The server of a health URL that has a port, with the same health as `served`. */
endpoint *endpoint_new_beside(const endpoint *served, const health_url *page);
/* New connections use its context's `tls`. If its certificates differ from the last, the old
 * connections finish their requests and take no more. */
void endpoint_configure(endpoint *self);
/* Closes the pool. The endpoint is freed with its last connection or holder. */
void endpoint_retire(endpoint *self);
/* Makes *holder hold `next` in place of what it held. Either may be NULL. */
void endpoint_hold(endpoint **holder, endpoint *next);

/* What to speak for a request, given the setting. It is PROTOCOL_AUTO if TLS may choose. */
protocol_choice endpoint_protocol_for(const endpoint *self, protocol_choice setting,
                                      const request *asked, bool needs_own_connection);
/* A shared connection with room, a pooled one that is fresh enough for the request, or NULL. */
connection *endpoint_reuse(endpoint *self, protocol_choice protocol, bool is_write, again_ns now,
                           socket_handler *handler, void *user);
/* Begins a new connection, whose first event is SOCKET_CONNECTED. Returns 0 or a negative errno. */
int endpoint_connect(endpoint *self, protocol_choice protocol, socket_handler *handler, void *user,
                     connection **out);

/* Call it once a new connection is ready. If that speaks HTTP/2, *self may become another one that
 * has room. Returns 0, -ENOMEM, or -EPROTONOSUPPORT if TLS has refused HTTP/2. */
int connection_begin_protocol(connection **self, size_t head_limit);
/* Begins a request, whose stream takes the socket's events. NULL if memory runs out. */
http_stream *connection_open_stream(connection *self, size_t head_limit);
/* Puts a connection that is ready for another request into the pool. This and
 * connection_close leave a shared one as it is. */
void connection_release(connection *self);
/* Keeps it for one client in place of the pool. It is closed if `tie` is NULL, for a client that
 * has gone. */
void connection_keep_for(connection *self, affinity *tie);
/* Takes the connection that was kept for the client, if it is still open. Or returns NULL. */
connection *connection_take_kept(affinity *tie, socket_handler *handler, void *user);
void connection_close(connection *self);

#endif
