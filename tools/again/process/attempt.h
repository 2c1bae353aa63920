/* Running the command once, and watching it until nothing of it is left to wait for. */
#ifndef TOOL_ATTEMPT_H
#define TOOL_ATTEMPT_H

#include "options.h"

typedef struct attempt {
    const options *chosen;
    const inputs *in;
    output *out;
    again_ns finish_by;
    bool can_be_last; /* a success would end the run, so what it leaves running may stay */
} attempt;

ending attempt_run(const attempt *plan);

#endif
