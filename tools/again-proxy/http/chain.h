/* A request's place in a chain of services: what its caller asks for, and what the upstream is told
 * in turn. again/http.h has the formats. */
#ifndef PROXY_CHAIN_H
#define PROXY_CHAIN_H

#include "http/message.h"

#include <again/http.h>

enum {
    TIMEOUT_FIELDS = FIELD_GRPC_TIMEOUT | FIELD_ENVOY_TIMEOUT,
    CHAIN_FIELDS = FIELD_BAGGAGE | TIMEOUT_FIELDS | FIELD_ATTEMPT_COUNTER | FIELD_GRPC_ATTEMPTS
};

/* Zeroed, there is nothing to obey or to tell. */
typedef struct chain_signals {
    again_ns deadline;     /* the earlier of the caller's and the route's, or 0 */
    again_ns own_deadline; /* the route's, or AGAIN_UNLIMITED. It is set if `deadline` is */
    again_ns unix_offset;  /* the wall clock less the loop's, when the request arrived */
    bool is_retry;
    uint32_t sent_before; /* the proxy's own earlier attempts that reached the upstream */
} chain_signals;

/* The wall clock less the loop's, now. */
again_ns unix_offset(void);

/* `own_deadline` is the route's, or AGAIN_UNLIMITED. Returns how many signals it ignored. */
int chain_read(chain_signals *self, const fields *all, again_ns arrived, again_ns own_deadline);

static inline bool chain_has_callers_deadline(const chain_signals *self)
{
    return self->deadline != 0 && self->deadline < self->own_deadline;
}

/* The set of field_id that chain_write replaces in an attempt. */
unsigned chain_rewritten_fields(const chain_signals *self, const request *asked,
                                bool is_own_upstream);
/* Writes those fields. False if memory has run out. */
bool chain_write(const chain_signals *self, const fields *all, unsigned rewritten,
                 bool is_own_upstream, field_writer out);

#endif
