/* One version of the settings, with its certificates and each route's live state. A reload makes a
 * new one, and each request keeps the one that it began with. */
#ifndef PROXY_LIVE_SETTINGS_H
#define PROXY_LIVE_SETTINGS_H

#include "config/settings.h"
#include "http/message.h"
#include "observe/metrics.h"
#include "route/admission.h"

#include <openssl/ssl.h>
#include <stdatomic.h>

/* A route's counters and guards. A guard that is off is NULL. One may be shared with the default
 * route, and with this route before or after a reload. */
typedef struct live_route {
    const route *configured;
    again_budget *budget;
    again_breaker *breaker;
    again_rate *rate;
    again_callers *callers; /* comes and goes with the rate */
    again_hedge *hedge;
    admission *admission;
    route_metrics *metrics;

    /* How many live routes hold each of those. The last one frees it, on any thread. */
    struct {
        atomic_int *budget, *breaker, *rate, *callers, *hedge, *admission, *metrics;
    } holders;
} live_route;

/* The name or path given for the file of the budget or the rate. Empty if it is not in a file. */
const char *route_budget_file(const route *self);
const char *route_rate_file(const route *self);

typedef struct live_settings {
    atomic_int holders;
    settings *settings;
    SSL_CTX *client_tls, *upstream_tls; /* each NULL if that side is plain */
    live_route routes[];                /* as in the settings, and then the default route */
} live_settings;

/* Loads the certificates that the settings name. Each context is left NULL if that side does not
 * use TLS. The caller frees both, even after a failure, which leaves a message in `why`. */
bool settings_open_tls(const settings *self, SSL_CTX **clients, SSL_CTX **upstream, char *why);

/* Takes over the settings, even if it fails. A route keeps the counters of the route with the same
 * name in `previous`, which may be NULL, and also each guard whose settings are unchanged. On
 * failure it returns NULL with a message in `why`, which has WHY_SIZE bytes. */
live_settings *live_settings_new(settings *chosen, const live_settings *previous, char *why);
/* Before its first request, once nothing can fail: it changes guards that `previous` shares. */
void live_settings_activate(const live_settings *self);
live_settings *live_settings_hold(live_settings *self);
void live_settings_release(live_settings *self);

/* The request's route, or NULL if memory runs out. *rules gets the rules that apply: the route's,
 * or its cautious ones. It may be called from any thread. */
const live_route *live_settings_find_route(const live_settings *self, const request *asked,
                                           const route **rules);
/* Writes the metrics of each route. */
void live_settings_write_metrics(const live_settings *self, buffer *out);

static inline const live_route *live_settings_default_route(const live_settings *self)
{
    return &self->routes[self->settings->route_count];
}

#endif
