/* What again says on stderr about the course of a run. */
#ifndef TOOL_MESSAGES_H
#define TOOL_MESSAGES_H

#include "run.h"

/* The library's hook, for the waits that a guard imposes. */
void announce_wait(int event, const again_status *status, void *unused);
/* After an attempt that another will follow. */
void announce_next_attempt(const run *state);
void announce_giving_up(const run *state);

void warn_of_unreadable_wait(const findings *found);

#endif
