/* Starting a process, and ending it with all that it has started. There is one at a time. */
#ifndef TOOLS_CHILD_H
#define TOOLS_CHILD_H

#include "ending.h"

#include <signal.h>
#include <sys/types.h>

/* The child gets our descriptor `from` as its `to`. With a `from` of -1 it inherits `to`. */
typedef struct redirection {
    int from, to;
} redirection;

/* Only our own children announce their end, so other descendants are looked for this often. */
#define POLL_INTERVAL AGAIN_MS(20)

/* A script that ends with `exec > >(tee log)` in force is gone before its output is. A pipe that
 * stays open for longer than this is taken to be a daemon's. */
#define OUTPUT_GRACE AGAIN_MS(250)

typedef struct stop_method {
    int signal;
    again_ns kill_after;
} stop_method;
#define DEFAULT_STOP ((stop_method){SIGTERM, AGAIN_SECONDS(5)})

typedef struct child {
    pid_t id; /* 0 once it has been reaped */
    ending end;
    const char *name;
    int start_errors; /* a pipe that holds an errno if it could not be started */
    /* The caller may change these, for the message about a name that is no program. */
    const char *shell_advice, *attempts_flag;
    bool is_stopping;
    again_ns kill_at;
} child;

/* Closes each `from`. The result lasts until the next. */
child *child_start(char *const *command, redirection *given, size_t count, bool has_time_limit);
/* Collects all processes that have died. Returns whether the child was among them. */
bool child_reap(child *process);
/* It has then timed out, whatever its status. */
void child_time_out(child *process);
/* Signals it and its descendants. If it is still running, it has timed out. */
void child_stop(child *process, stop_method method);
/* After child_stop: sends KILL once that is due. Returns whether to wait on. */
bool child_is_dying(child *process);
/* Ends the watch over it. Whatever is still running is left alone. */
ending child_finish(child *process);

/* A process that the last child_stop could not signal and that is still running, or 0. */
pid_t child_survivor(void);
/* For when the program itself fails: kills the child, so that it cannot take our exit for the end
 * of its input. */
void child_abort(void);

#endif
