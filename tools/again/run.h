/* The state of a run, which the loop keeps and the messages and the report describe. */
#ifndef TOOL_RUN_H
#define TOOL_RUN_H

#include "series.h"

typedef struct finished_attempt {
    int64_t number; /* its AGAIN_ATTEMPT */
    again_ns elapsed;
    ending end;
    judgement judged;
} finished_attempt;

typedef struct run {
    options chosen;
    inputs in;
    output out;
    series series;
    finished_attempt last;
} run;

#endif
