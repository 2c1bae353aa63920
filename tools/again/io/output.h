/* An attempt's stdout and stderr: which is inherited, held or watched. */
#ifndef TOOL_OUTPUT_H
#define TOOL_OUTPUT_H

#include "destination.h"
#include "stream.h"

typedef enum stdout_mode { STDOUT_AUTO, STDOUT_HOLD, STDOUT_STREAM } stdout_mode;

typedef struct output {
    destination target;
    stream out, err;
    bool is_one_log; /* both go through `out`, which keeps their order */
    findings found;
} output;

/* Both streams pass through us if there are patterns to match, or their silences are timed. */
void output_open(output *both, stdout_mode mode, const char *path, const pattern *patterns,
                 bool is_timed);
/* Gives the child's stdout and stderr for the caller to close, or -1 where it inherits ours. */
void output_begin(output *both, int *child_out, int *child_err);
again_ns output_quiet_since(const output *both);
/* Takes and matches all that the attempt has written so far. */
void output_drain(output *both);
void output_close(output *both);
/* Whether something can still write to a stdout that --output must have whole. */
bool output_is_incomplete(const output *both);
/* After the last attempt. False if the reader of stdout has gone. */
bool output_deliver(output *both, bool succeeded);

#endif
