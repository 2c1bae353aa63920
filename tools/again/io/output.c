#include "output.h"

#include "process/descriptors.h"
#include "process/signals.h"
#include "process/writing.h"
#include "say.h"

#include <stdlib.h>
#include <unistd.h>

static void open_stream(stream *one, int to, bool is_watched, line_matcher matcher)
{
    one->to = is_watched && !was_closed(to) ? to : -1;
    one->from = -1;
    one->matcher = matcher;
    one->chunk = is_watched ? allocated(malloc(STREAM_CHUNK)) : NULL;
}

void output_open(output *both, stdout_mode mode, const char *path, const pattern *patterns,
                 bool is_timed)
{
    struct stat about;
    bool is_shared = fstat(STDOUT_FILENO, &about) == 0 && is_same_file(STDERR_FILENO, &about);
    bool is_log = is_shared || isatty(STDOUT_FILENO);
    bool holds = mode == STDOUT_HOLD || (mode == STDOUT_AUTO && !is_log &&
                                         standard_stream_at("/dev/null") != STDOUT_FILENO);

    destination_open(&both->target, path);
    bool is_watched = patterns || is_timed;
    open_stream(&both->out, STDOUT_FILENO, is_watched, matcher_for(patterns, &both->found));
    open_stream(&both->err, STDERR_FILENO, is_watched, matcher_for(patterns, &both->found));
    if (path || (holds && !was_closed(STDOUT_FILENO))) {
        both->out.held = &both->target.held;
        both->out.to = -1;
    }
    both->is_one_log = is_shared && both->out.to >= 0;
}

void output_begin(output *both, int *child_out, int *child_err)
{
    both->found = (findings){0};
    *child_out = stream_begin(&both->out);
    *child_err = both->is_one_log ? duplicate(*child_out) : stream_begin(&both->err);
}

again_ns output_quiet_since(const output *both)
{
    again_ns out = stream_quiet_since(&both->out), err = stream_quiet_since(&both->err);
    return out > err ? out : err;
}

void output_drain(output *both)
{
    signals_interrupt_writes();
    stream_drain(&both->out);
    stream_drain(&both->err);
}

void output_close(output *both)
{
    close_descriptor(&both->out.from);
    close_descriptor(&both->err.from);
}

bool output_is_incomplete(const output *both)
{
    return both->target.only_success && both->out.from >= 0;
}

bool output_deliver(output *both, bool succeeded)
{
    bool delivered = destination_deliver(&both->target, succeeded) && !both->out.lost_reader;
    if (succeeded) {
        hand_over_pipe(&both->out.from, STDOUT_FILENO);
        hand_over_pipe(&both->err.from, STDERR_FILENO);
    }
    return delivered;
}
