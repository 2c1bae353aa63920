/* The body of a reply that streams, on its way from the upstream to the client. */
#ifndef PROXY_RELAY_H
#define PROXY_RELAY_H

#include "exchange.h"

typedef struct relay relay;

relay *relay_new(exchange *owner);
void relay_free(relay *self);

/* It pauses the call while the client is behind. */
void relay_write(relay *self, const void *data, size_t size);
/* What is written after the end is dropped. */
void relay_end(relay *self, bool is_whole);
/* For libmicrohttpd. */
ssize_t relay_read(void *self, uint64_t offset, char *into, size_t size);

#endif
