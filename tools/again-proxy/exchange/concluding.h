/* What the client and the key get when a call ends without a stream. */
#ifndef PROXY_CONCLUDING_H
#define PROXY_CONCLUDING_H

#include "exchange/exchange.h"

/* The client gets the last whole reply, or else why there is none. */
void concluding_end_call(exchange *self);

#endif
