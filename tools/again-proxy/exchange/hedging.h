/* --hedge: a second attempt that races the first one, if that is slow. */
#ifndef PROXY_HEDGING_H
#define PROXY_HEDGING_H

#include "exchange/exchange.h"

/* The route's guard, or NULL if this request must not be hedged. */
again_hedge *hedging_guard(const exchange *self);
/* For an attempt that has no head yet. Returns when to ask again. */
again_ns hedging_begin_if_due(exchange *self, again_ns now);

/* These two handle an event while both attempts are in flight. */
/* True if the reply is an answer, and the other attempt has been ended. If it is a failure, `data`
 * is used up and the other goes on. */
bool hedging_reply_wins(exchange *self, attempt *from, span data, bool is_last);
void hedging_note_failure(exchange *self, attempt *from);

/* Ends self->other, if there is one. */
void hedging_cancel_other(exchange *self);

#endif
