/* Counts are atomic, so that workers need no lock. Everything else is read when the page is asked
 * for. Prometheus's text format wants all samples of a metric together, so the page is written
 * metric by metric, and within each route by route. */
#include "observe/metrics.h"

#include "http/message.h"

#include <again/again.h>
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#define PREFIX "again_proxy_"

static const struct {
    int most_ms;
    const char *label;
} buckets[] = {{1, "0.001"}, {5, "0.005"},  {10, "0.01"},  {25, "0.025"}, {50, "0.05"},
               {100, "0.1"}, {250, "0.25"}, {500, "0.5"},  {1000, "1"},   {2500, "2.5"},
               {5000, "5"},  {10000, "10"}, {30000, "30"}, {60000, "60"}, {0, "+Inf"}};

enum { REASONS = AGAIN_STOP_RATE + 1, LATENCY_BUCKETS = COUNT_OF(buckets) };

typedef _Atomic uint64_t counter;

typedef struct request_counts {
    counter attempts, latency_sum_us;
    counter latencies[LATENCY_BUCKETS]; /* each request is in one only */
    counter stops[REASONS], statuses[STATUS_LIMIT];
} request_counts;

struct metrics {
    request_counts requests;
    counter retries, late_replies, scope_fallbacks, keys[KEY_STATES], problems[PROBLEM_KINDS];
    counter ignored_signals;
};

struct route_metrics {
    request_counts requests;
    counter retries[STATUS_LIMIT]; /* by status or failure_cause */
    counter grpc_statuses[GRPC_STATUSES];
    counter waits[WAIT_CAUSES], wait_sums_us[WAIT_CAUSES];
};

/* ---- Labels ---- */

static label_text status_label(int status)
{
    label_text label;
    snprintf(label.text, sizeof label.text, "%d", status);
    return label;
}

label_text cause_label(int cause)
{
    static const label_text names[CAUSES] = {
        [CAUSE_DNS] = {"dns"},
        [CAUSE_CONNECT] = {"connect"},
        [CAUSE_TLS] = {"tls"},
        [CAUSE_TIMEOUT] = {"timeout"},
        [CAUSE_RESET] = {"reset"},
        [CAUSE_BAD_REPLY] = {"bad-reply"},
        [CAUSE_CANCELLED] = {"cancelled"},
        [CAUSE_LOCAL] = {"local"},
    };
    const char *of_grpc = again_grpc_status_name(cause - FIRST_GRPC_CAUSE);
    if (of_grpc) {
        label_text label;
        (void)snprintf(label.text, sizeof label.text, "%s", of_grpc);
        return label;
    }
    return cause >= CAUSE_DNS && cause < CAUSES ? names[cause] : status_label(cause);
}

const char *wait_cause_name(wait_cause cause)
{
    static const char *const names[WAIT_CAUSES] = {
        [WAIT_FOR_LIMIT] = "limit", [WAIT_FOR_OVERLOAD] = "overload", [WAIT_FOR_OUTAGE] = "outage"};
    return names[cause];
}

const char *key_state_name(key_state state)
{
    static const char *const names[KEY_STATES] = {
        [KEY_STATE_COMPLETED] = "completed",
        [KEY_STATE_RELEASED] = "released",
        [KEY_STATE_LEFT_IN_DOUBT] = "left-in-doubt",
        [KEY_STATE_REPLAYED] = "replayed",
        [KEY_STATE_BUSY] = "busy",
        [KEY_STATE_MISMATCH] = "mismatch",
        [KEY_STATE_USED] = "used",
        [KEY_STATE_IN_DOUBT] = "in-doubt",
        [KEY_STATE_STORE_DOWN] = "store-down",
        [KEY_STATE_REFUSED] = "refused",
    };
    return names[state];
}

/* ---- Counting ---- */

static void counter_add(counter *self, uint64_t amount)
{
    atomic_fetch_add_explicit(self, amount, memory_order_relaxed);
}

static void count_latency(request_counts *self, again_ns latency)
{
    size_t bucket = 0;
    while (bucket < LATENCY_BUCKETS - 1 && latency > AGAIN_MS(buckets[bucket].most_ms))
        bucket++;
    counter_add(&self->latencies[bucket], 1);
    if (latency > 0)
        counter_add(&self->latency_sum_us, (uint64_t)latency / 1000);
}

static void request_counts_add(request_counts *self, const request_record *ended)
{
    counter_add(&self->statuses[(unsigned)ended->status % STATUS_LIMIT], 1);
    count_latency(self, ended->answered - ended->began);
    if (ended->call) {
        assert((unsigned)ended->call->reason < REASONS);
        counter_add(&self->stops[ended->call->reason], 1);
        counter_add(&self->attempts, (uint64_t)ended->call->attempts);
    }
}

