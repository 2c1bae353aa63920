/* A route's live state: its counters and its guards. */
#ifndef PROXY_LIVE_ROUTE_H
#define PROXY_LIVE_ROUTE_H

#include "config/settings.h"
#include "observe/metrics.h"
#include "route/admission.h"

#include <stdatomic.h>

/* A guard that is off is NULL. One may be shared with the default route, and with this route before
 * or after a reload. */
typedef struct live_route {
    const route *configured;
    again_budget *budget;
    again_breaker *breaker;
    again_rate *rate;
    again_hedge *hedge;
    admission *admission;
    route_metrics *metrics;

    /* How many live routes hold each of those. The last one frees it, on any thread. */
    struct {
        atomic_int *budget, *breaker, *rate, *hedge, *admission, *metrics;
    } holders;
} live_route;

/* *self must be zeroed. `default_route` is NULL if this is the default route. `old` is the route of
 * the same name before a reload, or NULL. On failure `why` gets a message. */
bool live_route_open(live_route *self, const route *configured, const live_route *default_route,
                     const live_route *old, char *why);
/* Gives its settings to the guards that were kept. Call it once the reload can no longer fail. */
void live_route_activate(const live_route *self);
/* It is needed after a failure too. Close the default route after the others. */
void live_route_close(live_route *self);

/* The name or path given for the file of the budget or the rate. Empty if it is not in a file. */
const char *route_budget_file(const route *self);
const char *route_rate_file(const route *self);

#endif
