/* again-keys run: a command, once for a key. */
#ifndef KEYS_TOOL_RUN_H
#define KEYS_TOOL_RUN_H

#include "commands.h"

/* It opens the store itself. Returns the exit status, or ends the program by a signal. */
int run_once(const invocation *given);

#endif
