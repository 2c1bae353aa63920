/* Nothing says which inherited descriptors are inputs, and many are not: locks, logs, a job
 * server, or the list of a `while read` loop around us. So each that could be read is treated in a
 * way that changes nothing unless the command does read it. */
#include "inputs.h"

#include "pipes.h"
#include "process/descriptors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static bool is_inherited(int fd)
{
    return fcntl(fd, F_GETFD) == 0;
}

static bool is_number_after(const char *text, const char *prefix, int number)
{
    for (const char *at = text; at && (at = strstr(at, prefix)); at++)
        if (strtol(at + strlen(prefix), NULL, 10) == number)
            return true;
    return false;
}

/* The shell's <(...) arrives as such a path. */
static bool is_named_in(char *const *command, int fd)
{
    for (char *const *word = command; *word; word++)
        if (is_number_after(*word, "/dev/fd/", fd))
            return true;
    return false;
}

static bool is_job_server(int fd)
{
    const char *flags = getenv("MAKEFLAGS");
    return is_number_after(flags, "--jobserver-auth=", fd) ||
           is_number_after(flags, "--jobserver-fds=", fd) || is_number_after(flags, "-J ", fd);
}

/* A pipe whose two ends are both handed down holds tokens, which its readers put back. */
static bool has_write_end(const struct stat *pipe, int highest)
{
    for (int fd = 0; fd <= highest; fd++)
        if (is_inherited(fd) && access_mode(fd) == O_WRONLY && is_same_file(fd, pipe))
            return true;
    return false;
}

static bool is_connected(int socket)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    return getpeername(socket, (struct sockaddr *)&peer, &size) == 0;
}

static input_kind kind_of_stdin(stdin_mode mode)
{
    struct stat about;
    if (mode == STDIN_NULL)
        return INPUT_NULL;
    if (mode == STDIN_INHERIT || was_closed(STDIN_FILENO) || fstat(STDIN_FILENO, &about) != 0)
        return INPUT_INHERITED;
    if (S_ISFIFO(about.st_mode) || S_ISSOCK(about.st_mode))
        return INPUT_REPLAYED;
    bool can_seek = !S_ISCHR(about.st_mode) && lseek(STDIN_FILENO, 0, SEEK_CUR) >= 0;
    return can_seek ? INPUT_REWOUND : INPUT_INHERITED;
}

static input_kind kind_of_other(int fd, int highest, char *const *command)
{
    struct stat about;
    if (!is_inherited(fd) || access_mode(fd) == O_WRONLY || fstat(fd, &about) != 0 ||
        is_same_file(STDOUT_FILENO, &about) || is_same_file(STDERR_FILENO, &about))
        return INPUT_INHERITED;
    if (S_ISREG(about.st_mode) || S_ISBLK(about.st_mode))
        return lseek(fd, 0, SEEK_CUR) >= 0 ? INPUT_REWOUND : INPUT_INHERITED;
    if (S_ISSOCK(about.st_mode))
        return is_connected(fd) ? INPUT_CHECKED : INPUT_INHERITED;
    if (!S_ISFIFO(about.st_mode) || is_job_server(fd) || has_write_end(&about, highest))
        return INPUT_INHERITED;
    /* Without peeking we read ahead, which is right only if the pipe is surely the command's. */
    bool can_replay =
        access_mode(fd) == O_RDONLY && (can_peek_at_pipes || is_named_in(command, fd));
    return can_replay ? INPUT_REPLAYED : INPUT_CHECKED;
}

/* After 3<&0, both must go on being one pipe. Returns the place of the first with `fd`'s pipe. */
static size_t first_with_same_pipe(const inputs *in, int fd)
{
    struct stat about;
    if (fstat(fd, &about) == 0 && (S_ISFIFO(about.st_mode) || S_ISSOCK(about.st_mode)))
        for (size_t i = 0; i < in->count; i++)
            if (in->all[i].kind != INPUT_NULL && is_same_file(in->all[i].fd, &about))
                return i;
    return in->count;
}

inputs inputs_open(stdin_mode mode, char *const *command)
{
    int highest = highest_descriptor();
    inputs in = {allocated(calloc((size_t)highest + 1, sizeof(input))), 1};
    input_open(&in.all[0], STDIN_FILENO, kind_of_stdin(mode));
    for (int fd = STDERR_FILENO + 1; fd <= highest; fd++) {
        input_kind kind = kind_of_other(fd, highest, command);
        if (kind == INPUT_INHERITED)
            continue;
        bool is_copy = first_with_same_pipe(&in, fd) < in.count;
        input_open(&in.all[in.count++], fd, is_copy ? INPUT_INHERITED : kind);
    }
    return in;
}

void inputs_begin(const inputs *in, redirection *given)
{
    for (size_t i = 0; i < in->count; i++) {
        input *one = &in->all[i];
        size_t first = one->kind == INPUT_INHERITED ? first_with_same_pipe(in, one->fd) : i;
        bool is_copy = first < i && given[first].from >= 0;
        given[i] =
            (redirection){is_copy ? duplicate(given[first].from) : input_begin(one), one->fd};
    }
}

const char *inputs_spent(const inputs *in)
{
    for (size_t i = 0; i < in->count; i++)
        if (input_is_spent(&in->all[i]))
            return in->all[i].name;
    return NULL;
}
