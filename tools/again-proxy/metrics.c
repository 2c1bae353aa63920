#include "metrics.h"

#include "clerk.h"
#include "options.h"
#include "say.h"

#include <inttypes.h>
#include <stdatomic.h>

#define PREFIX "again_proxy_"
enum { REASONS = AGAIN_STOP_CHANGED + 1 };

static const char *const key_state_names[KEY_STATES] = {"completed", "released",  "left-in-doubt",
                                                        "replayed",  "busy",      "mismatch",
                                                        "in-doubt",  "store-down"};
static const int latency_bounds_ms[] = {1,   5,    10,   25,   50,    100,   250,
                                        500, 1000, 2500, 5000, 10000, 30000, 60000};

typedef _Atomic uint64_t counter;
static counter requests[STATUS_LIMIT], stops[REASONS], keys[KEY_STATES], problems[PROBLEM_KINDS];
static counter attempts, retries, latencies[COUNT_OF(latency_bounds_ms) + 1], latency_sum_us;
static counter lost_lines;
static atomic_int connections;

const char *key_state_name(key_state state)
{
    return key_state_names[state];
}

void metrics_count_request(int status, again_ns latency)
{
    size_t bucket = 0;
    while (bucket < COUNT_OF(latency_bounds_ms) && latency > AGAIN_MS(latency_bounds_ms[bucket]))
        bucket++;
    requests[status % STATUS_LIMIT]++;
    latencies[bucket]++;
    latency_sum_us += (uint64_t)latency / 1000;
}

void metrics_count_call(const again_status *ended)
{
    stops[ended->reason]++;
    attempts += (uint64_t)ended->attempts;
    if (ended->attempts > 1)
        retries += (uint64_t)ended->attempts - 1;
}

void metrics_count_key(key_state state)
{
    keys[state]++;
}

void metrics_count_problem(problem kind)
{
    problems[kind]++;
}

void metrics_count_lost_line(void)
{
    lost_lines++;
}

void metrics_add_connections(int change)
{
    if (change)
        connections += change;
}

unsigned metrics_connections(void)
{
    return (unsigned)connections;
}

static void introduce(FILE *out, const char *name, const char *type, const char *meaning)
{
    fprintf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, meaning, name, type);
}

static void write_one(FILE *out, const char *name, const char *type, const char *meaning,
                      double value)
{
    introduce(out, name, type, meaning);
    fprintf(out, PREFIX "%s %.15g\n", name, value);
}

static void write_labelled_counters(FILE *out)
{
    introduce(out, "requests_total", "counter", "Requests, by the status of their reply.");
    for (int status = 0; status < STATUS_LIMIT; status++)
        if (requests[status] || status == 200)
            fprintf(out, PREFIX "requests_total{status=\"%d\"} %" PRIu64 "\n", status,
                    requests[status]);
    introduce(out, "stops_total", "counter", "Calls to the upstream, by why they ended.");
    for (again_reason reason = 0; reason < REASONS; reason++)
        fprintf(out, PREFIX "stops_total{reason=\"%s\"} %" PRIu64 "\n", again_reason_name(reason),
                stops[reason]);
    introduce(out, "keys_total", "counter", "Keyed requests, by how they ended.");
    for (key_state state = 0; state < KEY_STATES; state++)
        fprintf(out, PREFIX "keys_total{state=\"%s\"} %" PRIu64 "\n", key_state_name(state),
                keys[state]);
    introduce(out, "problems_total", "counter", "Errors of the proxy's own, by type.");
    for (problem kind = NO_PROBLEM + 1; kind < PROBLEM_KINDS; kind++)
        fprintf(out, PREFIX "problems_total{type=\"%s\"} %" PRIu64 "\n", problem_name(kind),
                problems[kind]);
}

static void write_latency(FILE *out)
{
    uint64_t count = 0;
    introduce(out, "latency_seconds", "histogram", "From a request's first line to its reply's.");
    for (size_t i = 0; i < COUNT_OF(latency_bounds_ms); i++)
        fprintf(out, PREFIX "latency_seconds_bucket{le=\"%g\"} %" PRIu64 "\n",
                latency_bounds_ms[i] / 1e3, count += latencies[i]);
    count += latencies[COUNT_OF(latency_bounds_ms)];
    fprintf(out, PREFIX "latency_seconds_bucket{le=\"+Inf\"} %" PRIu64 "\n", count);
    fprintf(out, PREFIX "latency_seconds_sum %.6f\n", (double)latency_sum_us / 1e6);
    fprintf(out, PREFIX "latency_seconds_count %" PRIu64 "\n", count);
}

void metrics_write(FILE *out)
{
    write_labelled_counters(out);
    write_latency(out);
    write_one(out, "attempts_total", "counter", "Attempts at the upstream.", (double)attempts);
    write_one(out, "retries_total", "counter", "Attempts after the first.", (double)retries);
    write_one(out, "connections", "gauge", "What counts against --max-connections.", connections);
    if (config->guards.budget)
        write_one(out, "budget_available", "gauge", "Retries left in the budget.",
                  again_budget_available(config->guards.budget, again_now()));
    if (config->guards.breaker)
        write_one(out, "breaker_open", "gauge", "Whether the breaker is open.",
                  again_breaker_is_open(config->guards.breaker));
    if (config->access_log)
        write_one(out, "log_lines_lost_total", "counter", "Lines that the access log did not take.",
                  (double)lost_lines);
    if (config->store)
        write_one(out, "store_up", "gauge", "Whether the key store works.", clerk_finds_store_up());
}
