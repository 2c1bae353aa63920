/* One version of the settings, with its certificates and each route's live state. A reload makes a
 * new one, and each request keeps the one that it began with. */
#ifndef PROXY_CONFIGURATION_H
#define PROXY_CONFIGURATION_H

#include "config/settings.h"
#include "exchange/live_route.h"
#include "observe/metrics.h"

#include <openssl/ssl.h>

typedef struct configuration {
    atomic_int holders;
    settings *settings;
    SSL_CTX *client_tls, *upstream_tls; /* each NULL if that side is plain */
    live_route routes[];                /* as in the settings, and then the default route */
} configuration;

/* Takes over the settings, even if it fails. A route keeps the counters of the route with the same
 * name in `previous`, which may be NULL, and also each guard whose settings are unchanged. On
 * failure it returns NULL with a message in `why`, which has WHY_SIZE bytes. */
configuration *configuration_new(settings *chosen, const configuration *previous, char *why);
configuration *configuration_hold(configuration *self);
void configuration_release(configuration *self);

/* Writes the metrics of each route. */
void configuration_write_metrics(const configuration *self, buffer *out);

static inline const live_route *configuration_default_route(const configuration *self)
{
    return &self->routes[self->settings->route_count];
}

#endif
