#include "writing.h"

#include "descriptors.h"
#include "signals.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

bool await_writable(int fd)
{
    if (errno == EAGAIN && poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1) >= 0)
        return true;
    return errno == EINTR && !signals_ending();
}

bool write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)bytes + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (!await_writable(fd))
            return false;
    }
    return true;
}

static int copy_until_the_end(void *argument)
{
    const int *ends = argument;
    detach_keeping(ends, 2);
    signal(SIGPIPE, SIG_IGN); /* a daemon outlives the reader too */
    fcntl(ends[READ_END], F_SETFL, 0);
    char chunk[PIPE_BUF];
    for (ssize_t size; (size = read(ends[READ_END], chunk, sizeof chunk)) > 0;)
        write_all(ends[WRITE_END], chunk, (size_t)size);
    return EXIT_SUCCESS;
}

void hand_over_pipe(int *from, int to)
{
    struct pollfd state = {.fd = *from, .events = POLLIN};
    if (*from < 0 || (poll(&state, 1, 0) > 0 && !(state.revents & POLLIN)))
        return;
    int ends[] = {[READ_END] = *from, [WRITE_END] = to};
    signals_spawn(COPIED, copy_until_the_end, ends);
    close_descriptor(from);
}
