/* One worker's side of the service table. It gives each request to a service: by its listener, and
 * then by its Host. */
#ifndef PROXY_DISPATCH_H
#define PROXY_DISPATCH_H

#include "exchange/exchange.h"
#include "exchange/service_table.h"

typedef struct dispatch dispatch;
typedef struct dispatch_update dispatch_update;

/* ---- For the main thread ---- */

/* Before the loop runs. It holds the table. Dies on failure. */
dispatch *dispatch_new(loop *on, service_table *first);
/* Makes all that the worker needs to change to `next`, which it holds. `current` is the table that
 * was last committed. NULL if memory runs out. */
dispatch_update *dispatch_prepare(dispatch *self, const service_table *current,
                                  service_table *next);
/* Posts it to the worker, which frees it. Running requests keep the settings that they have. */
void dispatch_commit(dispatch_update *update);
/* It accepts NULL. */
void dispatch_discard(dispatch_update *update);
/* After its loop has ended. */
void dispatch_free(dispatch *self);

/* ---- For the worker ---- */

/* Takes over the socket, which is closed if its binding has left the service table. */
void dispatch_accept(dispatch *self, const binding *through, int socket, const address *peer);
/* Drains the services that have left the table, and the clients of the listeners that have closed.
 */
void dispatch_retire_unused(dispatch *self);
/* At STOPPING, every request that is still running is ended. */
void dispatch_enter_stage(dispatch *self, server_stage stage);
void dispatch_for_each_service(dispatch *self, void (*act)(exchanges *each));
/* Whether no exchange and no client is left. */
bool dispatch_is_idle(const dispatch *self);
/* Once it is idle. */
void dispatch_close(dispatch *self);

#endif
