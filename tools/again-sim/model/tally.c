#include "tally.h"

#include <errno.h>
#include <math.h>

/* The histogram's buckets are logarithmic, and each is half a percent wider than the one before. */
#define BUCKETS_PER_LOG_UNIT 200

again_ns slot_length(const scenario *scene)
{
    return scene->rate || is_batch(scene) ? AGAIN_SECONDS(1) : AGAIN_MS(100);
}

void tally_attempt(tally *sums, again_ns now, bool is_retry)
{
    int64_t slot = now / slot_length(sums->scene);
    if (slot < LOAD_SLOTS && (is_retry || !charts_retries_only(sums->scene)))
        sums->load[slot]++;
}

static void tally_goodput(tally *sums, again_ns began, const again_status *status)
{
    sums->fault_successes += status->reason == AGAIN_SUCCEEDED &&
                             is_within(fault_period(sums->scene), began + status->elapsed);
}

void tally_neighbour_call(tally *sums, again_ns began, const again_status *status)
{
    tally_goodput(sums, began, status);
    sums->neighbour_calls++;
    sums->neighbour_successes += status->reason == AGAIN_SUCCEEDED;
}

void tally_layer(tally *sums, int64_t layer, again_ns began, const again_status *status)
{
    bool was_never_sent = sums->scene->is_proxied && (status->last.flags & AGAIN_NO_RETRY);
    if (is_within(counted_period(sums->scene), began))
        sums->attempts[layer] += status->attempts - was_never_sent;
}

static void tally_failure(failures *kinds, const again_status *status)
{
    if (status->reason > AGAIN_SUCCEEDED && (int)status->reason < REASONS)
        kinds->count[status->reason][status->last.code == ETIMEDOUT]++;
}

void tally_call(tally *sums, again_ns began, const again_status *status)
{
    tally_goodput(sums, began, status);
    if (began >= fault_period(sums->scene).to)
        tally_failure(&sums->failures_after_fault, status);
    if (is_within(closing_period(sums->scene), began)) {
        sums->closing_calls++;
        sums->closing_failures += status->reason != AGAIN_SUCCEEDED;
    }
    if (!is_within(counted_period(sums->scene), began))
        return;
    sums->calls++;
    sums->successes += status->reason == AGAIN_SUCCEEDED;
    tally_failure(&sums->counted_failures, status);
    size_t bucket = (size_t)(log1p((double)status->elapsed / 1e6) * BUCKETS_PER_LOG_UNIT);
    sums->durations[bucket].calls++;
    if (status->elapsed > sums->durations[bucket].longest)
        sums->durations[bucket].longest = status->elapsed;
}

void tally_run(tally *sums, again_ns last_affected, again_ns finish)
{
    const scenario *scene = sums->scene;
    if (scene->rate && last_affected >= closing_period(scene).from)
        sums->recovery = INFINITY;
    else if (scene->fault)
        sums->recovery += fmax(in_seconds(last_affected - fault_period(scene).to), 0);
    sums->finish += in_seconds(finish);
    sums->runs++;
}

static void add_counts(int64_t *sums, const int64_t *more, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += more[i];
}

static void add_failures(failures *sums, const failures *more)
{
    for (size_t reason = 0; reason < REASONS; reason++)
        add_counts(sums->count[reason], more->count[reason], 2);
}

void tally_add(tally *sums, const tally *more)
{
    sums->runs += more->runs;
    sums->calls += more->calls;
    sums->successes += more->successes;
    add_counts(sums->attempts, more->attempts, MOST_LAYERS);
    add_failures(&sums->counted_failures, &more->counted_failures);
    add_failures(&sums->failures_after_fault, &more->failures_after_fault);
    sums->closing_calls += more->closing_calls;
    sums->closing_failures += more->closing_failures;
    sums->neighbour_calls += more->neighbour_calls;
    sums->neighbour_successes += more->neighbour_successes;
    sums->fault_successes += more->fault_successes;
    sums->possible_answers += more->possible_answers;
    sums->refusals += more->refusals;
    add_counts(sums->load, more->load, LOAD_SLOTS);
    for (size_t i = 0; i < DURATION_BUCKETS; i++) {
        sums->durations[i].calls += more->durations[i].calls;
        if (more->durations[i].longest > sums->durations[i].longest)
            sums->durations[i].longest = more->durations[i].longest;
    }
    sums->recovery += more->recovery;
    sums->finish += more->finish;
}

static double per_run(const tally *sums, double total)
{
    return total / (double)sums->runs;
}

static double per_call(const tally *sums, int64_t total)
{
    return sums->calls ? (double)total / (double)sums->calls : 0;
}

double load_in_slot(const tally *sums, size_t slot)
{
    return per_run(sums, (double)sums->load[slot]) / in_seconds(slot_length(sums->scene));
}

double peak_load(const tally *sums)
{
    double peak = 0;
    for (size_t slot = 0; slot < LOAD_SLOTS; slot++)
        peak = fmax(peak, load_in_slot(sums, slot));
    return peak;
}

double load_over_capacity(const tally *sums, period span)
{
    again_ns length = slot_length(sums->scene);
    double load = 0, capacity = 0;
    for (again_ns at = span.from; at < span.to && at / length < LOAD_SLOTS; at += length) {
        load += load_in_slot(sums, (size_t)(at / length));
        capacity += capacity_at(sums->scene, at);
    }
    return capacity > 0 ? load / capacity : 0;
}

double closing_failure_percent(const tally *sums)
{
    return 100 * (double)sums->closing_failures / fmax((double)sums->closing_calls, 1);
}

double success_percent(const tally *sums)
{
    return 100 * per_call(sums, sums->successes);
}

double neighbour_percent(const tally *sums)
{
    return 100 * (double)sums->neighbour_successes / fmax((double)sums->neighbour_calls, 1);
}

double goodput_percent(const tally *sums)
{
    return sums->fault_successes ? 100 * (double)sums->fault_successes / sums->possible_answers : 0;
}

double refusals_per_run(const tally *sums)
{
    return per_run(sums, (double)sums->refusals);
}

double layer_attempts_per_call(const tally *sums, int64_t layer)
{
    return per_call(sums, sums->attempts[layer]);
}

double attempts_per_call(const tally *sums)
{
    return layer_attempts_per_call(sums, last_layer(sums->scene));
}

double attempts_per_success(const tally *sums)
{
    return sums->successes ? (double)sums->attempts[0] / (double)sums->successes : INFINITY;
}

double recovery_seconds(const tally *sums)
{
    return per_run(sums, sums->recovery);
}

static double percentile_seconds(const tally *sums, int percent)
{
    size_t bucket = 0;
    for (int64_t seen = 0; (seen += sums->durations[bucket].calls) * 100 < sums->calls * percent;)
        bucket++;
    return in_seconds(sums->durations[bucket].longest);
}

double p50_seconds(const tally *sums)
{
    return percentile_seconds(sums, 50);
}

double p99_seconds(const tally *sums)
{
    return percentile_seconds(sums, 99);
}

double client_count(const tally *sums)
{
    return (double)sums->scene->clients;
}

double attempts_per_run(const tally *sums)
{
    return per_run(sums, (double)sums->attempts[0]);
}

double finish_seconds(const tally *sums)
{
    return per_run(sums, sums->finish);
}

double time_over_least(const tally *sums)
{
    return finish_seconds(sums) / least_seconds(sums->scene);
}

double finish_milliseconds(const tally *sums)
{
    return finish_seconds(sums) * 1000;
}
