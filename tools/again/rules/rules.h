/* Which attempts have reached the goal, and which are worth a retry. */
#ifndef TOOL_RULES_H
#define TOOL_RULES_H

#include "matcher.h"
#include "process/ending.h"

typedef struct rules {
    ending_list success, retry_on, stop_on;
    pattern *patterns;
} rules;

typedef struct judgement {
    again_outcome outcome;
    int exit_status;       /* for again, if this attempt is the last */
    const char *rejection; /* why its output makes a good status a failure, or NULL */
    const char *objection; /* why the failure is not retried, or NULL */
} judgement;

/* Whether the ending is the goal, whatever the output. */
bool rules_accept_status(const rules *given, ending end);
judgement rules_judge(const rules *given, ending end, const findings *found);

#endif
