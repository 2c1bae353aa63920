/* Reaching all that a child has started. Outside Linux only the child itself can be reached. */
#ifndef TOOLS_DESCENDANTS_H
#define TOOLS_DESCENDANTS_H

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/* From now on orphaned descendants stay within reach. */
void descendants_adopt(void);
/* Those that exist now are no business of the next child's, and are never signalled. */
void descendants_spare_present(void);
/* For the child, before exec: it shall not outlive us if we are killed. */
void descendants_tie_to_parent(void);

typedef struct delivery {
    bool any_reached;
    pid_t out_of_reach; /* a live process that we may not signal, or 0 */
} delivery;

/* Sends a signal, or with 0 none, to `child` if it is not 0 and to all other descendants. */
delivery descendants_signal(pid_t child, int signal);

static inline void deliver(delivery *sent, pid_t id, int signal)
{
    if (kill(id, signal) == 0)
        sent->any_reached = true;
    else if (errno == EPERM)
        sent->out_of_reach = id;
}

#endif
