#include "pipes.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

enum { WIDE_PIPE = 1 << 20 };

const bool can_peek_at_pipes = true;

bool pipe_narrow(int pipe)
{
    return fcntl(pipe, F_SETPIPE_SZ, 1) > 0; /* rounded up to one page */
}

/* Only for speed, so it may fail. */
void pipe_widen(int pipe)
{
    fcntl(pipe, F_SETPIPE_SZ, WIDE_PIPE);
}

ssize_t pipe_peek(int from, int to, size_t most)
{
    ssize_t size = tee(from, to, most, SPLICE_F_NONBLOCK);
    if (size >= 0 || errno != EINVAL)
        return size;
    char bytes[PIPE_BUF];
    size = recv(from, bytes, most < sizeof bytes ? most : sizeof bytes, MSG_PEEK | MSG_DONTWAIT);
    return size > 0 ? write(to, bytes, (size_t)size) : size;
}

ssize_t move_from_file(int file, off_t offset, int to, size_t most)
{
    return sendfile(to, file, &offset, most);
}
