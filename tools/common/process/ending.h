/* How an attempt ended, and lists of endings such as "1,5-9,KILL,timeout". */
#ifndef TOOLS_ENDING_H
#define TOOLS_ENDING_H

#include "say.h"

enum {
    EXIT_TIMED_OUT = 124,
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
    EXIT_STATUSES = 256
};

typedef struct ending {
    int status; /* as a shell would give it */
    int signal; /* that killed it, or 0; also 0 if it timed out */
    bool timed_out;
    bool stalled;    /* it timed out by writing nothing */
    int start_error; /* an errno if it could not be started */
} ending;

typedef struct ending_list {
    bool is_given;
    bool statuses[EXIT_STATUSES];
    bool signals[EXIT_STATUSES];
    bool timeout;
} ending_list;

void ending_list_add(ending_list *list, const char *flag_name, const char *text);
bool ending_list_has(const ending_list *list, ending end);

/* Takes "TERM", "sigterm" or "15". */
int signal_from_flag(const char *flag_name, const char *text);
/* "exit 7", "killed by SIGSEGV" or "timed out". */
short_text ending_text(ending end);

#endif
