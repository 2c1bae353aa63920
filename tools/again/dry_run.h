#ifndef TOOL_DRY_RUN_H
#define TOOL_DRY_RUN_H

#include <again/core.h>

/* Prints the waits of a resolved policy. */
void print_schedule(const again_policy *policy, again_ns stagger);

#endif
