/* Listening sockets: our own, or those that systemd passes. These functions are for the main
 * thread. */
#ifndef PROXY_LISTENER_H
#define PROXY_LISTENER_H

#include "config/address.h"
#include "net/loop.h"

typedef struct listener listener;
typedef enum listener_role { LISTENER_CLIENTS, LISTENER_ADMIN } listener_role;
/* The callee owns the socket, which is non-blocking and has its TCP options set. */
typedef void listener_accepted(void *owner, int socket, const address *peer);

/* Takes systemd's sockets for the role if there are any, and otherwise binds `wanted`. NULL if
 * there is neither. Dies on failure. With `reuse_port`, it binds only at listener_start. */
listener *listener_open(listener_role role, const address *wanted, bool reuse_port);
/* For services, which choose their own addresses. If `may_inherit`, it takes systemd's socket that
 * has this address. Otherwise it binds at once. NULL, with a message in `why`, on failure. */
listener *listener_try_open(const address *wanted, bool reuse_port, bool may_inherit, char *why);
/* Frees one from listener_try_open that was never started. */
void listener_discard(listener *self);
/* Whether the sockets are systemd's. */
bool listener_is_inherited(const listener *self);
/* Begins to accept, and says where. `on_accepted` runs on the loop `on`, which is either
 * `main_loop` or a running loop of another thread. */
void listener_start(listener *self, loop *main_loop, loop *on, listener_accepted *on_accepted,
                    void *owner);
/* Stops a started listener without losing a connection that has been made, and frees it.
 * `on_closed`, if not NULL, runs from the main loop after the last `on_accepted`. */
void listener_close(listener *self, void (*on_closed)(void *owner));

#endif
