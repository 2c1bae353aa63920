#ifndef TOOL_OPTIONS_H
#define TOOL_OPTIONS_H

#include "io/inputs.h"
#include "io/output.h"
#include "process/child.h"
#include "rules/rules.h"
#include "shared_rate.h"

enum { SHELL_WORDS = 5 };

typedef struct options {
    char **command;
    char *shell_command[SHELL_WORDS]; /* `command` points here after -c */
    char *between[SHELL_WORDS];       /* begins with NULL if there is none */

    again_policy policy; /* resolved */
    bool has_attempts;   /* the user chose their number */
    int64_t successes;
    again_ns reset_after; /* or AGAIN_UNLIMITED */
    budget_choice budget;
    rate_choice rate;
    uint64_t seed;
    again_ns stagger;
    rules rules;

    again_ns stall; /* or AGAIN_UNLIMITED */
    stop_method stop;

    stdin_mode stdin_mode;
    stdout_mode stdout_mode;
    const char *output_path;
    int64_t max_spool;

    char *key;         /* or NULL for a random one */
    const char *label; /* or NULL */
    const char *report_path;
    bool quiet;
    bool dry_run;
} options;

void options_read(options *chosen, int argc, char **argv);

#endif
