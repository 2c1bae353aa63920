#include "descriptors.h"

#include "say.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/select.h>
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

/* Returns -1 if the process may have many descriptors. Linux's select() refuses a closed one, but
 * ignores it if it is beyond the process's table, as select(2) says under BUGS. */
static int highest_of_few(void)
{
    enum { FEW = 256 }; /* bash has 255 open */
    fd_set beyond;
    FD_ZERO(&beyond);
    FD_SET(FEW, &beyond);
    if (fcntl(FEW, F_GETFD) >= 0 || select(FEW + 1, &beyond, NULL, NULL, &(struct timeval){0}) != 0)
        return -1;
    struct pollfd watches[FEW];
    for (int fd = 0; fd < FEW; fd++)
        watches[fd] = (struct pollfd){.fd = fd};
    if (poll(watches, FEW, 0) < 0)
        return -1;
    int highest = FEW - 1;
    while (highest > STDERR_FILENO && watches[highest].revents & POLLNVAL)
        highest--;
    return highest;
}

/* FreeBSD lists only the first three by default, so those that shells use always count. */
static int highest_listed(void)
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

/* Reading the list would be a twentieth of the time of `again true`. */
int highest_descriptor(void)
{
    int highest = highest_of_few();
    return highest >= 0 ? highest : highest_listed();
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
