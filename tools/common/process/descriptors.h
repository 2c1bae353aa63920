/* Small helpers for file descriptors. All that are made here close on exec. */
#ifndef TOOLS_DESCRIPTORS_H
#define TOOLS_DESCRIPTORS_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

enum { READ_END, WRITE_END };

/* Whether reserve_standard_descriptors had to fill this one. */
bool was_closed(int fd);

/* The end that we keep does not block. */
void make_pipe(int ends[2], int our_end);
int open_null(void);
int duplicate(int fd);
void close_descriptor(int *fd);
/* O_RDONLY, O_WRONLY or O_RDWR. */
int access_mode(int fd);
/* None above it is open. */
int highest_descriptor(void);
/* For a process that stays behind to serve a daemon. It must survive the terminal as the daemon
 * does, and whoever waits for the end of another of our descriptors must not wait for it. */
void detach_keeping(const int *kept, size_t count);
size_t bytes_waiting(int pipe);
bool is_same_file(int fd, const struct stat *about);
bool reader_is_gone(int fd);
/* Whether the last read or write failed only for now. */
bool should_try_later(void);
/* Our own stdout or stderr if `path` is the same file, which opening it anew could truncate. */
int standard_stream_at(const char *path);

#endif