metrics *metrics_new(void)
{
    return calloc(1, sizeof(metrics));
}

void metrics_free(metrics *self)
{
    free(self);
}

void metrics_count_request(metrics *self, const request_record *ended)
{
    request_counts_add(&self->requests, ended);
    if (ended->call && ended->call->attempts > 1)
        counter_add(&self->retries, (uint64_t)ended->call->attempts - 1);
    if (ended->key_state != KEY_STATE_NONE)
        counter_add(&self->keys[ended->key_state], 1);
    if (ended->lacks_named_scope)
        counter_add(&self->scope_fallbacks, 1);
    if (ended->problem != NO_PROBLEM)
        metrics_count_problem(self, ended->problem);
}

void metrics_count_problem(metrics *self, problem kind)
{
    counter_add(&self->problems[kind], 1);
}

void metrics_count_late_reply(metrics *self)
{
    counter_add(&self->late_replies, 1);
}

void metrics_count_ignored_signals(metrics *self, int count)
{
    counter_add(&self->ignored_signals, (uint64_t)count);
}

route_metrics *route_metrics_new(void)
{
    return calloc(1, sizeof(route_metrics));
}

void route_metrics_count_request(route_metrics *self, const request_record *ended)
{
    request_counts_add(&self->requests, ended);
    if (ended->grpc_status != NO_GRPC_STATUS)
        counter_add(&self->grpc_statuses[ended->grpc_status], 1);
    if (ended->waited <= 0)
        return;
    counter_add(&self->waits[ended->waited_for], 1);
    counter_add(&self->wait_sums_us[ended->waited_for], (uint64_t)ended->waited / 1000);
}

void route_metrics_count_retry(route_metrics *self, int cause)
{
    counter_add(&self->retries[(unsigned)cause % STATUS_LIMIT], 1);
}

/* ---- The text format ---- */

/* Where the samples of one metric go. They all carry the label, unless it is NULL. */
typedef struct series {
    buffer *out;
    const char *name, *label, *value;
} series;

/* All samples of the metric must follow, with no other between. */
static series series_begin(buffer *out, const char *name, const char *type, const char *meaning)
{
    buffer_printf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, meaning, name,
                  type);
    return (series){.out = out, .name = name};
}

static void write_label(buffer *out, const char *before, const char *label, const char *value)
{
    buffer_add_text(out, before);
    buffer_add_text(out, label);
    buffer_add_text(out, "=\"");
    for (const char *at = value; *at; at++) {
        if (strchr("\\\"\n", *at))
            buffer_add_text(out, "\\");
        buffer_add(out, *at == '\n' ? "n" : at, 1);
    }
    buffer_add_text(out, "\"");
}

/* All of a sample that comes before its number. `label` may be NULL. */
static void write_name(series self, const char *suffix, const char *label, const char *value)
{
    buffer_add_text(self.out, PREFIX);
    buffer_add_text(self.out, self.name);
    buffer_add_text(self.out, suffix);
    if (self.label)
        write_label(self.out, "{", self.label, self.value);
    if (label)
        write_label(self.out, self.label ? "," : "{", label, value);
    buffer_add_text(self.out, self.label || label ? "} " : " ");
}

static void write_count(buffer *out, uint64_t count)
{
    buffer_add_number(out, count);
    buffer_add_text(out, "\n");
}

static void series_write_value(series self, double value)
{
    write_name(self, "", NULL, NULL);
    buffer_printf(self.out, "%.15g\n", value);
}

static void series_write_labelled(series self, const char *label, const char *value, uint64_t count)
{
    write_name(self, "", label, value);
    write_count(self.out, count);
}

static void series_write_statuses(series self, const request_counts *counts)
{
    for (int status = 0; status < STATUS_LIMIT; status++)
        if (counts->statuses[status] || status == 200)
            series_write_labelled(self, "status", status_label(status).text,
                                  counts->statuses[status]);
}

static void series_write_stops(series self, const request_counts *counts)
{
    for (int reason = 0; reason < REASONS; reason++)
        series_write_labelled(self, "reason", again_reason_name((again_reason)reason),
                              counts->stops[reason]);
}

static void series_write_latency(series self, const request_counts *counts)
{
    uint64_t count = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        count += counts->latencies[i];
        write_name(self, "_bucket", "le", buckets[i].label);
        write_count(self.out, count);
    }
    write_name(self, "_sum", NULL, NULL);
    buffer_printf(self.out, "%.6f\n", (double)counts->latency_sum_us / 1e6);
    write_name(self, "_count", NULL, NULL);
    write_count(self.out, count);
}

