/* Each of a route's guards comes from one of three places. A route that does not set it shares the
 * default route's. One that sets it as it did before a reload keeps what it had, with all that the
 * guard has learnt. Otherwise a new one is made. */
#include "route/live_settings.h"

#include "flags.h"
#include "net/tls.h"
#include "route/caller_rates.h"
#include "route/router.h"

#include <stdlib.h>

static bool is_default(const route *self)
{
    return self->line == 0;
}

const char *route_budget_file(const route *self)
{
    return self->budget.place ? self->budget.place : "";
}

/* A rate is shared through a file only if the same level of the settings, the top or this route,
 * also names a budget. */
const char *route_rate_file(const route *self)
{
    return is_default(self) || self->has_own_budget ? route_budget_file(self) : "";
}

/* ---- Counting holders ---- */

static bool hold(atomic_int **holders, atomic_int *shared)
{
    *holders = shared;
    if (shared)
        ++*shared;
    return true;
}

/* For a part that was just made, or that is NULL because memory ran out. */
static bool hold_new(atomic_int **holders, const void *part, char *why)
{
    if (!part || !(*holders = malloc(sizeof **holders)))
        return refuse_value(why, "out of memory");
    atomic_init(*holders, 1);
    return true;
}

/* Whether the part is now to be freed. One without a count never had a second holder. */
static bool release(atomic_int *holders)
{
    if (holders && --*holders > 0)
        return false;
    free(holders);
    return true;
}

#define SHARE(self, from, part)                                                                    \
    ((self)->part = (from)->part, hold(&(self)->holders.part, (from)->holders.part))

/* ---- Which guards a reload keeps ---- */

static bool keeps_budget(const route *now, const route *old)
{
    const budget_choice *a = &now->budget, *b = &old->budget;
    return (is_default(old) || old->has_own_budget) && a->off == b->off &&
           strcmp(route_budget_file(now), route_budget_file(old)) == 0 &&
           strcmp(budget_settings_text(a).text, budget_settings_text(b).text) == 0;
}

static bool keeps_breaker(const route *now, const route *old)
{
    char first[WHY_SIZE], second[WHY_SIZE];
    again_breaker_format(&now->breaker, first, sizeof first);
    again_breaker_format(&old->breaker, second, sizeof second);
    return (is_default(old) || old->has_own_breaker) && now->has_breaker == old->has_breaker &&
           strcmp(first, second) == 0;
}

static bool keeps_rate(const route *now, const route *old)
{
    return (is_default(old) || old->has_own_rate) &&
           now->rate.has_settings == old->rate.has_settings &&
           strcmp(route_rate_file(now), route_rate_file(old)) == 0 &&
           strcmp(rate_settings_text(&now->rate.settings).text,
                  rate_settings_text(&old->rate.settings).text) == 0;
}

static bool keeps_hedge(const route *now, const route *old)
{
    return (is_default(old) || old->has_own_hedge) && now->has_hedge == old->has_hedge &&
           now->hedge_delay == old->hedge_delay;
}

/* A new guard would not count the requests that are at the upstream, so the old one is kept even if
 * its limit changes. */
static bool keeps_admission(const route *now, const route *old)
{
    return (is_default(old) || old->has_own_concurrency) &&
           now->has_concurrency == old->has_concurrency;
}

/* ---- Opening each part ---- */

/* `default_route` is NULL for the default route itself. `old` is the route of the same name before
 * a reload, or NULL. */
typedef struct sources {
    const live_route *default_route, *old;
    const char *service; /* its name, or NULL */
} sources;

static bool open_budget(live_route *self, sources from, char *why)
{
    const route *wanted = self->configured;
    if (from.default_route && !wanted->has_own_budget)
        return SHARE(self, from.default_route, budget);
    if (from.old && keeps_budget(wanted, from.old->configured))
        return SHARE(self, from.old, budget);
    if (wanted->budget.place) {
        if (!budget_try_open(&wanted->budget, &self->budget, why))
            return false;
    } else if (wanted->budget.off) {
        return true;
    } else if ((self->budget = malloc(sizeof *self->budget))) {
        again_budget_init(self->budget, &wanted->budget.settings);
    }
    return hold_new(&self->holders.budget, self->budget, why);
}

static bool open_breaker(live_route *self, sources from, char *why)
{
    const route *wanted = self->configured;
    if (from.default_route && !wanted->has_own_breaker)
        return SHARE(self, from.default_route, breaker);
    if (from.old && keeps_breaker(wanted, from.old->configured))
        return SHARE(self, from.old, breaker);
    if (!wanted->has_breaker)
        return true;
    if ((self->breaker = malloc(sizeof *self->breaker)))
        again_breaker_init(self->breaker, &wanted->breaker);
    return hold_new(&self->holders.breaker, self->breaker, why);
}

static bool open_rate(live_route *self, sources from, char *why)
{
    const route *wanted = self->configured;
    if (from.default_route && !wanted->has_own_rate)
        return SHARE(self, from.default_route, rate) && SHARE(self, from.default_route, callers);
    if (from.old && keeps_rate(wanted, from.old->configured))
        return SHARE(self, from.old, rate) && SHARE(self, from.old, callers);
    if (!wanted->rate.has_settings)
        return true;
    if (*route_rate_file(wanted)) {
        if (!rate_try_open(&wanted->rate, &wanted->budget, &self->rate, why))
            return false;
    } else if ((self->rate = malloc(sizeof *self->rate))) {
        again_rate_init(self->rate, &wanted->rate.settings);
    }
    if (!hold_new(&self->holders.rate, self->rate, why))
        return false;
    self->callers = caller_rates_new();
    return hold_new(&self->holders.callers, self->callers, why);
}

