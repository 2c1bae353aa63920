/* The admin port's pages. They are served on the main thread, so a busy worker cannot delay them.
 */
#ifndef PROXY_ADMIN_H
#define PROXY_ADMIN_H

#include "observe/metrics.h"
#include "proto/http1_server.h"

/* Where the pages get their facts. */
typedef struct admin_sources {
    metrics *metrics;                 /* for its own problems */
    int (*store_up)(const void *arg); /* -1 without a store */
    bool (*is_ready)(const void *arg);
    void (*write_metrics)(const void *arg, buffer *out);
    const void *arg;
} admin_sources;

typedef struct admin {
    server server;
    atomic_int connections;
    admin_sources sources;
    bool is_draining; /* set it to make /healthz and /readyz fail */
} admin;

void admin_open(admin *self, loop *on, admin_sources sources);
/* Takes over the socket. */
void admin_give_client(admin *self, int socket, const address *peer);
/* After the last client was given. */
void admin_close(admin *self);

#endif
