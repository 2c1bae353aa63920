/* Each kind of part answers three questions: whether a route has one of its own, whether two routes
 * give it the same settings, and how to make it. live_route_open uses the answers to share a part
 * with the default route, to keep it across a reload, or to make a new one. */
#include "exchange/live_route.h"

#include "exchange/admission.h"
#include "flags.h"
#include "observe/metrics.h"

/* Each `open` leaves *out NULL for a guard that is off, and returns false if it fails. */
typedef struct part_kind {
    bool (*is_own)(const route *rules);
    bool (*is_unchanged)(const route *one, const route *other);
    bool (*open)(const route *rules, shared **out, char *why);
} part_kind;

static bool share(void *value, void (*destroy)(void *), shared **out, char *why)
{
    *out = shared_new(value, destroy);
    return *out || refuse_value(why, "out of memory");
}

/* ---- The counters ---- */

static bool has_own_metrics(const route *rules)
{
    (void)rules;
    return true;
}

static bool has_same_name(const route *one, const route *other)
{
    return strcmp(one->name, other->name) == 0;
}

static bool open_metrics(const route *rules, shared **out, char *why)
{
    (void)rules;
    return share(route_metrics_new(), free, out, why);
}

/* ---- The budget ---- */

static bool has_own_budget(const route *rules)
{
    return rules->has_own_budget;
}

static bool has_same_budget(const route *one, const route *other)
{
    const budget_choice *a = &one->budget, *b = &other->budget;
    return a->off == b->off && strcmp(a->place ? a->place : "", b->place ? b->place : "") == 0 &&
           strcmp(budget_settings_text(a).text, budget_settings_text(b).text) == 0;
}

static void unmap_budget(void *budget)
{
    again_budget_unmap(budget);
}

static bool open_budget(const route *rules, shared **out, char *why)
{
    again_budget *budget;
    if (rules->budget.place)
        return budget_try_open(&rules->budget, &budget, why) &&
               share(budget, unmap_budget, out, why);
    if (rules->budget.off)
        return true;
    if ((budget = malloc(sizeof *budget)))
        again_budget_init(budget, &rules->budget.settings);
    return share(budget, free, out, why);
}

/* ---- The breaker ---- */

static bool has_own_breaker(const route *rules)
{
    return rules->has_own_breaker;
}

static bool has_same_breaker(const route *one, const route *other)
{
    char first[WHY_SIZE], second[WHY_SIZE];
    again_breaker_format(&one->breaker, first, sizeof first);
    again_breaker_format(&other->breaker, second, sizeof second);
    return one->has_breaker == other->has_breaker && strcmp(first, second) == 0;
}

static bool open_breaker(const route *rules, shared **out, char *why)
{
    if (!rules->has_breaker)
        return true;
    /* One request's retries must not be enough to refuse everyone else. */
    again_breaker_settings chosen = rules->breaker;
    chosen.flags |= AGAIN_BREAKER_ONCE_PER_CALL;
    again_breaker *breaker = malloc(sizeof *breaker);
    if (breaker)
        again_breaker_init(breaker, &chosen);
    return share(breaker, free, out, why);
}

/* ---- The concurrency limit ---- */

static bool has_own_admission(const route *rules)
{
    return rules->has_own_concurrency;
}

/* A new guard would not count the requests at the upstream, so the old one gets the new settings.
 */
static bool has_same_admission(const route *one, const route *other)
{
    return one->has_concurrency == other->has_concurrency;
}

static again_concurrency_settings admission_settings(const route *rules)
{
    return (again_concurrency_settings){.limit = rules->concurrency,
                                        .queue_timeout = rules->queue_timeout ? rules->queue_timeout
                                                                              : AGAIN_ZERO};
}

static bool open_admission(const route *rules, shared **out, char *why)
{
    again_concurrency_settings chosen = admission_settings(rules);
    return !rules->has_concurrency ||
           share(admission_new(rules->name, &chosen), admission_free, out, why);
}

