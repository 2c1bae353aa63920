/* One scenario, the policies or guards that are compared in it, and their results. */
#ifndef SIM_STUDY_H
#define SIM_STUDY_H

#include "tally.h"

#include <again/guards.h>

enum { MOST_VARIANTS = 32 };

/* Which layers of a chain retry. With signals all do, and each is told what again_child() says. */
typedef enum chain_rule { CHAIN_ALL, CHAIN_FIRST, CHAIN_LAST, CHAIN_SIGNALS } chain_rule;
#define CHAIN_NAMES "all|first|last|signals"

/* What variants are ranked by, the most important first. */
typedef enum measure {
    BY_LASTING_FAILURES,
    BY_SUCCESS,
    BY_RECOVERY,
    BY_LOAD,
    BY_FINISH,
    BY_PEAK,
    BY_LATENCY,
    MEASURES
} measure;

/* A policy with its guards. It is one row of the output. */
typedef struct variant {
    char *label;   /* printable ASCII */
    bool is_named; /* the label names a guard or a policy of the user's, so keep it */
    again_policy policy;
    bool has_budget, has_breaker; /* each client has its own, and so has each later layer */
    bool takes_budget;            /* --budget-policy applies to it */
    again_budget_settings budget;
    again_breaker_settings breaker;
    chain_rule chain;
    tally *sums;
    struct {
        double sum, squares;
    } samples[MEASURES]; /* each run's figure, to tell how much the runs differ */
    int64_t limit;       /* of concurrency: 0 is auto, and AGAIN_UNLIMITED is off */
    bool has_rate;
    again_rate_settings rate; /* one guard, which all clients share */
    again_ns hedge_delay;     /* 0 is auto, and AGAIN_UNLIMITED is off */
} variant;

typedef struct study {
    scenario scene;
    again_ns queue_timeout; /* for the rate or concurrency guard; 0 for its default */
    bool compares_rates, compares_hedges, has_breakers;
    uint64_t seed;
    variant variants[MOST_VARIANTS];
    size_t count;
} study;

/* Whether anything in the study can make the fault's harm outlast it. */
static inline bool has_recovery(const study *work)
{
    const scenario *scene = &work->scene;
    return scene->fault && (scene->server == SERVER_QUEUE || is_service(scene) || is_chain(scene) ||
                            work->has_breakers);
}

#endif
