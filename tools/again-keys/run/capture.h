/* Running a command, and passing its output on while it is recorded. */
#ifndef KEYS_TOOL_CAPTURE_H
#define KEYS_TOOL_CAPTURE_H

#include "output_record.h"
#include "process/ending.h"

/* Zero it before use. */
typedef struct capture {
    output_record record;
    bool has_started;
    ending end;
    bool was_interrupted; /* a signal told it to stop while it ran */
    bool was_cut_off;     /* a pipe that it wrote to was closed */
    int write_errors[3];  /* an errno for our stdout and our stderr, by descriptor */
} capture;

/* Unless the command succeeds, all that it has started is ended too. */
void capture_run(capture *self, char *const *command);
/* An output_visitor for a capture. After an error on a stream, it writes no more to that one. */
void capture_pass_on(int stream, again_bytes piece, void *self);

#endif
