/* Where held output goes in the end: stdout, or the file of --output. */
#ifndef TOOL_DESTINATION_H
#define TOOL_DESTINATION_H

#include "spool.h"

typedef struct destination {
    spool held;
    const char *name;
    bool only_success;
    int fd;      /* written to in the end; -1 if the spool becomes the file instead */
    char *path;  /* of that file, with symbolic links followed */
    char *draft; /* the spool's name until then, or NULL */
} destination;

/* A NULL path is stdout. */
void destination_open(destination *target, const char *path);
/* False if its reader has gone, or a signal cut it short. Any other failure ends the program. */
bool destination_deliver(destination *target, bool succeeded);
/* After a run that failed: shows on stderr what --output did not get. */
void destination_show_unused(const destination *target);
void destination_discard_draft(destination *target);

#endif
