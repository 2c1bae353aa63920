/* Each guard comes from one of three places. A route that does not set it shares the default
 * route's. One that sets it as it did before a reload keeps what it had, with all that the guard
 * has learnt. Otherwise a new one is made. */
#include "route/live_route.h"

#include "flags.h"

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

/* What live_route_open was given. */
typedef struct sources {
    const live_route *default_route, *old;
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
    /* One request's retries must not be enough to refuse everyone else. */
    again_breaker_settings chosen = wanted->breaker;
    chosen.flags |= AGAIN_BREAKER_ONCE_PER_CALL;
    if ((self->breaker = malloc(sizeof *self->breaker)))
        again_breaker_init(self->breaker, &chosen);
    return hold_new(&self->holders.breaker, self->breaker, why);
}

static bool open_rate(live_route *self, sources from, char *why)
{
    const route *wanted = self->configured;
    if (from.default_route && !wanted->has_own_rate)
        return SHARE(self, from.default_route, rate);
    if (from.old && keeps_rate(wanted, from.old->configured))
        return SHARE(self, from.old, rate);
    if (!wanted->rate.has_settings)
        return true;
    if (*route_rate_file(wanted)) {
        if (!rate_try_open(&wanted->rate, &wanted->budget, &self->rate, why))
            return false;
    } else if ((self->rate = malloc(sizeof *self->rate))) {
        again_rate_init(self->rate, &wanted->rate.settings);
    }
    return hold_new(&self->holders.rate, self->rate, why);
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

static again_concurrency_settings admission_settings(const route *wanted)
{
    return (again_concurrency_settings){
        .limit = wanted->concurrency,
        .queue_timeout = wanted->queue_timeout ? wanted->queue_timeout : AGAIN_ZERO};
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
    again_concurrency_settings chosen = admission_settings(wanted);
    self->admission = admission_new(wanted->name, &chosen);
    return hold_new(&self->holders.admission, self->admission, why);
}

static bool open_metrics(live_route *self, sources from, char *why)
{
    if (from.old)
        return SHARE(self, from.old, metrics);
    self->metrics = route_metrics_new();
    return hold_new(&self->holders.metrics, self->metrics, why);
}

/* ---- The whole ---- */

bool live_route_open(live_route *self, const route *configured, const live_route *default_route,
                     const live_route *old, char *why)
{
    sources from = {default_route, old};
    self->configured = configured;
    return open_metrics(self, from, why) && open_budget(self, from, why) &&
           open_breaker(self, from, why) && open_admission(self, from, why) &&
           open_rate(self, from, why) && open_hedge(self, from, why);
}

void live_route_activate(const live_route *self)
{
    const route *wanted = self->configured;
    again_concurrency_settings chosen = admission_settings(wanted);
    if (self->admission && (is_default(wanted) || wanted->has_own_concurrency))
        admission_configure(self->admission, &chosen);
}

/* The settings say whether a guard is in a file. That is right only for a route that set the guard,
 * and such a route is its last holder as long as the default route is closed last. */
void live_route_close(live_route *self)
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
    if (self->admission && release(self->holders.admission))
        admission_free(self->admission);
    if (release(self->holders.breaker))
        free(self->breaker);
    if (release(self->holders.hedge))
        free(self->hedge);
    if (release(self->holders.metrics))
        free(self->metrics);
}
