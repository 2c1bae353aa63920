/* The signals that a program receives while it runs a command. */
#ifndef TOOLS_SIGNALS_H
#define TOOLS_SIGNALS_H

#include <again/core.h>
#include <poll.h>
#include <sys/types.h>

void signals_catch(void);

/* Sharing spares the copy of our page tables, but we stand still until the child calls exec. */
typedef enum sharing { COPIED, SHARED_UNTIL_EXEC } sharing;
typedef int child_body(void *argument); /* returns the exit status */
/* Starts a process that has the dispositions and the mask that we started with. */
pid_t signals_spawn(sharing memory, child_body *body, void *argument);

/* Waits until a descriptor is ready, a signal comes or it is `until`, and passes signals on to
 * `child` unless that is 0. watches[0] is filled in here. Returns whether a signal came. */
bool signals_poll(struct pollfd *watches, size_t count, again_ns until, pid_t child);
/* Returns early if a signal ends the run. */
void signals_sleep_until(again_ns until);

/* The first signal that asked for the run to end, or 0. */
int signals_ending(void);
/* Until the next fork, a signal that ends the run gives blocked writes a second and no more. */
void signals_interrupt_writes(void);
/* Returns only if the signal was ignored or blocked from the start. A container's first process
 * cannot die by its own signal, so it exits with the status that a shell would give. */
void signals_die_by(int signal);

#endif
