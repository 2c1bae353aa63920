/* Without Linux, only the child itself can be ended, and piped input is read ahead of it. */
#include "platform.h"

#include <errno.h>
#include <signal.h>

static ssize_t unsupported(void)
{
    errno = EINVAL;
    return -1;
}

void platform_adopt_orphans(void)
{
}

void platform_die_with_parent(void)
{
}

bool platform_signal_descendants(pid_t child, int signal)
{
    return child != 0 && kill(child, signal) == 0;
}

bool platform_narrow_pipe(int pipe)
{
    (void)pipe;
    return false;
}

void platform_widen_pipe(int pipe)
{
    (void)pipe;
}

ssize_t platform_peek(int from, int to, size_t most)
{
    (void)from, (void)to, (void)most;
    return unsupported();
}

ssize_t platform_move_from_file(int file, off_t offset, int to, size_t most)
{
    (void)file, (void)offset, (void)to, (void)most;
    return unsupported();
}
