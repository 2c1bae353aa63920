/* What goes beyond POSIX. The platform_linux files do it all; platform_posix.c does what it can. */
#ifndef TOOL_PLATFORM_H
#define TOOL_PLATFORM_H

#include <stdbool.h>
#include <sys/types.h>

/* From now on orphaned descendants stay within reach. Those that exist already are spared. */
void platform_adopt_orphans(void);
/* For the child, before exec: it shall not outlive us if we are killed. */
void platform_die_with_parent(void);
/* Sends a signal, or with 0 none, to `child` if it is not 0 and to all other descendants.
 * Returns whether any of them is alive and within our power. */
bool platform_signal_descendants(pid_t child, int signal);

/* Makes a pipe hold one write at a time, so that it is writable exactly when it is empty.
 * False if that cannot be done, and then platform_peek cannot either. */
bool platform_narrow_pipe(int pipe);
void platform_widen_pipe(int pipe);
/* Copies from a pipe or socket to a narrow pipe, and leaves the bytes in the source. */
ssize_t platform_peek(int from, int to, size_t most);

/* Moves bytes inside the kernel, or fails with EINVAL where that cannot be done. */
ssize_t platform_move_from_file(int file, off_t offset, int to, size_t most);

#endif
