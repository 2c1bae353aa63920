/* Which variants did best. docs/simulator.md states the rule. */
#ifndef SIM_RANKING_H
#define SIM_RANKING_H

#include "study.h"

typedef struct ranking {
    measure lost_on[MOST_VARIANTS]; /* MEASURES for those that did best */
    double to_beat[MEASURES];       /* the best figure among those that had not yet lost */
    measure undecided; /* the first on which the best differ, but maybe by chance; or MEASURES */
} ranking;

/* Adds one run to the variant's sums and samples. */
void record_run(variant *tried, const tally *run);
ranking rank(const study *work);

double figure_of(const variant *row, measure by);
/* The variant with the best figure, if `row` is clearly worse than it. Otherwise NULL. */
const variant *clearly_better(const study *work, const variant *row, measure by);

#endif
