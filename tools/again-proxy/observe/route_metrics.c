#include "observe/metrics.h"

#include "observe/record.h"
#include "observe/series.h"

#include <again/again.h>
#include <stdlib.h>

struct route_metrics {
    request_counts requests;
    counter retries[STATUS_LIMIT]; /* by status or failure_cause */
};

route_metrics *route_metrics_new(void)
{
    return calloc(1, sizeof(route_metrics));
}

void route_metrics_count_request(route_metrics *self, const request_record *ended)
{
    request_counts_add(&self->requests, ended);
}

void route_metrics_count_retry(route_metrics *self, int cause)
{
    counter_add(&self->retries[(unsigned)cause % STATUS_LIMIT], 1);
}

static void write_requests(series to, const route_report *route)
{
    series_write_statuses(to, &route->counts->requests);
}

static void write_attempts(series to, const route_report *route)
{
    series_write_value(to, (double)route->counts->requests.attempts);
}

static void write_stops(series to, const route_report *route)
{
    series_write_stops(to, &route->counts->requests);
}

static void write_latency(series to, const route_report *route)
{
    series_write_latency(to, &route->counts->requests);
}

static void write_retries(series to, const route_report *route)
{
    for (int cause = 0; cause < STATUS_LIMIT; cause++)
        if (route->counts->retries[cause])
            series_write_labelled(to, "cause", cause_label(cause).text,
                                  route->counts->retries[cause]);
}

static void write_budget(series to, const route_report *route)
{
    if (!route->budget)
        return;
    again_budget_status budget;
    again_budget_read(route->budget, again_now(), &budget);
    series_write_value(to, budget.available);
}

static void write_breaker(series to, const route_report *route)
{
    if (!route->breaker)
        return;
    again_breaker_status breaker;
    again_breaker_read(route->breaker, &breaker);
    series_write_value(to, breaker.is_open);
}

static void write_limit(series to, const route_report *route)
{
    if (route->has_concurrency && route->concurrency.limit != AGAIN_UNLIMITED)
        series_write_value(to, (double)route->concurrency.limit);
}

static void write_in_flight(series to, const route_report *route)
{
    if (route->has_concurrency)
        series_write_value(to, (double)route->concurrency.in_flight);
}

static void write_queued(series to, const route_report *route)
{
    if (route->has_concurrency)
        series_write_value(to, (double)route->concurrency.queued);
}

static void write_refused(series to, const route_report *route)
{
    if (route->has_concurrency)
        series_write_value(to, (double)route->concurrency.refused);
}

static void write_rate(series to, const route_report *route)
{
    if (route->has_rate && route->rate.per_second != 0)
        series_write_value(to, route->rate.per_second);
}

static void write_rate_pause(series to, const route_report *route)
{
    if (route->has_rate)
        series_write_value(to, (double)route->rate.pause / 1e9);
}

static void write_rate_queued(series to, const route_report *route)
{
    if (route->has_rate)
        series_write_value(to, (double)route->rate.queued);
}

static void write_throttles(series to, const route_report *route)
{
    if (route->has_rate)
        series_write_value(to, (double)route->rate.throttles);
}

static void write_rate_refused(series to, const route_report *route)
{
    if (route->has_rate)
        series_write_value(to, (double)route->rate.refused);
}

static void write_hedge_delay(series to, const route_report *route)
{
    if (route->has_hedge && route->hedge.delay != AGAIN_UNLIMITED)
        series_write_value(to, (double)route->hedge.delay / 1e9);
}

static void write_hedges(series to, const route_report *route)
{
    if (route->has_hedge)
        series_write_value(to, (double)route->hedge.hedges);
}

static void write_hedge_wins(series to, const route_report *route)
{
    if (route->has_hedge)
        series_write_value(to, (double)route->hedge.wins);
}

void route_metrics_write(const route_report *routes, size_t count, buffer *out)
{
    static const struct {
        const char *name, *type, *meaning;
        void (*write)(series to, const route_report *route);
    } all[] = {
        {"route_requests_total", "counter", "Requests, by route and status.", write_requests},
        {"route_attempts_total", "counter", "Attempts at the upstream, by route.", write_attempts},
        {"route_stops_total", "counter", "Calls, by route and why they ended.", write_stops},
        {"route_latency_seconds", "histogram", "From a request's first line to its reply's.",
         write_latency},
        {"route_retries_total", "counter", "Retries, by route and what failed.", write_retries},
        {"route_budget_available", "gauge", "Retries left in a route's budget.", write_budget},
        {"route_breaker_open", "gauge", "Whether a route's breaker is open.", write_breaker},
        {"route_concurrency_limit", "gauge", "A route's limit, while it has one.", write_limit},
        {"route_concurrency_in_flight", "gauge", "Places that are taken.", write_in_flight},
        {"route_concurrency_queued", "gauge", "Requests that wait for a place.", write_queued},
        {"route_concurrency_refused_total", "counter", "Waits for a place that failed.",
         write_refused},
        {"route_rate_limit", "gauge", "A route's attempts a second, while limited.", write_rate},
        {"route_rate_pause_seconds", "gauge", "What is left of a pause.", write_rate_pause},
        {"route_rate_queued", "gauge", "Requests that wait for a turn.", write_rate_queued},
        {"route_rate_throttles_total", "counter", "Throttles from the upstream.", write_throttles},
        {"route_rate_refused_total", "counter", "Turns that were too late.", write_rate_refused},
        {"route_hedge_delay_seconds", "gauge", "The wait before a hedge.", write_hedge_delay},
        {"route_hedges_total", "counter", "Hedges that were sent.", write_hedges},
        {"route_hedge_wins_total", "counter", "Hedges that gave the answer.", write_hedge_wins},
    };
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        series to = series_begin(out, all[i].name, all[i].type, all[i].meaning);
        to.label = "route";
        for (size_t j = 0; j < count; j++) {
            to.value = routes[j].name;
            all[i].write(to, &routes[j]);
        }
    }
}