static bool open_hedge(live_route *self, sources from, char *why)
{
    const route *wanted = self->configured;
    if (from.default_route && !wanted->has_own_hedge)
        return SHARE(self, from.default_route, hedge);
    if (from.old && keeps_hedge(wanted, from.old->configured))
        return SHARE(self, from.old, hedge);
    if (!wanted->has_hedge)
        return true;
    if ((self->hedge = malloc(sizeof *self->hedge)))
        again_hedge_init(self->hedge, &(again_hedge_settings){.delay = wanted->hedge_delay});
    return hold_new(&self->holders.hedge, self->hedge, why);
}

/* A full queue must leave connections for other callers, who can then take a place from the one
 * with the most. And it may use only half of --max-memory, apart from the bodies. */
static again_concurrency_settings admission_settings(const settings *all, const route *wanted)
{
    enum { WAITER_SIZE = 8 << 10 }; /* about: a connection, a usual head and an exchange */
    int64_t most = all->limits.max_connections - all->limits.max_connections / 8;
    int64_t fitting = all->max_memory / 2 / WAITER_SIZE;
    return (again_concurrency_settings){.limit = wanted->concurrency,
                                        .max_queued = most < fitting ? most : fitting};
}

static bool open_admission(live_route *self, sources from, char *why)
{
    const route *wanted = self->configured;
    if (from.default_route && !wanted->has_own_concurrency)
        return SHARE(self, from.default_route, admission);
    if (from.old && keeps_admission(wanted, from.old->configured))
        return SHARE(self, from.old, admission);
    if (!wanted->has_concurrency)
        return true;
    char name[WHY_SIZE];
    (void)snprintf(name, sizeof name, "%s%s%s", wanted->name, from.service ? " of " : "",
                   from.service ? from.service : "");
    self->admission = admission_new(name);
    return hold_new(&self->holders.admission, self->admission, why);
}

static bool open_metrics(live_route *self, sources from, char *why)
{
    if (from.old)
        return SHARE(self, from.old, metrics);
    self->metrics = route_metrics_new();
    return hold_new(&self->holders.metrics, self->metrics, why);
}

/* ---- One route ---- */

static bool live_route_open(live_route *self, const route *configured, sources from, char *why)
{
    self->configured = configured;
    return open_metrics(self, from, why) && open_budget(self, from, why) &&
           open_breaker(self, from, why) && open_admission(self, from, why) &&
           open_rate(self, from, why) && open_hedge(self, from, why);
}

/* Gives its settings to the concurrency guard, once the reload can no longer fail. */
static void live_route_activate(const live_route *self, const settings *all)
{
    const route *wanted = self->configured;
    again_concurrency_settings chosen = admission_settings(all, wanted);
    if (self->admission && (is_default(wanted) || wanted->has_own_concurrency))
        admission_configure(self->admission, &chosen);
}

/* The settings say whether a guard is in a file. That is right only for a route that set the guard,
 * and such a route is its last holder as long as the default route is closed last. */
static void live_route_close(live_route *self)
{
    if (self->budget && release(self->holders.budget)) {
        if (*route_budget_file(self->configured))
            again_budget_unmap(self->budget);
        else
            free(self->budget);
    }
    if (self->rate && release(self->holders.rate)) {
        if (*route_rate_file(self->configured))
            again_rate_unmap(self->rate);
        else
            free(self->rate);
    }
    if (self->callers && release(self->holders.callers))
        caller_rates_free(self->callers);
    if (self->admission && release(self->holders.admission))
        admission_free(self->admission);
    if (release(self->holders.breaker))
        free(self->breaker);
    if (release(self->holders.hedge))
        free(self->hedge);
    if (release(self->holders.metrics))
        free(self->metrics);
}

/* ---- The whole ---- */

bool settings_open_tls(const settings *self, SSL_CTX **clients, SSL_CTX **upstream, char *why)
{
    *clients = *upstream = NULL;
    if (self->tls_cert) {
        *clients = tls_context_for_clients(self->tls_cert, self->tls_key, why, WHY_SIZE);
        if (!*clients)
            return false;
    }
    health_url page;
    bool probes_with_tls =
        self->health_path && health_url_read(self->health_path, &page) && page.scheme == TLS_SCHEME;
    if (!origin_list_has_tls(&self->upstreams) && !probes_with_tls)
        return true;
    *upstream = tls_context_for_upstream(self->cacert, self->upstream_cert, self->upstream_key, why,
                                         WHY_SIZE);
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
    sources from = {NULL, find_route_by_name(previous, &chosen->default_route), chosen->name};
    bool is_open = live_route_open(default_route, &chosen->default_route, from, why);
    from.default_route = default_route;
    for (size_t i = 0; is_open && i < chosen->route_count; i++) {
        from.old = find_route_by_name(previous, &chosen->routes[i]);
        is_open = live_route_open(&self->routes[i], &chosen->routes[i], from, why);
    }
    return is_open;
}

void live_settings_activate(const live_settings *self)
{
    for (size_t i = 0; i <= self->settings->route_count; i++)
        live_route_activate(&self->routes[i], self->settings);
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

const live_route *live_settings_find_route(const live_settings *self, const request *asked,
                                           const route **rules)
{
    size_t index = router_find(self->settings, asked->method, asked->target, &asked->fields, rules);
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
            caller_rates_read(one->callers, one->rate, &reports[i].callers, &reports[i].rate);
        reports[i].has_hedge = one->hedge != NULL;
        if (reports[i].has_hedge)
            again_hedge_read(one->hedge, &reports[i].hedge);
        if (reports[i].has_concurrency)
            reports[i].concurrency = admission_read(one->admission);
    }
    route_metrics_write(reports, count, out);
    free(reports);
}
