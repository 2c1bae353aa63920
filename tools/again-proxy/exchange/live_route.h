/* A route's settings together with its live state: its counters and its guards. */
#ifndef PROXY_LIVE_ROUTE_H
#define PROXY_LIVE_ROUTE_H

#include "config/settings.h"
#include "net/shared.h"

typedef enum route_part {
    PART_METRICS,
    PART_BUDGET,
    PART_BREAKER,
    PART_ADMISSION,
    PART_RATE,
    PART_HEDGE,
    ROUTE_PARTS
} route_part;

/* A part may be shared with the default route, and with this route in other configurations. It is
 * NULL for a guard that is off. */
typedef struct live_route {
    const route *rules;
    shared *parts[ROUTE_PARTS];
} live_route;

/* Fills in the parts for self->rules. `default_route` is the default route, or NULL if this is it.
 * `old` is the route of the same name before a reload, or NULL. On failure `why` gets a message. */
bool live_route_open(live_route *self, const live_route *default_route, const live_route *old,
                     char *why);
/* Gives its settings to the parts that were kept. Call it once the reload can no longer fail. */
void live_route_activate(const live_route *self, bool is_default);
/* Releases the parts. It is needed after a failure too. */
void live_route_close(live_route *self);

/* The name or path given for the file of a route's budget or rate. Empty if it is not in a file. */
const char *route_guard_file(const route *rules, route_part part);

static inline void *route_part_of(const live_route *self, route_part part)
{
    return shared_value(self->parts[part]);
}

#endif
