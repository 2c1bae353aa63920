#include "tally.h"

#include <math.h>

/* The histogram's buckets are logarithmic, and each is half a percent wider than the one before. */
#define BUCKETS_PER_LOG_UNIT 200
/* If calls are still affected this close to the end of the traffic, the server never recovered. */
#define RECOVERY_MARGIN AGAIN_SECONDS(10)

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

void tally_call(tally *sums, again_ns began, const again_status *status)
{
    tally_goodput(sums, began, status);
    if (!is_within(counted_period(sums->scene), began))
        return;
    sums->calls++;
    sums->successes += status->reason == AGAIN_SUCCEEDED;
    bool was_never_sent = sums->scene->is_proxied && (status->last.flags & AGAIN_NO_RETRY);
    sums->attempts += status->attempts - was_never_sent;
    size_t bucket = (size_t)(log1p((double)status->elapsed / 1e6) * BUCKETS_PER_LOG_UNIT);
    sums->durations[bucket].calls++;
    if (status->elapsed > sums->durations[bucket].longest)
        sums->durations[bucket].longest = status->elapsed;
}

void tally_run(tally *sums, again_ns last_affected, again_ns finish)
{
    const scenario *scene = sums->scene;
    if (scene->rate && last_affected >= arrivals_end(scene) - RECOVERY_MARGIN)
        sums->recovery = INFINITY;
    else if (scene->fault)
        sums->recovery += fmax(in_seconds(last_affected - fault_period(scene).to), 0);
    sums->finish += in_seconds(finish);
}

static double per_run(const tally *sums, double total)
{
    return total / (double)sums->scene->runs;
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

double attempts_per_call(const tally *sums)
{
    return per_call(sums, sums->attempts);
}

double attempts_per_success(const tally *sums)
{
    return sums->successes ? (double)sums->attempts / (double)sums->successes : INFINITY;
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
    return per_run(sums, (double)sums->attempts);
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
