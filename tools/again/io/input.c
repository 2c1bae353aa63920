#include "input.h"

#include "pipes.h"
#include "process/descriptors.h"
#include "process/signals.h"
#include "process/writing.h"
#include "say.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Up to here we take exactly what the child reads, which leaves the rest of a pipe to a
 * `while read` loop around us. Beyond it we read ahead, for speed. */
enum { EXACT_BYTES = 1 << 16 };

static off_t size_of_file(int fd)
{
    struct stat about;
    return fstat(fd, &about) == 0 ? about.st_size : 0;
}

static bool is_at_end(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0 && bytes_waiting(fd) == 0;
}

void input_open(input *in, int fd, input_kind kind)
{
    *in = (input){.kind = kind, .fd = fd, .name = "stdin", .seen = {in->name, -1, 0}, .feed = -1};
    if (fd != STDIN_FILENO)
        snprintf(in->name, sizeof in->name, "descriptor %d", fd);
    if (kind == INPUT_REWOUND) {
        in->start = lseek(fd, 0, SEEK_CUR);
        in->size = size_of_file(fd);
    } else if (kind == INPUT_CHECKED) {
        in->size = (off_t)bytes_waiting(fd);
        in->ended = is_at_end(fd);
    }
}

/* Whoever moved the position may be a loop around us, which must not read its lines twice. So the
 * child gets a position of its own, where the file can be opened anew. */
static int begin_rewound(input *in)
{
    int mode = access_mode(in->fd);
    bool is_output = mode == O_RDWR && in->fd != STDIN_FILENO && size_of_file(in->fd) != in->size;
    if (is_output || lseek(in->fd, 0, SEEK_CUR) == in->start)
        return -1;
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", in->fd);
    in->feed = open(path, mode | (fcntl(in->fd, F_GETFL) & O_APPEND) | O_CLOEXEC);
    if (in->feed < 0)
        in->feed = duplicate(in->fd);
    if (lseek(in->feed, in->start, SEEK_SET) < 0)
        die("cannot rewind %s: %s", in->name, strerror(errno));
    return duplicate(in->feed);
}

/* Whoever reads next goes on from where the attempt stopped. */
static void end_rewound(const input *in)
{
    off_t reached = lseek(in->feed, 0, SEEK_CUR);
    if (reached != in->start)
        lseek(in->fd, reached, SEEK_SET);
}

static int begin_replay(input *in)
{
    int ends[2];
    make_pipe(ends, WRITE_END);
    in->feed = ends[WRITE_END];
    in->fed = 0;
    in->shown = 0;
    in->has_room = false;
    if (in->seen.size >= EXACT_BYTES)
        pipe_widen(in->feed);
    in->narrow = in->seen.size < EXACT_BYTES && pipe_narrow(in->feed);
    return ends[READ_END];
}

int input_begin(input *in)
{
    if (in->kind == INPUT_REPLAYED)
        return begin_replay(in);
    if (in->kind == INPUT_REWOUND)
        return begin_rewound(in);
    return in->kind == INPUT_NULL ? open_null() : -1;
}

struct pollfd input_watch(const input *in)
{
    if (in->kind != INPUT_REPLAYED)
        return (struct pollfd){.fd = -1};
    if (in->feed >= 0 && in->has_room)
        return (struct pollfd){.fd = in->fd, .events = POLLIN};
    return (struct pollfd){.fd = in->feed, .events = POLLOUT};
}

static void check_read(input *in, ssize_t size)
{
    if (size == 0)
        in->ended = true;
    if (size < 0 && !should_try_later())
        die("cannot read %s: %s", in->name, strerror(errno));
}

/* Takes the shown bytes that the child has read. The rest stay in the source. */
static void take_what_was_read(input *in)
{
    size_t unread = in->shown ? bytes_waiting(in->feed) : 0;
    size_t left = in->shown > unread ? in->shown - unread : 0;
    in->shown -= left;
    /* Someone else may share the source and have been quicker, so never block here. */
    while (left > 0 && bytes_waiting(in->fd) > 0) {
        ssize_t size = spool_take(&in->seen, in->fd, left);
        check_read(in, size);
        if (size > 0) {
            left -= (size_t)size;
            in->fed += size;
        }
    }
}

