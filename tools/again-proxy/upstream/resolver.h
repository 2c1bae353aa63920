/* The endpoints that one --upstream stands for, as one worker sees them. */
#ifndef PROXY_RESOLVER_H
#define PROXY_RESOLVER_H

#include "upstream/endpoint.h"

#include <netdb.h>

typedef struct lookup lookup;
typedef struct resolver resolver;

/* Its owner may read these fields. */
struct resolver {
    origin origin;
    endpoint *endpoints[MOST_ENDPOINTS];
    size_t count;
    int lookup_error; /* of the last look-up, as getaddrinfo gives it, or 0 */

    endpoint_context *context;
    void (*on_change)(void *owner); /* its endpoints have changed, or a wait for it is over */
    void *owner;
    lookup *lookup; /* the one that is running, or NULL */
    timer wait_timer;
    again_ns asked_at, answered_at;
    bool is_suspect;
};

/* NULL if memory runs out. `context` must last until resolver_close. */
resolver *resolver_new(endpoint_context *context, const origin *name,
                       void (*on_change)(void *owner), void *owner);
/* `on_change` does not run after this. It is freed from the loop. */
void resolver_close(resolver *self);

/* Begins a look-up if one is due. `is_urgent` says that no other name has endpoints either. */
void resolver_refresh(resolver *self, bool is_urgent, again_ns now);
/* Whether an attempt should wait for its look-up, if there is nowhere else to go. */
bool resolver_is_pending(const resolver *self, again_ns now);
/* Every address has failed, so the name may have moved. */
void resolver_note_unreachable(resolver *self);

#endif
