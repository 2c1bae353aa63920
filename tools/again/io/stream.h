/* One of an attempt's outputs on its way through us: held, or passed on live to be watched. */
#ifndef TOOL_STREAM_H
#define TOOL_STREAM_H

#include "rules/matcher.h"
#include "spool.h"

#include <limits.h>
#include <poll.h>

/* A write this small to a descriptor that polls as writable does not block. */
enum { STREAM_CHUNK = PIPE_BUF };

typedef struct stream {
    int to;      /* where it goes live, or -1 */
    spool *held; /* or where it is held, or NULL. With neither, the child inherits ours */
    int from;    /* our end of the attempt's pipe, or -1 */
    bool widened;
    bool lost_reader;
    char *chunk;    /* being matched */
    size_t pending; /* of it, not yet passed on */
    line_matcher matcher;
    again_ns active_at; /* when bytes last moved */
} stream;

/* Returns the child's end for the caller to close, or -1 if it inherits ours. */
int stream_begin(stream *out);
struct pollfd stream_watch(const stream *out);
void stream_advance(stream *out, short events);
/* Bytes that wait for us, or for our own reader, count as activity. */
again_ns stream_quiet_since(const stream *out);
/* Takes what the attempt has written, without waiting for others that have the pipe open. */
void stream_drain(stream *out);

#endif
