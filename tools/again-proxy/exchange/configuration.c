#include "exchange/configuration.h"

#include "config/certificates.h"
#include "exchange/admission.h"
#include "flags.h"

static const live_route *find_route_by_name(const configuration *previous, const route *rules)
{
    for (size_t i = 0; previous && i <= previous->settings->route_count; i++)
        if (strcmp(previous->routes[i].rules->name, rules->name) == 0)
            return &previous->routes[i];
    return NULL;
}

static bool open_routes(configuration *self, const configuration *previous, char *why)
{
    const settings *chosen = self->settings;
    live_route *default_route = &self->routes[chosen->route_count];
    default_route->rules = &chosen->default_route;
    bool is_open = live_route_open(default_route, NULL,
                                   find_route_by_name(previous, default_route->rules), why);
    for (size_t i = 0; is_open && i < chosen->route_count; i++) {
        self->routes[i].rules = &chosen->routes[i];
        const live_route *old = find_route_by_name(previous, &chosen->routes[i]);
        is_open = live_route_open(&self->routes[i], default_route, old, why);
    }
    for (size_t i = 0; is_open && i <= chosen->route_count; i++)
        live_route_activate(&self->routes[i], i == chosen->route_count);
    return is_open;
}

static void configuration_free(configuration *self)
{
    for (size_t i = 0; i <= self->settings->route_count; i++)
        live_route_close(&self->routes[i]);
    SSL_CTX_free(self->client_tls);
    SSL_CTX_free(self->upstream_tls);
    settings_free(self->settings);
    free(self);
}

configuration *configuration_new(settings *chosen, const configuration *previous, char *why)
{
    configuration *self = calloc(1, sizeof *self + (chosen->route_count + 1) * sizeof(live_route));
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
    configuration_free(self);
    return NULL;
}

configuration *configuration_hold(configuration *self)
{
    atomic_fetch_add_explicit(&self->holders, 1, memory_order_relaxed);
    return self;
}

void configuration_release(configuration *self)
{
    if (self && --self->holders == 0)
        configuration_free(self);
}

void configuration_write_metrics(const configuration *self, buffer *out)
{
    size_t count = self->settings->route_count + 1;
    route_report *reports = calloc(count, sizeof *reports);
    out->has_failed |= !reports;
    if (!reports)
        return;
    for (size_t i = 0; i < count; i++) {
        const live_route *one = &self->routes[i];
        reports[i] = (route_report){.name = one->rules->name,
                                    .counts = route_part_of(one, PART_METRICS),
                                    .budget = route_part_of(one, PART_BUDGET),
                                    .breaker = route_part_of(one, PART_BREAKER),
                                    .has_concurrency = one->parts[PART_ADMISSION] != NULL};
        reports[i].has_rate = one->parts[PART_RATE] != NULL;
        if (reports[i].has_rate)
            again_rate_read(route_part_of(one, PART_RATE), again_now(), &reports[i].rate);
        reports[i].has_hedge = one->parts[PART_HEDGE] != NULL;
        if (reports[i].has_hedge)
            again_hedge_read(route_part_of(one, PART_HEDGE), &reports[i].hedge);
        if (reports[i].has_concurrency)
            reports[i].concurrency = admission_read(route_part_of(one, PART_ADMISSION));
    }
    route_metrics_write(reports, count, out);
    free(reports);
}
