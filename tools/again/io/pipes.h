/* What Linux can do with pipes beyond POSIX. Elsewhere, piped input is read ahead of the child. */
#ifndef TOOL_PIPES_H
#define TOOL_PIPES_H

#include <stdbool.h>
#include <sys/types.h>

extern const bool can_peek_at_pipes;

/* Makes a pipe hold one write at a time, so that it is writable exactly when it is empty.
 * False if that cannot be done, and then pipe_peek cannot either. */
bool pipe_narrow(int pipe);
void pipe_widen(int pipe);
/* Copies from a pipe or socket to a narrow pipe, and leaves the bytes in the source. */
ssize_t pipe_peek(int from, int to, size_t most);

/* Moves bytes inside the kernel, or fails with EINVAL where that cannot be done. */
ssize_t move_from_file(int file, off_t offset, int to, size_t most);

#endif
