#ifndef TOOL_OPTIONS_H
#define TOOL_OPTIONS_H

#include <again/again.h>

typedef struct options {
    char **command;
    again_policy policy; /* resolved */
    uint64_t seed;
    bool quiet;
    bool dry_run;
} options;

options options_read(int argc, char **argv);

#endif
