/* The admin port's pages. They are served on the main thread, so a busy worker cannot delay them.
 */
#ifndef PROXY_ADMIN_H
#define PROXY_ADMIN_H

#include "app/fleet_link.h"
#include "exchange/service_table.h"
#include "proto/http1_server.h"

typedef struct admin {
    server server;
    atomic_int connections;
    const shared_state *shared;
    again_fleet *fleet; /* or NULL */

    /* Its owner keeps these up to date. */
    const service_table *services;
    int64_t reloads;
    bool last_reload_failed;
    bool is_stopping; /* from the first signal on, when /readyz fails */
} admin;

void admin_open(admin *self, loop *on, const shared_state *shared, again_fleet *fleet);
/* Takes over the socket. */
void admin_give_client(admin *self, int socket, const address *peer);
/* After the last client was given. */
void admin_close(admin *self);

#endif
