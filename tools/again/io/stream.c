#include "stream.h"

#include "pipes.h"
#include "process/descriptors.h"
#include "process/writing.h"
#include "say.h"

#include <again/again.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { WORTH_WIDENING = 1 << 18 };

int stream_begin(stream *out)
{
    close_descriptor(&out->from);
    out->active_at = again_now();
    if (out->to < 0 && !out->held)
        return -1;
    if (out->held)
        spool_empty(out->held);
    /* A pipe even for held output: a child that opened /dev/stdout would truncate a file. */
    int ends[2];
    make_pipe(ends, READ_END);
    out->from = ends[READ_END];
    out->widened = false;
    return ends[WRITE_END];
}

struct pollfd stream_watch(const stream *out)
{
    if (out->pending > 0)
        return (struct pollfd){.fd = out->to, .events = POLLOUT};
    return (struct pollfd){.fd = out->from, .events = POLLIN};
}

static size_t read_some(stream *out, size_t most)
{
    ssize_t size;
    if (out->held && !out->matcher.patterns) {
        size = spool_take(out->held, out->from, most);
    } else {
        size = read(out->from, out->chunk, most < STREAM_CHUNK ? most : STREAM_CHUNK);
        if (size > 0) {
            if (out->matcher.patterns)
                matcher_feed(&out->matcher, out->chunk, (size_t)size);
            if (out->held)
                spool_append(out->held, out->chunk, (size_t)size);
            else
                out->pending = (size_t)size;
        }
    }
    if (size < 0 && !should_try_later())
        die("cannot read the command's output: %s", strerror(errno));
    if (size == 0)
        close_descriptor(&out->from);
    return size > 0 ? (size_t)size : 0;
}

/* The child learns that its reader has gone just as it would without us: by SIGPIPE. */
static void pass_on(stream *out)
{
    if (!write_all(out->to, out->chunk, out->pending) && errno != EINTR) {
        if (errno == EPIPE) {
            out->lost_reader = true;
            close_descriptor(&out->from);
        } else if (out->to == STDOUT_FILENO) {
            die("cannot write to stdout: %s", strerror(errno));
        }
    }
    out->pending = 0;
}

void stream_advance(stream *out, short events)
{
    if (!events)
        return;
    if (out->pending > 0)
        pass_on(out);
    else if (read_some(out, SIZE_MAX) == 0)
        return;
    out->active_at = again_now();
    if (out->held && !out->widened && out->held->size > WORTH_WIDENING) {
        pipe_widen(out->from);
        out->widened = true;
    }
}

again_ns stream_quiet_since(const stream *out)
{
    bool waits_for_us = out->pending > 0 || (out->from >= 0 && bytes_waiting(out->from) > 0);
    return waits_for_us ? again_now() : out->active_at;
}

void stream_drain(stream *out)
{
    pass_on(out);
    for (size_t left = out->from >= 0 ? bytes_waiting(out->from) : 0; left > 0 && out->from >= 0;) {
        left -= read_some(out, left);
        pass_on(out);
    }
    matcher_finish(&out->matcher);
}
