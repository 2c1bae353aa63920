/* All the attempts of one run. The library's call ends at its first success and never counts
 * afresh, so --successes and --reset-after are made here, out of several calls. */
#ifndef TOOL_SERIES_H
#define TOOL_SERIES_H

#include "options.h"

typedef struct series {
    const options *chosen;
    again_context context; /* not_after is the run's deadline */
    again_call call;
    again_call first; /* the call as it was during the very first attempt */
    again_ns began;
    again_ns elapsed;    /* up to the latest step */
    again_ns not_before; /* for the next attempt */
    again_ns wait;       /* that follows the latest attempt, or 0 if none does */
    int64_t attempts;    /* in all */
    int64_t counted;     /* towards --attempts, so since the last reset */
    int64_t streak;      /* of successes */
    bool was_reset;      /* by the latest attempt */
} series;

/* These work as again_init, again_step, again_report and again_abandon do. */
void series_begin(series *run, const options *chosen, const again_context *context, again_ns now);
again_action series_step(series *run, again_ns now, again_ns *until);
void series_report(series *run, again_outcome outcome, again_ns ran_for, again_ns now);
void series_abandon(series *run, again_reason reason, again_ns now);
/* Starts the wait after the latest attempt anew, or gives up if that would pass the deadline. */
void series_restart_wait(series *run, again_ns now);
/* The wait after a success that is not yet the last. */
again_ns series_repeat_wait(again_policy policy);

static inline const again_status *series_status(const series *run)
{
    return again_status_of(&run->call);
}

#endif
