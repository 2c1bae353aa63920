#include "net/socket_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* 0 if something listens there, and otherwise an errno. */
static int try_to_connect(const address *name)
{
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return errno;
    int error = connect(probe, &name->any, name->size) == 0 || errno == EAGAIN ? 0 : errno;
    close(probe);
    return error;
}

static const char *listen_at(int fd, const address *name)
{
    return bind(fd, &name->any, name->size) == 0 && listen(fd, SOMAXCONN) == 0 ? NULL
                                                                               : strerror(errno);
}

/* The socket listens under a temporary name and is then renamed, so a client never finds the name
 * without a listener. */
static const char *take_over(int fd, const address *name)
{
    const char *path = name->local.sun_path, *slash = strrchr(path, '/');
    address temporary = {.local.sun_family = AF_UNIX, .size = sizeof temporary.local};
    char *temporary_path = temporary.local.sun_path;
    int size = snprintf(temporary_path, sizeof temporary.local.sun_path, "%.*s.again-%x",
                        slash ? (int)(slash + 1 - path) : 0, path, (unsigned)getpid());
    if (size >= (int)sizeof temporary.local.sun_path)
        return "the directory's path leaves no room for the temporary name of --reuse-port";
    const char *cause = listen_at(fd, &temporary);
    if (!cause && rename(temporary_path, path) != 0) {
        cause = strerror(errno);
        unlink(temporary_path);
    }
    return cause;
}

static const char *replace(int fd, const address *name, bool may_take_over)
{
    int error = try_to_connect(name);
    if (error == 0)
        return may_take_over ? take_over(fd, name) : strerror(EADDRINUSE);
    if (error != ECONNREFUSED && error != ENOENT)
        return strerror(error);
    if (error == ECONNREFUSED && unlink(name->local.sun_path) != 0)
        return strerror(errno);
    return listen_at(fd, name);
}

const char *socket_file_listen(socket_file *self, int fd, const address *name, bool may_take_over)
{
    struct stat found;
    bool exists = lstat(name->local.sun_path, &found) == 0;
    if (exists && !S_ISSOCK(found.st_mode))
        return "a file that is not a socket has that name";
    const char *cause = exists ? replace(fd, name, may_take_over) : listen_at(fd, name);
    if (!cause && lstat(name->local.sun_path, &found) == 0)
        *self = (socket_file){*name, found.st_dev, found.st_ino};
    return cause;
}

void socket_file_remove(const socket_file *self)
{
    struct stat found;
    if (self->name.size && lstat(self->name.local.sun_path, &found) == 0 &&
        S_ISSOCK(found.st_mode) && found.st_dev == self->device && found.st_ino == self->inode)
        unlink(self->name.local.sun_path);
}
