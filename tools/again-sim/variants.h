/* Chooses what a study compares: the user's policies and guards, or else the scenario's own. */
#ifndef SIM_VARIANTS_H
#define SIM_VARIANTS_H

#include "model/study.h"
#include "shared_rate.h"

#define SHORTEST_HEDGE_DELAY AGAIN_MS(1)

/* What the user asked for. */
typedef struct comparison {
    const char *policies[MOST_VARIANTS], *budgets[MOST_VARIANTS], *breakers[MOST_VARIANTS];
    chain_rule chains[MOST_VARIANTS];
    int64_t limits[MOST_VARIANTS]; /* as in again_concurrency_settings */
    rate_choice rates[MOST_VARIANTS];
    again_ns hedge_delays[MOST_VARIANTS]; /* 0 is auto, and AGAIN_UNLIMITED is off */
    size_t policy_count, budget_count, breaker_count, chain_count, limit_count, rate_count,
        hedge_count;
    again_ns queue_timeout;
} comparison;

/* Dies if a policy, budget or breaker is wrong, or if a guard does not apply to the scenario. */
void choose_variants(study *work, const comparison *asked);

#endif