/* ---- The whole proxy ---- */

static void write_one(buffer *out, const char *name, const char *type, const char *meaning,
                      double value)
{
    series_write_value(series_begin(out, name, type, meaning), value);
}

static series begin_problems(buffer *out)
{
    return series_begin(out, "problems_total", "counter", "Errors of the proxy's own, by type.");
}

static void write_labelled_counters(const metrics *self, buffer *out)
{
    series to =
        series_begin(out, "requests_total", "counter", "Requests, by the status of their reply.");
    series_write_statuses(to, &self->requests);
    to = series_begin(out, "stops_total", "counter", "Calls to the upstream, by why they ended.");
    series_write_stops(to, &self->requests);
    to = series_begin(out, "keys_total", "counter", "Keyed requests, by how they ended.");
    for (key_state state = KEY_STATE_NONE + 1; state < KEY_STATES; state++)
        series_write_labelled(to, "state", key_state_name(state), self->keys[state]);
    to = begin_problems(out);
    for (problem kind = NO_PROBLEM + 1; kind < PROBLEM_KINDS; kind++)
        if (kind != UNKNOWN_HOST) /* no service has such a request */
            series_write_labelled(to, "type", problem_name(kind), self->problems[kind]);
}

void metrics_write_problems(const metrics *self, buffer *out)
{
    series to = begin_problems(out);
    for (problem kind = NO_PROBLEM + 1; kind < PROBLEM_KINDS; kind++)
        if (self->problems[kind])
            series_write_labelled(to, "type", problem_name(kind), self->problems[kind]);
}

static void write_guards(const again_budget *budget, const again_breaker *breaker, buffer *out)
{
    if (budget) {
        again_budget_status status;
        again_budget_read(budget, again_now(), &status);
        write_one(out, "budget_available", "gauge", "Retries left in the budget.",
                  status.available);
    }
    if (breaker) {
        again_breaker_status status;
        again_breaker_read(breaker, &status);
        write_one(out, "breaker_open", "gauge", "Whether the breaker is open.", status.is_open);
    }
}

void share_metrics_write(int requests, int64_t buffered_bytes, buffer *out)
{
    write_one(out, "service_requests", "gauge", "What counts against a service's max-connections.",
              requests);
    write_one(out, "service_buffered_bytes", "gauge", "What counts against a service's max-memory.",
              (double)buffered_bytes);
}

void gauges_write(const gauges *now, buffer *out)
{
    write_one(out, "connections", "gauge", "What counts against --max-connections.",
              now->connections);
    write_one(out, "buffered_bytes", "gauge", "What counts against --max-memory.",
              (double)now->buffered_bytes);
    if (now->log_lines_lost >= 0)
        write_one(out, "log_lines_lost_total", "counter", "Lines that the access log did not take.",
                  (double)now->log_lines_lost);
    if (now->spans_dropped >= 0)
        write_one(out, "spans_dropped_total", "counter", "Spans that the collector did not get.",
                  (double)now->spans_dropped);
    if (now->keys_in_doubt >= 0)
        write_one(out, "keys_in_doubt", "gauge", "Keys in doubt in the store, from any proxy.",
                  (double)now->keys_in_doubt);
    if (now->store_up >= 0)
        write_one(out, "store_up", "gauge", "Whether the key store works.", now->store_up);
    if (now->fleet_hosts > 0) {
        write_one(out, "fleet_up", "gauge", "Whether the fleet's server answers.",
                  now->is_fleet_up);
        write_one(out, "fleet_hosts", "gauge", "Hosts that share a budget or a rate.",
                  (double)now->fleet_hosts);
    }
    write_one(out, "reloads_total", "counter", "Reloads of the settings.", (double)now->reloads);
    write_one(out, "last_reload_ok", "gauge", "0 if the last reload failed, else 1.",
              now->last_reload_ok);
}

void metrics_write(const metrics *self, const again_budget *budget, const again_breaker *breaker,
                   buffer *out)
{
    write_labelled_counters(self, out);
    series_write_latency(series_begin(out, "latency_seconds", "histogram",
                                      "From a request's first line to its reply's."),
                         &self->requests);
    write_one(out, "attempts_total", "counter", "Attempts at the upstream.",
              (double)self->requests.attempts);
    write_one(out, "retries_total", "counter", "Attempts after the first.", (double)self->retries);
    write_one(out, "late_replies_total", "counter", "Keys that a reply settled after its timeout.",
              (double)self->late_replies);
    write_one(out, "scope_fallbacks_total", "counter",
              "Keyed requests that lacked the header, cookie or claim that names their scope.",
              (double)self->scope_fallbacks);
    write_one(out, "ignored_signals_total", "counter",
              "Deadlines and marks of a retry that were malformed, or over a minute in the past.",
              (double)self->ignored_signals);
    write_guards(budget, breaker, out);
}

