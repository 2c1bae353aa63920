/* Running a request once for its key: claim, renew while the call runs, then settle. */
#ifndef PROXY_KEYED_H
#define PROXY_KEYED_H

#include "exchange.h"

typedef struct keyed keyed;

/* It either answers the exchange or begins its call. */
void keyed_begin(exchange *owner);
/* Records how the call went, and answers the exchange once that is durable. Returns whether the
 * key is given back, so that a repeat will run. */
bool keyed_settle(keyed *self, const again_curl_response *response, const reply *given);

#endif
