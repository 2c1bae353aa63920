/* Where an exchange begins, and how it reacts to its client, its key, its timer and a shutdown. */
#ifndef PROXY_FRONTEND_H
#define PROXY_FRONTEND_H

#include "exchange/exchange.h"

/* Sets up the server and the upstream of one loop. */
void frontend_open(frontend *self, service *running, loop *on);
/* Takes over one hold on the configuration. Running requests keep the one that they have. */
void frontend_configure(frontend *self, live_settings *next);
/* At STOPPING, every request that is still running is ended. */
void frontend_enter_stage(frontend *self, server_stage stage);
/* Ends the tunnels and the event streams that were asked for with GET. Their clients reconnect. */
void frontend_end_endless_streams(frontend *self);
/* Gives up on the late replies of keyed requests that have timed out. */
void frontend_give_up_late_replies(frontend *self);
bool frontend_is_idle(const frontend *self);
/* Once it is idle. */
void frontend_close(frontend *self);

#endif
