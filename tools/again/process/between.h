/* The shell text of --between. */
#ifndef TOOL_BETWEEN_H
#define TOOL_BETWEEN_H

#include "process/child.h"

/* If it succeeds, what it leaves running stays, as a service that it has restarted should. */
ending between_run(char *const *command, stop_method stop, again_ns finish_by);

#endif
