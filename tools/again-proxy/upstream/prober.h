/* The main thread's own view of the endpoints, for the admin port and for probes. */
#ifndef PROXY_PROBER_H
#define PROXY_PROBER_H

#include "upstream/upstream.h"

typedef struct prober prober;

/* NULL if memory runs out. */
prober *prober_new(loop *on, balancer *shared);
/* At the start and after each reload. What it is given is in use until the next call.
 * `health_path` may be NULL. */
void prober_configure(prober *self, const origin_list *origins, SSL_CTX *tls,
                      const char *health_path, protocol_choice protocol);
/* It is freed from the loop. */
void prober_close(prober *self);

/* Fills `out`, which has room for MOST_ENDPOINTS, and returns the count. The texts last until
 * control returns to the loop. */
size_t prober_read(const prober *self, endpoint_status *out);
bool prober_is_any_in_service(const prober *self);

#endif
