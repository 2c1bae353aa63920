#include "pipes.h"

#include <errno.h>

const bool can_peek_at_pipes = false;

static ssize_t unsupported(void)
{
    errno = EINVAL;
    return -1;
}

bool pipe_narrow(int pipe)
{
    (void)pipe;
    return false;
}

void pipe_widen(int pipe)
{
    (void)pipe;
}

ssize_t pipe_peek(int from, int to, size_t most)
{
    (void)from, (void)to, (void)most;
    return unsupported();
}

ssize_t move_from_file(int file, off_t offset, int to, size_t most)
{
    (void)file, (void)offset, (void)to, (void)most;
    return unsupported();
}
