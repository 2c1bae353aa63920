/* One look-up of a name, which neither waits for other look-ups nor delays them. */
#ifndef PROXY_LOOKUP_H
#define PROXY_LOOKUP_H

#include "net/loop.h"

#include <netdb.h>

typedef struct lookup lookup;
/* `error` is getaddrinfo's. The look-up is over, and `found` lasts only for the call. */
typedef void lookup_handler(void *owner, int error, const struct addrinfo *found);

/* NULL if there is no memory or no thread for it. */
lookup *lookup_begin(loop *on, const char *host, const char *port, lookup_handler *handler,
                     void *owner);
/* The handler will not run, and the loop does not wait for the answer. */
void lookup_cancel(lookup *self);

#endif