/* ---- The rate ---- */

static bool has_own_rate(const route *rules)
{
    return rules->has_own_rate;
}

/* A rate is shared through a file only if the same level of the settings, the top or this route,
 * also names a budget. Returns that name, or an empty one. */
static const char *rate_file(const route *rules)
{
    bool is_same_level = rules->line == 0 || rules->has_own_budget;
    return is_same_level && rules->budget.place ? rules->budget.place : "";
}

static bool has_same_rate(const route *one, const route *other)
{
    return one->rate.has_settings == other->rate.has_settings &&
           strcmp(rate_file(one), rate_file(other)) == 0 &&
           strcmp(rate_settings_text(&one->rate.settings).text,
                  rate_settings_text(&other->rate.settings).text) == 0;
}

static void unmap_rate(void *rate)
{
    again_rate_unmap(rate);
}

static bool open_rate(const route *rules, shared **out, char *why)
{
    again_rate *rate;
    if (!rules->rate.has_settings)
        return true;
    if (*rate_file(rules))
        return rate_try_open(&rules->rate, &rules->budget, &rate, why) &&
               share(rate, unmap_rate, out, why);
    if ((rate = malloc(sizeof *rate)))
        again_rate_init(rate, &rules->rate.settings);
    return share(rate, free, out, why);
}

/* ---- The hedge ---- */

static bool has_own_hedge(const route *rules)
{
    return rules->has_own_hedge;
}

static bool has_same_hedge(const route *one, const route *other)
{
    return one->has_hedge == other->has_hedge && one->hedge_delay == other->hedge_delay;
}

static bool open_hedge(const route *rules, shared **out, char *why)
{
    if (!rules->has_hedge)
        return true;
    again_hedge *hedge = malloc(sizeof *hedge);
    if (hedge)
        again_hedge_init(hedge, &(again_hedge_settings){.delay = rules->hedge_delay});
    return share(hedge, free, out, why);
}

/* ---- Routes ---- */

const char *route_guard_file(const route *rules, route_part part)
{
    if (part == PART_RATE)
        return rate_file(rules);
    return rules->budget.place ? rules->budget.place : "";
}

static const part_kind part_kinds[ROUTE_PARTS] = {
    [PART_METRICS] = {has_own_metrics, has_same_name, open_metrics},
    [PART_BUDGET] = {has_own_budget, has_same_budget, open_budget},
    [PART_BREAKER] = {has_own_breaker, has_same_breaker, open_breaker},
    [PART_ADMISSION] = {has_own_admission, has_same_admission, open_admission},
    [PART_RATE] = {has_own_rate, has_same_rate, open_rate},
    [PART_HEDGE] = {has_own_hedge, has_same_hedge, open_hedge},
};

bool live_route_open(live_route *self, const live_route *default_route, const live_route *old,
                     char *why)
{
    for (route_part part = 0; part < ROUTE_PARTS; part++) {
        const part_kind *kind = &part_kinds[part];
        if (default_route && !kind->is_own(self->rules))
            self->parts[part] = shared_hold(default_route->parts[part]);
        else if (old && (!default_route || kind->is_own(old->rules)) &&
                 kind->is_unchanged(self->rules, old->rules))
            self->parts[part] = shared_hold(old->parts[part]);
        else if (!kind->open(self->rules, &self->parts[part], why))
            return false;
    }
    return true;
}

void live_route_activate(const live_route *self, bool is_default)
{
    again_concurrency_settings chosen = admission_settings(self->rules);
    if (self->parts[PART_ADMISSION] && (is_default || has_own_admission(self->rules)))
        admission_configure(route_part_of(self, PART_ADMISSION), &chosen);
}

void live_route_close(live_route *self)
{
    for (route_part part = 0; part < ROUTE_PARTS; part++)
        shared_release(self->parts[part]);
}
