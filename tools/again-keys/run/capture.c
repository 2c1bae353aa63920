/* The command writes to two pipes, and inherits everything else. A reader that leaves early does
 * not end it half-way, since a repeat can still use its output. Only when that has grown too large
 * to keep is the pipe closed, so that an endless producer ends as it would alone. */
#include "capture.h"

#include "process/child.h"
#include "process/descendants.h"
#include "process/descriptors.h"
#include "process/signals.h"
#include "process/writing.h"

#include <again/again.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { STREAMS = 2 };

typedef struct relay {
    int from, to;
    /* A write this small to a descriptor that polls as writable does not block. */
    char chunk[PIPE_BUF];
    size_t pending;
} relay;

typedef struct running {
    capture *result;
    child *command;
    relay streams[STREAMS];
} running;

void capture_pass_on(int stream, again_bytes piece, void *self)
{
    int *error = &((capture *)self)->write_errors[stream];
    if (!*error && !write_all(stream, piece.data, piece.size))
        *error = errno;
}

static size_t read_chunk(capture *result, relay *one)
{
    ssize_t size = read(one->from, one->chunk, sizeof one->chunk);
    if (size < 0 && !should_try_later())
        die("cannot read the command's output: %s", strerror(errno));
    if (size == 0)
        close_descriptor(&one->from);
    if (size <= 0)
        return 0;
    output_record_add(&result->record, one->to, (again_bytes){one->chunk, (size_t)size});
    if (!result->write_errors[one->to]) {
        one->pending = (size_t)size;
    } else if (result->write_errors[one->to] == EPIPE && result->record.is_too_large) {
        result->was_cut_off = true;
        close_descriptor(&one->from);
    }
    return (size_t)size;
}

static void write_chunk(capture *result, relay *one)
{
    capture_pass_on(one->to, (again_bytes){one->chunk, one->pending}, result);
    one->pending = 0;
}

/* Waits for the next event until `until`, and moves what bytes it can. */
static void move_bytes(running *run, again_ns until)
{
    struct pollfd watches[1 + STREAMS] = {{0}};
    for (size_t i = 0; i < STREAMS; i++) {
        const relay *one = &run->streams[i];
        watches[1 + i] = one->pending ? (struct pollfd){.fd = one->to, .events = POLLOUT}
                                      : (struct pollfd){.fd = one->from, .events = POLLIN};
    }
    if (signals_poll(watches, COUNT_OF(watches), until, run->command->id))
        child_reap(run->command);
    for (size_t i = 0; i < STREAMS; i++) {
        relay *one = &run->streams[i];
        if (watches[1 + i].revents && one->pending)
            write_chunk(run->result, one);
        else if (watches[1 + i].revents)
            read_chunk(run->result, one);
    }
}

static void await_late_output(running *run)
{
    again_ns until = again_now() + OUTPUT_GRACE;
    while ((run->streams[0].from >= 0 || run->streams[1].from >= 0) && again_now() < until)
        move_bytes(run, until);
}

static void stop_descendants(running *run)
{
    for (child_stop(run->command, DEFAULT_STOP); child_is_dying(run->command);)
        for (again_ns until = again_now() + POLL_INTERVAL; again_now() < until;)
            move_bytes(run, until);
}

/* Takes what has been written so far, without waiting for a daemon that has the pipe open. */
static void drain(capture *result, relay *one)
{
    write_chunk(result, one);
    size_t waiting = one->from >= 0 ? bytes_waiting(one->from) : 0;
    for (size_t taken = 0; taken < waiting && one->from >= 0;) {
        taken += read_chunk(result, one);
        write_chunk(result, one);
    }
}

void capture_run(capture *self, char *const *command)
{
    running run = {.result = self, .streams = {{.to = STDOUT_FILENO}, {.to = STDERR_FILENO}}};
    redirection given[STREAMS];
    for (size_t i = 0; i < STREAMS; i++) {
        int ends[2];
        make_pipe(ends, READ_END);
        run.streams[i].from = ends[READ_END];
        given[i] = (redirection){ends[WRITE_END], run.streams[i].to};
    }
    descendants_adopt();
    run.command = child_start(command, given, STREAMS, false);
    self->has_started = true;
    while (run.command->id)
        move_bytes(&run, AGAIN_UNLIMITED);
    self->was_interrupted = signals_ending() != 0;

    await_late_output(&run);
    if (run.command->end.status != 0 || self->was_interrupted)
        stop_descendants(&run);
    self->end = child_finish(run.command);
    signals_interrupt_writes();
    for (size_t i = 0; i < STREAMS; i++)
        drain(self, &run.streams[i]);
    for (size_t i = 0; i < STREAMS; i++)
        hand_over_pipe(&run.streams[i].from, run.streams[i].to);
}
