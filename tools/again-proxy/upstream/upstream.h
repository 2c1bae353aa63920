/* The service as one worker sees it: the endpoints of every --upstream. */
#ifndef PROXY_UPSTREAM_H
#define PROXY_UPSTREAM_H

#include "upstream/endpoint.h"

typedef struct upstream upstream;

/* An attempt's wait for a look-up. `ready` is deferred when the wait is over. */
typedef struct lookup_waiter {
    task *ready;
    LIST_ENTRY(lookup_waiter) link;
    bool is_waiting;
} lookup_waiter;

/* NULL if memory runs out. It does not use the loop yet. */
upstream *upstream_new(loop *on, balancer *shared);
/* At the start and after each reload. An origin that stays keeps its connections. `origins` and
 * `tls` must last until the next call. `pool_limit` is for the idle connections of all endpoints
 * together. */
void upstream_configure(upstream *self, const origin_list *origins, SSL_CTX *tls,
                        size_t pool_limit);
/* After the last attempt has ended. */
void upstream_close(upstream *self);

/* Refreshes the names that are due. True if the endpoints can be used now. Otherwise the waiter, if
 * there is one, is told when they can. */
bool upstream_prepare(upstream *self, lookup_waiter *waiter, again_ns now);
void upstream_stop_waiting(lookup_waiter *waiter);
/* These last until control returns to the loop, or until upstream_prepare. */
size_t upstream_endpoint_count(const upstream *self);
endpoint *upstream_endpoint(const upstream *self, size_t index);

/* Whether any is in service and not paused. */
bool upstream_is_any_available(const upstream *self, again_ns now);
/* Whether any but `failed`, which may be NULL, is in good health. */
bool upstream_has_other_healthy(const upstream *self, const endpoint *failed, again_ns now);
/* As balancer_choose. NULL if none is left, and then the names are looked up anew for a retry. */
endpoint *upstream_choose(upstream *self, endpoint_search *search, again_ns now);
/* The same, for an attempt that has just one endpoint in mind. False if it cannot be had. */
bool upstream_choose_only(upstream *self, const endpoint *wanted, endpoint_search *search,
                          again_ns now);
bool upstream_has_endpoint(const upstream *self, const endpoint *wanted);
/* Why there is no endpoint. */
const char *upstream_lookup_error(const upstream *self);

#endif
