#include "descriptors.h"

#include "say.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Nothing that was inherited through exec has this flag. */
bool was_closed(int fd)
{
    return fcntl(fd, F_GETFD) & FD_CLOEXEC;
}

/* macOS lacks pipe2. With only one thread, no fork can come between these calls. */
void make_pipe(int ends[2], int our_end)
{
    if (pipe(ends) != 0 || fcntl(ends[READ_END], F_SETFD, FD_CLOEXEC) != 0 ||
        fcntl(ends[WRITE_END], F_SETFD, FD_CLOEXEC) != 0 ||
        fcntl(ends[our_end], F_SETFL, O_NONBLOCK) != 0)
        die("cannot make a pipe: %s", strerror(errno));
}

int open_null(void)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0)
        die("cannot open /dev/null: %s", strerror(errno));
    return null;
}

int duplicate(int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        die("cannot copy a descriptor: %s", strerror(errno));
    return copy;
}

void close_descriptor(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

int access_mode(int fd)
{
    return fcntl(fd, F_GETFL) & O_ACCMODE;
}

/* FreeBSD lists only the first three by default, so those that shells use always count. */
int highest_descriptor(void)
{
    enum { HIGHEST_OF_SHELLS = 63 };
    long highest = HIGHEST_OF_SHELLS;
    DIR *open_ones = opendir("/dev/fd");
    if (!open_ones)
        return (int)highest;
    for (const struct dirent *entry; (entry = readdir(open_ones));) {
        long fd = strtol(entry->d_name, NULL, 10);
        highest = fd > highest ? fd : highest;
    }
    closedir(open_ones);
    return (int)highest;
}

void detach_keeping(const int *kept, size_t count)
{
    setsid();
    (void)!chdir("/");
    for (int fd = highest_descriptor(); fd >= 0; fd--) {
        bool is_kept = false;
        for (size_t i = 0; i < count; i++)
            is_kept |= kept[i] == fd;
        if (!is_kept)
            close(fd);
    }
}

size_t bytes_waiting(int pipe)
{
    int count;
    return ioctl(pipe, FIONREAD, &count) == 0 ? (size_t)count : 0;
}

bool is_same_file(int fd, const struct stat *about)
{
    struct stat own;
    return fstat(fd, &own) == 0 && own.st_dev == about->st_dev && own.st_ino == about->st_ino;
}

bool reader_is_gone(int fd)
{
    struct pollfd watch = {.fd = fd};
    return poll(&watch, 1, 0) > 0 && (watch.revents & (POLLERR | POLLHUP));
}

bool should_try_later(void)
{
    return errno == EAGAIN || errno == EINTR;
}

int standard_stream_at(const char *path)
{
    struct stat about;
    if (stat(path, &about) == 0)
        for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
            if (!was_closed(fd) && is_same_file(fd, &about))
                return fd;
    return -1;
}