static void replay_more(input *in)
{
    ssize_t size = spool_give(&in->seen, in->fed, in->feed);
    if (size >= 0)
        in->fed += size;
    else if (errno == EPIPE)
        close_descriptor(&in->feed);
    else if (!should_try_later())
        die("cannot pass %s on: %s", in->name, strerror(errno));
}

static void on_feed_writable(input *in)
{
    take_what_was_read(in);
    if (in->narrow && in->seen.size >= EXACT_BYTES) {
        in->narrow = false;
        pipe_widen(in->feed);
        pipe_widen(in->fd);
    }
    if (in->fed < in->seen.size)
        replay_more(in);
    else if (in->ended)
        close_descriptor(&in->feed);
    else
        in->has_room = true;
}

static void on_source_readable(input *in)
{
    in->has_room = false;
    if (!in->narrow) {
        check_read(in, spool_take(&in->seen, in->fd, SIZE_MAX));
        return;
    }
    ssize_t size = pipe_peek(in->fd, in->feed, PIPE_BUF);
    if (size > 0)
        in->shown = (size_t)size;
    else if (size < 0 && errno == EPIPE)
        close_descriptor(&in->feed);
    else
        check_read(in, size);
}

void input_advance(input *in, short events)
{
    if (!events)
        return;
    if (in->has_room)
        on_source_readable(in);
    else if (events & (POLLERR | POLLHUP))
        input_end(in);
    else
        on_feed_writable(in);
}

/* No attempt follows, so once reading ahead has begun nothing more is kept. */
static int feed_until_the_end(void *argument)
{
    input *in = argument;
    int kept[] = {in->fd, in->feed, in->seen.fd};
    detach_keeping(kept, COUNT_OF(kept));
    while (in->feed >= 0 && (in->narrow || in->fed < in->seen.size)) {
        struct pollfd watches[] = {input_watch(in), {.fd = in->feed}};
        if (poll(watches, COUNT_OF(watches), -1) < 0 || watches[1].revents)
            input_end(in);
        else
            input_advance(in, watches[0].revents);
    }
    char chunk[PIPE_BUF];
    struct pollfd watches[] = {{.fd = in->fd, .events = POLLIN}, {.fd = in->feed}};
    while (in->feed >= 0 && poll(watches, COUNT_OF(watches), -1) > 0 && !watches[1].revents) {
        ssize_t size = read(in->fd, chunk, sizeof chunk);
        if (size > 0 ? !write_all(in->feed, chunk, (size_t)size) : size == 0 || !should_try_later())
            break;
    }
    return EXIT_SUCCESS;
}

void input_hand_over(input *in)
{
    if (in->kind != INPUT_REPLAYED || in->feed < 0 || reader_is_gone(in->feed))
        return;
    take_what_was_read(in);
    signals_spawn(COPIED, feed_until_the_end, in);
    close_descriptor(&in->feed);
}

void input_end(input *in)
{
    if (in->feed < 0)
        return;
    if (in->kind == INPUT_REWOUND)
        end_rewound(in);
    else
        take_what_was_read(in);
    close_descriptor(&in->feed);
}

bool input_is_spent(const input *in)
{
    struct stat about;
    if (in->kind != INPUT_CHECKED || fstat(in->fd, &about) != 0)
        return false;
    /* Shell scripts keep a semaphore in a FIFO that is open both ways, so its level says nothing.
     */
    bool may_hold_tokens = S_ISFIFO(about.st_mode) && access_mode(in->fd) == O_RDWR;
    return (!in->ended && is_at_end(in->fd)) ||
           (!may_hold_tokens && (off_t)bytes_waiting(in->fd) < in->size);
}
