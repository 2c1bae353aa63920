#include "observe/metrics.h"

#include "observe/series.h"

#include <again/again.h>
#include <stdlib.h>

struct metrics {
    request_counts requests;
    counter retries, late_replies, scope_fallbacks, keys[KEY_STATES], problems[PROBLEM_KINDS];
};

metrics *metrics_new(void)
{
    return allocated(calloc(1, sizeof(metrics)));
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

static void write_one(buffer *out, const char *name, const char *type, const char *meaning,
                      double value)
{
    series_write_value(series_begin(out, name, type, meaning), value);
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
    to = series_begin(out, "problems_total", "counter", "Errors of the proxy's own, by type.");
    for (problem kind = NO_PROBLEM + 1; kind < PROBLEM_KINDS; kind++)
        series_write_labelled(to, "type", problem_name(kind), self->problems[kind]);
}

static void write_gauges(const gauges *now, buffer *out)
{
    write_one(out, "connections", "gauge", "What counts against --max-connections.",
              now->connections);
    write_one(out, "buffered_bytes", "gauge", "What counts against --max-memory.",
              (double)now->buffered_bytes);
    if (now->budget) {
        again_budget_status budget;
        again_budget_read(now->budget, again_now(), &budget);
        write_one(out, "budget_available", "gauge", "Retries left in the budget.",
                  budget.available);
    }
    if (now->breaker) {
        again_breaker_status breaker;
        again_breaker_read(now->breaker, &breaker);
        write_one(out, "breaker_open", "gauge", "Whether the breaker is open.", breaker.is_open);
    }
    if (now->log_lines_lost >= 0)
        write_one(out, "log_lines_lost_total", "counter", "Lines that the access log did not take.",
                  (double)now->log_lines_lost);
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

void metrics_write(const metrics *self, const gauges *now, buffer *out)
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
    write_gauges(now, out);
}
