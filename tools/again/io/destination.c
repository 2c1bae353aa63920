#include "destination.h"

#include "process/descriptors.h"
#include "process/writing.h"
#include "say.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DRAFT_NAME ".again-XXXXXX"
enum { MOST_LINKS = 40, PERMISSION_BITS = 07777, NEW_FILE_MODE = 0666, MOST_SHOWN = 1 << 16 };

static _Noreturn void fail(const destination *target, int error)
{
    die("cannot write to %s: %s", target->name, strerror(error));
}

static size_t directory_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

/* Not realpath, which fails on a link to a file that is yet to be made. */
static void follow_links(destination *target)
{
    char link[PATH_MAX];
    const char *next = target->name;
    target->path = allocated(calloc(PATH_MAX, 1));
    for (int links = 0; links < MOST_LINKS; links++) {
        size_t kept = *next == '/' ? 0 : directory_length(target->path);
        if (kept + strlen(next) >= PATH_MAX)
            fail(target, ENAMETOOLONG);
        memcpy(target->path + kept, next, strlen(next) + 1);
        ssize_t size = readlink(target->path, link, sizeof link - 1);
        if (size < 0)
            return;
        link[size] = '\0';
        next = link;
    }
    fail(target, ELOOP);
}

/* Beside the file, since only a rename within one file system is atomic. */
static void open_draft(destination *target)
{
    char draft[PATH_MAX + sizeof DRAFT_NAME];
    follow_links(target);
    snprintf(draft, sizeof draft, "%.*s" DRAFT_NAME, (int)directory_length(target->path),
             target->path);
    target->held.fd = mkostemp(draft, O_CLOEXEC);
    if (target->held.fd < 0)
        fail(target, errno);
    target->draft = allocated(strdup(draft));
}

void destination_open(destination *target, const char *path)
{
    target->held = (spool){"stdout", -1, 0};
    target->only_success = path != NULL;
    bool is_stdout = !path || strcmp(path, "-") == 0;
    target->name = is_stdout ? "stdout" : path;
    target->fd = is_stdout ? STDOUT_FILENO : standard_stream_at(path);
    if (target->fd >= 0)
        return;

    struct stat about;
    bool exists = stat(target->name, &about) == 0;
    if (!exists && (errno != ENOENT || !*target->name))
        fail(target, errno);
    if (!exists || S_ISREG(about.st_mode))
        open_draft(target);
    else if ((target->fd = open(target->name, O_WRONLY | O_CLOEXEC | O_NOCTTY)) < 0)
        fail(target, errno);
}

static mode_t adopt_ownership(const destination *target)
{
    struct stat old;
    if (stat(target->path, &old) != 0) {
        mode_t mask = umask(0);
        umask(mask);
        return NEW_FILE_MODE & ~mask;
    }
    /* Only root can keep another's name on a file. The group is worth a try of its own. */
    if (fchown(target->held.fd, old.st_uid, old.st_gid) != 0)
        (void)!fchown(target->held.fd, (uid_t)-1, old.st_gid);
    return old.st_mode & PERMISSION_BITS;
}

static void replace_file(destination *target)
{
    if (fchmod(target->held.fd, adopt_ownership(target)) != 0 || fsync(target->held.fd) != 0 ||
        rename(target->draft, target->path) != 0)
        fail(target, errno);
    free(target->draft);
    target->draft = NULL;
}

bool destination_deliver(destination *target, bool succeeded)
{
    if (target->only_success && !succeeded)
        return true;
    if (target->fd < 0) {
        replace_file(target);
        return true;
    }
    if (spool_give_all(&target->held, target->fd))
        return true;
    if (errno != EPIPE && errno != EINTR)
        fail(target, errno);
    return false;
}

/* The output often has the cause of the failure. But half a download must not flood a log. */
void destination_show_unused(const destination *target)
{
    static char tail[MOST_SHOWN + 1];
    int64_t held = target->held.size;
    if (!target->only_success || held == 0)
        return;
    ssize_t size =
        pread(target->held.fd, tail, MOST_SHOWN, held > MOST_SHOWN ? held - MOST_SHOWN : 0);
    if (size <= 0 || memchr(tail, '\0', (size_t)size)) {
        say("dropped %" PRId64 " byte%s of binary output", held, plural(held));
        return;
    }
    if (size < held)
        say("not written to %s; the last %zd of %" PRId64 " bytes:", target->name, size, held);
    else
        say("not written to %s:", target->name);
    if (tail[size - 1] != '\n')
        tail[size++] = '\n';
    write_all(STDERR_FILENO, tail, (size_t)size);
}

void destination_discard_draft(destination *target)
{
    if (target->draft)
        unlink(target->draft);
    free(target->draft);
    target->draft = NULL;
}
