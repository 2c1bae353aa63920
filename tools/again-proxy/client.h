/* A client's connection, as libmicrohttpd reports it. */
#ifndef PROXY_CLIENT_H
#define PROXY_CLIENT_H

#include "places.h"
#include "worker.h"

typedef struct client {
    LIST_ENTRY(client) link;
    worker *worker;
    struct MHD_Connection *connection;
    int socket;
    address_text host;
    struct exchange *exchange; /* from a request's first line until its reply is out */
    again_ns deadline;         /* for what it has yet to send */
    again_ns idle_since;
    bool is_suspended;
    bool may_be_sending; /* when it is closed */
} client;

struct MHD_Daemon *clients_start_server(worker *owner);
void client_admit(worker *owner, int socket, const address *peer);
/* Closes the connections that are too slow, or in the way of a shutdown. */
void clients_sweep(worker *owner, again_ns now);

/* Suspend only from a callback of libmicrohttpd, which calls it again after the wake. */
void client_suspend(client *self);
void client_wake(client *self);
bool client_has_left(const client *self);
/* While this is on, a close shows as a reset. */
void client_reset_on_close(client *self, bool is_on);

#endif
