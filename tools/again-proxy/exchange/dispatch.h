/* One worker's side of the service table. It gives each request to a service: by its listener, and
 * then by its Host. */
#ifndef PROXY_DISPATCH_H
#define PROXY_DISPATCH_H

#include "exchange/exchange.h"
#include "exchange/service_table.h"

typedef struct dispatch dispatch;

/* Both take over one hold on the service table, and die if there is no memory for a new service. */
dispatch *dispatch_new(loop *on, service_table *first);
/* Running requests keep the settings that they have. */
void dispatch_configure(dispatch *self, service_table *next);
/* Takes over the socket, which is closed if its binding has left the service table. */
void dispatch_accept(dispatch *self, const binding *through, int socket, const address *peer);
/* At STOPPING, every request that is still running is ended. */
void dispatch_enter_stage(dispatch *self, server_stage stage);
void dispatch_for_each_service(dispatch *self, void (*act)(exchanges *each));
/* Whether no exchange and no client is left. */
bool dispatch_is_idle(const dispatch *self);
/* Once it is idle. */
void dispatch_close(dispatch *self);
/* After its loop has ended. */
void dispatch_free(dispatch *self);

#endif
