/* The listeners for clients: one for each binding in the table. For the main thread only. */
#ifndef PROXY_PORTS_H
#define PROXY_PORTS_H

#include "exchange/service_table.h"
#include "net/listener.h"

typedef struct ports {
    /* Its owner sets these before ports_switch. */
    loop *main_loop, *accepting_loop;
    /* On `accepting_loop`. The callee owns the socket. */
    void (*on_client)(void *owner, binding *through, int socket, const address *peer);
    /* After a listener's last client. Its binding is closed by then. */
    void (*on_closed)(void *owner);
    void *owner;

    LIST_HEAD(, port) all;
} ports;

/* Opens the only listener of a proxy without `services`, which takes all of systemd's sockets for
 * clients. Call it before ports_prepare. Dies on failure. */
void ports_open_only(ports *self, const settings *chosen);
/* Opens the listeners that `next` adds. On failure none of them is left, and `why` has a message.
 * Only the first table may take systemd's sockets. */
bool ports_prepare(ports *self, const service_table *next, bool is_first, char *why);
/* Once the workers have `next`: starts those, and closes the listeners that it lacks. */
void ports_switch(ports *self, const service_table *next);
/* Closes the listeners whose services are all inbound. False if there is none. */
bool ports_close_inbound(ports *self, const service_table *current);
/* Whether the listeners that were told to close have done so, and have no client left. A request
 * that goes on without its client counts too. */
bool ports_have_drained(const ports *self, const service_table *current);
void ports_close_all(ports *self);
bool ports_are_closed(const ports *self);
/* Whether any socket is systemd's. */
bool ports_are_inherited(const ports *self);

#endif
