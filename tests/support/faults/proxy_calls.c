/* The linker sends again-proxy's allocations here, and its calls on sockets and spool files. Those
 * of one kind are numbered, and one of them fails. The test chooses it, and reads the counts,
 * through the file "faults" in the working directory, which both of them map. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

/* test_proxy_faults.py has the same layout. */
static struct {
    _Atomic int64_t calls, fail_at, blocks;
    char kind[32];
} * faults;

__attribute__((constructor)) static void map_faults(void)
{
    int fd = open("faults", O_RDWR);
    faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (faults == MAP_FAILED) {
        perror("faults");
        abort();
    }
    close(fd);
}

static bool fails(const char *name, int error)
{
    if (!faults->fail_at || strcmp(name, faults->kind) != 0 || ++faults->calls != faults->fail_at)
        return false;
    errno = error;
    return true;
}

/* ---- Memory ---- */

void *__real_realloc(void *old, size_t size);
void __real_free(void *memory);

void *__wrap_realloc(void *old, size_t size)
{
    if (fails("allocation", ENOMEM))
        return NULL;
    faults->blocks += !old;
    return __real_realloc(old, size ? size : 1);
}

void *__wrap_malloc(size_t size)
{
    return __wrap_realloc(NULL, size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    void *memory = __wrap_malloc(count * size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

char *__wrap_strdup(const char *text)
{
    char *copy = __wrap_malloc(strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void __wrap_free(void *memory)
{
    faults->blocks -= memory != NULL;
    __real_free(memory);
}

/* With no cache of freed blocks, every allocation comes here, and so can fail and is counted. */
void __wrap_block_cache_open(void)
{
}

/* ---- Sockets and spool files ---- */

#define WRAP(type, name, error, parameters, ...)                                                   \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails(#name, error) ? -1 : __real_##name(__VA_ARGS__);                              \
    }

/* clang-format off */
WRAP(int, accept4, EMFILE, (int fd, void *peer, socklen_t *size, int flags), fd, peer, size, flags)
WRAP(int, socket, EMFILE, (int family, int type, int protocol), family, type, protocol)
WRAP(int, connect, EADDRNOTAVAIL, (int fd, const void *to, socklen_t size), fd, to, size)
WRAP(int, getsockopt, ENOBUFS, (int fd, int level, int option, void *value, socklen_t *size),
     fd, level, option, value, size)
WRAP(int, setsockopt, ENOBUFS, (int fd, int level, int option, const void *value, socklen_t size),
     fd, level, option, value, size)
WRAP(ssize_t, recv, ENOMEM, (int fd, void *data, size_t size, int flags), fd, data, size, flags)
WRAP(ssize_t, sendmsg, ENOBUFS, (int fd, const struct msghdr *parts, int flags), fd, parts, flags)
WRAP(int, mkostemp64, EMFILE, (char *path, int flags), path, flags)
WRAP(ssize_t, pread64, EIO, (int fd, void *data, size_t size, off_t at), fd, data, size, at)
/* clang-format on */

ssize_t __real_send(int fd, const void *data, size_t size, int flags);

/* A write takes either call, so they count as one kind. */
ssize_t __wrap_send(int fd, const void *data, size_t size, int flags)
{
    return fails("sendmsg", ENOBUFS) ? -1 : __real_send(fd, data, size, flags);
}

int __real_uv_poll_init(uv_loop_t *loop, uv_poll_t *poll, int fd);

/* libuv returns the error itself. */
int __wrap_uv_poll_init(uv_loop_t *loop, uv_poll_t *poll, int fd)
{
    return fails("uv_poll_init", ENOMEM) ? UV_ENOMEM : __real_uv_poll_init(loop, poll, fd);
}

int __real_shutdown(int fd, int how);

/* It can fail only on a connection that has already broken, so this one breaks it too. */
int __wrap_shutdown(int fd, int how)
{
    if (!fails("shutdown", ENOTCONN))
        return __real_shutdown(fd, how);
    __real_shutdown(fd, SHUT_RDWR);
    return -1;
}

/* What _FORTIFY_SOURCE makes of recv. */
ssize_t __wrap___recv_chk(int fd, void *data, size_t size, size_t room, int flags)
{
    (void)room;
    return __wrap_recv(fd, data, size, flags);
}

ssize_t __real_write(int fd, const void *data, size_t size);

/* A spool file is told from the log by having no name. */
ssize_t __wrap_write(int fd, const void *data, size_t size)
{
    struct stat about;
    bool is_spool = fd > STDERR_FILENO && fstat(fd, &about) == 0 && about.st_nlink == 0;
    return is_spool && fails("write", ENOSPC) ? -1 : __real_write(fd, data, size);
}