/* ---- Routes ---- */

/* Writes the HELP and TYPE lines of a metric with samples for each route. */
static series begin_for_routes(buffer *out, const char *name, const char *type, const char *meaning)
{
    series to = series_begin(out, name, type, meaning);
    to.label = "route";
    return to;
}

static series of_route(series metric, const route_report *route)
{
    metric.value = route->name;
    return metric;
}

static void write_route_counts(const route_report *routes, const route_report *end, buffer *out)
{
    series to =
        begin_for_routes(out, "route_requests_total", "counter", "Requests, by route and status.");
    for (const route_report *one = routes; one < end; one++)
        series_write_statuses(of_route(to, one), &one->counts->requests);
    to = begin_for_routes(out, "route_attempts_total", "counter",
                          "Attempts at the upstream, by route.");
    for (const route_report *one = routes; one < end; one++)
        series_write_value(of_route(to, one), (double)one->counts->requests.attempts);
    to = begin_for_routes(out, "route_stops_total", "counter",
                          "Calls, by route and why they ended.");
    for (const route_report *one = routes; one < end; one++)
        series_write_stops(of_route(to, one), &one->counts->requests);
    to = begin_for_routes(out, "route_latency_seconds", "histogram",
                          "From a request's first line to its reply's.");
    for (const route_report *one = routes; one < end; one++)
        series_write_latency(of_route(to, one), &one->counts->requests);
    to = begin_for_routes(out, "route_retries_total", "counter",
                          "Retries, by route and what failed.");
    for (const route_report *one = routes; one < end; one++)
        for (int cause = 0; cause < STATUS_LIMIT; cause++)
            if (one->counts->retries[cause])
                series_write_labelled(of_route(to, one), "cause", cause_label(cause).text,
                                      one->counts->retries[cause]);
    to = begin_for_routes(out, "route_grpc_calls_total", "counter",
                          "gRPC calls, by route and status.");
    for (const route_report *one = routes; one < end; one++)
        for (int status = 0; status < GRPC_STATUSES; status++)
            if (one->counts->grpc_statuses[status])
                series_write_labelled(of_route(to, one), "status", again_grpc_status_name(status),
                                      one->counts->grpc_statuses[status]);
}

static void write_route_waits(const route_report *routes, const route_report *end, buffer *out)
{
    series to = begin_for_routes(out, "route_waits_total", "counter",
                                 "Requests that waited for a permit, by route and cause.");
    for (const route_report *one = routes; one < end; one++)
        for (wait_cause cause = 0; one->has_concurrency && cause < WAIT_CAUSES; cause++)
            series_write_labelled(of_route(to, one), "cause", wait_cause_name(cause),
                                  one->counts->waits[cause]);
    to = begin_for_routes(out, "route_wait_seconds_total", "counter", "How long they waited.");
    for (const route_report *one = routes; one < end; one++) {
        for (wait_cause cause = 0; one->has_concurrency && cause < WAIT_CAUSES; cause++) {
            write_name(of_route(to, one), "", "cause", wait_cause_name(cause));
            buffer_printf(out, "%.6f\n", (double)one->counts->wait_sums_us[cause] / 1e6);
        }
    }
}

static void write_route_states(const route_report *routes, const route_report *end, buffer *out)
{
    static const char *const names[] = {[AGAIN_SERVICE_WELL] = "well",
                                        [AGAIN_SERVICE_OVERLOADED] = "overloaded",
                                        [AGAIN_SERVICE_DOWN] = "down",
                                        [AGAIN_SERVICE_RECOVERING] = "recovering"};
    series to = begin_for_routes(out, "route_concurrency_state", "gauge",
                                 "1 for the state that the service is in, as a route sees it.");
    for (const route_report *one = routes; one < end; one++)
        for (size_t state = 0; one->has_concurrency && state < COUNT_OF(names); state++)
            series_write_labelled(of_route(to, one), "state", names[state],
                                  state == one->concurrency.state);
}

/* One of the metrics of a route's guards. */
typedef struct guard_sample {
    const char *name, *type, *meaning;
    bool is_present;
    double value;
} guard_sample;

