/* The scales and words of the chart of load over time, for every format. */
#ifndef SIM_CHART_H
#define SIM_CHART_H

#include "model/study.h"

typedef struct chart {
    size_t slots; /* of time, as in a tally */
    double seconds;
    double top; /* of the load axis, which all policies share */
    const char *unit;
    char sizes[512]; /* the scenario's sizes in words, for the heading */
} chart;

chart chart_of(const study *work);
/* The highest load within one of `parts` equal parts of the time axis, so that no spike is lost. */
double load_in_part(const chart *frame, const variant *row, size_t part, size_t parts);
again_ns time_of_part(const chart *frame, size_t part, size_t parts);
/* Returns the length of the next line of *text when it is wrapped at `width`, and moves past it. */
int take_line(const char **text, int width);
/* The least round number that is not below `value`. */
double round_up_nicely(double value);

#endif
