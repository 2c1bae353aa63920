/* Moments on the wall clock, and how --since and --until name one. */
#ifndef KEYS_TOOL_MOMENT_H
#define KEYS_TOOL_MOMENT_H

#include <again/core.h>

/* The time since 1970. */
again_ns wall_clock(void);

/* A date alone says where a span starts, but not whether one that ends there includes the day. */
typedef enum moment_role { MOMENT_STARTS, MOMENT_ENDS } moment_role;

/* Gives the time since 1970. Ends the program if the value is wrong or has two meanings. */
again_ns flag_moment(const char *name, const char *value, moment_role role);

#endif
