/* The variables that the command gets. */
#ifndef TOOL_ENVIRONMENT_H
#define TOOL_ENVIRONMENT_H

#include <stdint.h>

/* Sets those that hold for the whole run, and removes the last status of an outer again.
 * If `chosen_key` is NULL, the key is a random one. */
void environment_begin(int64_t attempts, const char *chosen_key);
void environment_set_attempt(int64_t number);
void environment_set_last_status(int status);

#endif
