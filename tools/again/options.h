#ifndef TOOL_OPTIONS_H
#define TOOL_OPTIONS_H

#include "shared_budget.h"

typedef struct options {
    char **command;
    again_policy policy; /* resolved */
    budget_choice budget;
    uint64_t seed;
    bool quiet;
    bool dry_run;
} options;

options options_read(int argc, char **argv);

#endif
