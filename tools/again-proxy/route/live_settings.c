#include "route/live_settings.h"

#include "flags.h"
#include "net/tls.h"
#include "route/router.h"

bool settings_open_tls(const settings *self, SSL_CTX **clients, SSL_CTX **upstream, char *why)
{
    *clients = *upstream = NULL;
    if (self->tls_cert) {
        *clients = tls_context_for_clients(self->tls_cert, self->tls_key, why, WHY_SIZE);
        if (!*clients)
            return false;
    }
    if (!origin_list_has_tls(&self->upstreams))
        return true;
    *upstream = tls_context_for_upstream(self->cacert, why, WHY_SIZE);
    return *upstream != NULL;
}

static const live_route *find_route_by_name(const live_settings *previous, const route *rules)
{
    for (size_t i = 0; previous && i <= previous->settings->route_count; i++)
        if (strcmp(previous->routes[i].configured->name, rules->name) == 0)
            return &previous->routes[i];
    return NULL;
}

static bool open_routes(live_settings *self, const live_settings *previous, char *why)
{
    const settings *chosen = self->settings;
    live_route *default_route = &self->routes[chosen->route_count];
    bool is_open = live_route_open(default_route, &chosen->default_route, NULL,
                                   find_route_by_name(previous, &chosen->default_route), why);
    for (size_t i = 0; is_open && i < chosen->route_count; i++)
        is_open = live_route_open(&self->routes[i], &chosen->routes[i], default_route,
                                  find_route_by_name(previous, &chosen->routes[i]), why);
    for (size_t i = 0; is_open && i <= chosen->route_count; i++)
        live_route_activate(&self->routes[i]);
    return is_open;
}

static void live_settings_free(live_settings *self)
{
    for (size_t i = 0; i <= self->settings->route_count; i++)
        live_route_close(&self->routes[i]);
    SSL_CTX_free(self->client_tls);
    SSL_CTX_free(self->upstream_tls);
    settings_free(self->settings);
    free(self);
}

live_settings *live_settings_new(settings *chosen, const live_settings *previous, char *why)
{
    live_settings *self = calloc(1, sizeof *self + (chosen->route_count + 1) * sizeof(live_route));
    if (!self) {
        settings_free(chosen);
        refuse_value(why, "out of memory");
        return NULL;
    }
    self->holders = 1;
    self->settings = chosen;
    if (settings_open_tls(chosen, &self->client_tls, &self->upstream_tls, why) &&
        open_routes(self, previous, why))
        return self;
    live_settings_free(self);
    return NULL;
}

live_settings *live_settings_hold(live_settings *self)
{
    atomic_fetch_add_explicit(&self->holders, 1, memory_order_relaxed);
    return self;
}

void live_settings_release(live_settings *self)
{
    if (self && --self->holders == 0)
        live_settings_free(self);
}

const live_route *live_settings_find_route(const live_settings *self, const char *method,
                                           const char *target, const route **rules)
{
    size_t index = router_find(self->settings, method, target, rules);
    return index == SIZE_MAX ? NULL : &self->routes[index];
}

void live_settings_write_metrics(const live_settings *self, buffer *out)
{
    size_t count = self->settings->route_count + 1;
    route_report *reports = calloc(count, sizeof *reports);
    out->has_failed |= !reports;
    if (!reports)
        return;
    for (size_t i = 0; i < count; i++) {
        const live_route *one = &self->routes[i];
        reports[i] = (route_report){.name = one->configured->name,
                                    .counts = one->metrics,
                                    .budget = one->budget,
                                    .breaker = one->breaker,
                                    .has_concurrency = one->admission != NULL};
        reports[i].has_rate = one->rate != NULL;
        if (reports[i].has_rate)
            again_rate_read(one->rate, again_now(), &reports[i].rate);
        reports[i].has_hedge = one->hedge != NULL;
        if (reports[i].has_hedge)
            again_hedge_read(one->hedge, &reports[i].hedge);
        if (reports[i].has_concurrency)
            reports[i].concurrency = admission_read(one->admission);
    }
    route_metrics_write(reports, count, out);
    free(reports);
}