/* The metric number `index`, from 0. Past the last one, it has no name. */
static guard_sample read_guards(const route_report *route, size_t index)
{
    again_budget_status budget = {0};
    again_breaker_status breaker = {0};
    if (route->budget)
        again_budget_read(route->budget, again_now(), &budget);
    if (route->breaker)
        again_breaker_read(route->breaker, &breaker);
    const again_concurrency_status *permits = &route->concurrency;
    const again_rate_status *rate = &route->rate;
    const again_hedge_status *hedge = &route->hedge;
    const guard_sample all[] = {
        {"route_budget_available", "gauge", "Retries left in a route's budget.",
         route->budget != NULL, budget.available},
        {"route_breaker_open", "gauge", "Whether a route's breaker is open.",
         route->breaker != NULL, breaker.is_open},
        {"route_concurrency_limit", "gauge", "A route's limit, while it has one.",
         route->has_concurrency && permits->limit != AGAIN_UNLIMITED, (double)permits->limit},
        {"route_concurrency_in_flight", "gauge", "Permits that are taken.", route->has_concurrency,
         (double)permits->in_flight},
        {"route_concurrency_queued", "gauge", "Requests that wait for a permit.",
         route->has_concurrency, (double)permits->queued},
        {"route_concurrency_refused_total", "counter", "Waits for a permit that failed.",
         route->has_concurrency, (double)permits->refused},
        {"route_rate_limit", "gauge", "A route's attempts a second, while limited.",
         route->has_rate && rate->per_second != 0, rate->per_second},
        {"route_rate_pause_seconds", "gauge", "What is left of the longest pause.", route->has_rate,
         (double)rate->pause / 1e9},
        {"route_rate_callers_limited", "gauge", "Callers that a limit of their own holds back.",
         route->has_rate, (double)route->callers.limited},
        {"route_rate_callers_paused", "gauge", "Callers in a pause of their own.", route->has_rate,
         (double)route->callers.paused},
        {"route_rate_queued", "gauge", "Requests that wait for a turn.", route->has_rate,
         (double)rate->queued},
        {"route_rate_throttles_total", "counter", "Throttles from the upstream.", route->has_rate,
         (double)rate->throttles},
        {"route_rate_refused_total", "counter", "Turns that were too late.", route->has_rate,
         (double)rate->refused},
        {"route_hedge_delay_seconds", "gauge", "The wait before a hedge.",
         route->has_hedge && hedge->delay != AGAIN_UNLIMITED, (double)hedge->delay / 1e9},
        {"route_hedges_total", "counter", "Hedges that were sent.", route->has_hedge,
         (double)hedge->hedges},
        {"route_hedge_wins_total", "counter", "Hedges that gave the answer.", route->has_hedge,
         (double)hedge->wins},
    };
    return index < COUNT_OF(all) ? all[index] : (guard_sample){0};
}

void route_metrics_write(const route_report *routes, size_t count, buffer *out)
{
    static const route_report no_guards;
    write_route_counts(routes, routes + count, out);
    write_route_waits(routes, routes + count, out);
    write_route_states(routes, routes + count, out);
    guard_sample about;
    for (size_t i = 0; (about = read_guards(&no_guards, i)).name; i++) {
        series to = begin_for_routes(out, about.name, about.type, about.meaning);
        for (const route_report *one = routes; one < routes + count; one++) {
            guard_sample sample = read_guards(one, i);
            if (sample.is_present)
                series_write_value(of_route(to, one), sample.value);
        }
    }
}

/* ---- Endpoints ---- */

void endpoint_metrics_write(const endpoint_status *endpoints, size_t count, buffer *out)
{
    static const struct {
        const char *name, *type, *meaning;
    } all[] = {
        {"endpoint_in_service", "gauge", "Whether an endpoint is in service."},
        {"endpoint_in_flight", "gauge", "Attempts that wait for an endpoint's answer."},
        {"endpoint_attempts_total", "counter", "Times that an endpoint was chosen."},
        {"endpoint_failures_total", "counter", "Those of them that failed."},
        {"endpoint_ejections_total", "counter", "Times that it was taken out of service."},
    };
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        series to = series_begin(out, all[i].name, all[i].type, all[i].meaning);
        to.label = "upstream";
        for (const endpoint_status *one = endpoints; one < endpoints + count; one++) {
            const int64_t values[COUNT_OF(all)] = {one->is_in_service, one->in_flight,
                                                   one->attempts, one->failures, one->ejections};
            to.value = one->upstream;
            series_write_labelled(to, "endpoint", one->name, (uint64_t)values[i]);
        }
    }
}
