/* Writes that wait for a slow reader, unless a signal ends the run. */
#ifndef TOOLS_WRITING_H
#define TOOLS_WRITING_H

#include <stdbool.h>
#include <stddef.h>

/* After a failed write: waits if that can help. False if it cannot, or a signal ends the run. */
bool await_writable(int fd);
bool write_all(int fd, const void *bytes, size_t size);
/* If a daemon or a slow filter still writes to the pipe `*from`, leaves a process behind that
 * copies it to `to`. Without a reader, the writer would die of SIGPIPE. */
void hand_over_pipe(int *from, int to);

#endif
