/* An exchange's wait for a place under a concurrency limit. */
#ifndef PROXY_QUEUEING_H
#define PROXY_QUEUEING_H

#include "exchange/exchange.h"

/* True if it has a place. If not, it is queued until its place's `on_decision` runs. */
bool queueing_enter(exchange *self, queue_purpose purpose);
/* Takes a place only if one is free now. */
bool queueing_try(exchange *self);
/* Call it when the timer fires. False if the request's deadline has passed. */
bool queueing_check(exchange *self);
/* Call it for each piece of a reply that streams. It leaves the place when that is due. */
void queueing_note_stream(exchange *self, bool is_last);
void queueing_leave(exchange *self, bool was_answered);

#endif
