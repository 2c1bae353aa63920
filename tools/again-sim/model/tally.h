/* What one variant did, summed over the runs, and the figures that follow from it. */
#ifndef SIM_TALLY_H
#define SIM_TALLY_H

#include "scenario.h"

enum { LOAD_SLOTS = 6000, DURATION_BUCKETS = 6000 };

enum { REASONS = AGAIN_STOP_RATE + 1 };

/* Failed calls, by why they stopped and by whether their last attempt timed out. */
typedef struct failures {
    int64_t count[REASONS][2];
} failures;

typedef struct tally {
    const scenario *scene;
    int64_t runs;
    int64_t calls, successes;      /* of the counted calls */
    int64_t attempts[MOST_LAYERS]; /* that each layer made for those */
    failures counted_failures, failures_after_fault;
    int64_t closing_calls, closing_failures; /* begun in the closing_period */
    int64_t neighbour_calls, neighbour_successes;
    int64_t fault_successes;  /* calls that succeeded during the fault */
    double possible_answers;  /* what the workers could have answered during the fault */
    int64_t refusals;         /* by the concurrency guard */
    int64_t load[LOAD_SLOTS]; /* attempts in each slot_length of time */
    struct {
        int64_t calls;
        again_ns longest;
    } durations[DURATION_BUCKETS]; /* a histogram of how long the calls took */
    double recovery, finish;       /* in seconds */
} tally;

again_ns slot_length(const scenario *scene);
/* If all clients start and fail together, the spike of first attempts would dwarf the retries. */
static inline bool charts_retries_only(const scenario *scene)
{
    return scene->server == SERVER_DEAD;
}

void tally_attempt(tally *sums, again_ns now, bool is_retry);
void tally_call(tally *sums, again_ns began, const again_status *status);
/* A call of any layer, on behalf of a client's call that began at `began`. */
void tally_layer(tally *sums, int64_t layer, again_ns began, const again_status *status);
void tally_neighbour_call(tally *sums, again_ns began, const again_status *status);
/* `last_affected` is the start of the last call that the fault affected. That is a call whose first
 * attempt timed out or that a breaker stopped. For a service or a chain, it is a call that failed.
 */
void tally_run(tally *sums, again_ns last_affected, again_ns finish);
void tally_add(tally *sums, const tally *more);

/* Attempts a second. */
double load_in_slot(const tally *sums, size_t slot);
double peak_load(const tally *sums);
/* The mean load in that period as a multiple of the capacity, or 0 if there is no capacity. */
double load_over_capacity(const tally *sums, period span);
double closing_failure_percent(const tally *sums);
double success_percent(const tally *sums);
double neighbour_percent(const tally *sums); /* of its calls that succeed */
double goodput_percent(const tally *sums);   /* of the capacity during the fault */
double refusals_per_run(const tally *sums);
double layer_attempts_per_call(const tally *sums, int64_t layer);
double attempts_per_call(const tally *sums); /* of the last layer */
double attempts_per_success(const tally *sums);
double recovery_seconds(const tally *sums); /* infinite if some run never recovered */
double p50_seconds(const tally *sums);
double p99_seconds(const tally *sums);
double client_count(const tally *sums);
double attempts_per_run(const tally *sums);
double finish_seconds(const tally *sums);
double time_over_least(const tally *sums); /* of a batch */
double finish_milliseconds(const tally *sums);

#endif
