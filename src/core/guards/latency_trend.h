/* Watches latency for the sign of a growing queue in the service. Zeroed, it has seen nothing. */
#ifndef AGAIN_LATENCY_TREND_H
#define AGAIN_LATENCY_TREND_H

#include <again/core.h>

typedef struct again_latency_trend {
    struct {
        again_ns began, quickest;
        double total;
        int64_t answers;
    } window;
    again_ns quickest; /* in the last whole window */
    double mean;       /* likewise */
    double usual;      /* the mean latency of late, or 0 */
    double usual_load; /* the requests that are usually at work */
    double throughput; /* answers a nanosecond, between the last two steps */

    /* Since latency began to rise. */
    struct {
        int steps;
        again_ns last_step, step_quickest;
        double first_mean, step_mean;
        int64_t answers, hang_ups; /* since the last step */
        int64_t begun;
        again_ns witnesses_began; /* when `begun` became large enough */
    } rise;
} again_latency_trend;

void again_trend_note_begin(again_latency_trend *self, again_ns now);
/* True if there is now a growing queue. `load` is the number of requests at work. */
bool again_trend_note_answer(again_latency_trend *self, again_ns latency, int64_t load,
                             again_ns now);
/* Likewise, for a request that no later one has overtaken. */
bool again_trend_note_hang_up(again_latency_trend *self, again_ns waited);
/* Takes `latency` for the usual one, and forgets the steps so far. */
void again_trend_accept(again_latency_trend *self, double latency);

#endif
