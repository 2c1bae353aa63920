/* A budget or a rate in a file that the processes of a host map. The file is the header below and
 * then the guard, in the host's byte order. budget_state.h and rate_state.h have their layouts. */
#include "../core/guards/budget.h"
#include "../core/guards/rate.h"
#include "../core/guards/shared_word.h"

#include <again/again.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct guard_file {
    char magic[16];
    uint64_t version;
    uint64_t unused[5]; /* puts the guard on a cache line of its own */
    union {
        again_budget budget;
        again_rate rate;
    } guard;
} guard_file;

STORED_AT(guard_file, version, 16);
STORED_AT(guard_file, guard, 64);

typedef struct guard_format {
    char magic[16];
    uint64_t version;
    size_t size; /* of the guard */
    bool (*is_valid)(const void *guard);
    bool (*has_same_settings)(const void *one, const void *other);
} guard_format;

static size_t file_size(const guard_format *format)
{
    return offsetof(guard_file, guard) + format->size;
}

static int write_durably(int fd, const guard_format *format, const void *guard)
{
    guard_file contents = {.version = format->version};
    memcpy(contents.magic, format->magic, sizeof contents.magic);
    memcpy(&contents.guard, guard, format->size);
    ssize_t written = write(fd, &contents, file_size(format));
    if (written >= 0 && written != (ssize_t)file_size(format))
        return -ENOSPC;
    return written < 0 || fchmod(fd, S_IRUSR | S_IWUSR) != 0 || fsync(fd) != 0 ? -errno : 0;
}

/* Writes a temporary file and then links it to `path`, so nobody sees a partial file. If several
 * processes race, one link wins and they all use that file. */
static int create_file(const guard_format *format, const char *path, const void *guard)
{
    char temporary[PATH_MAX];
    if (snprintf(temporary, sizeof temporary, "%s.XXXXXX", path) >= (int)sizeof temporary)
        return -ENAMETOOLONG;
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int error = write_durably(fd, format, guard);
    if (!error && link(temporary, path) != 0 && errno != EEXIST)
        error = -errno;
    unlink(temporary);
    close(fd);
    return error;
}

/* It is read before it is mapped, because touching the map of a short file raises SIGBUS. */
static int check_file(const guard_format *format, int fd, const void *wanted)
{
    struct stat about;
    guard_file found = {0};
    if (fstat(fd, &about) != 0)
        return -errno;
    if (!S_ISREG(about.st_mode))
        return -EBADMSG;
    if (pread(fd, &found, file_size(format), 0) < 0)
        return -errno;
    if (strncmp(found.magic, format->magic, sizeof found.magic) != 0)
        return -EBADMSG;
    if (found.version > format->version)
        return -EPROTO;
    if (found.version != format->version || about.st_size != (off_t)file_size(format) ||
        !format->is_valid(&found.guard))
        return -EBADMSG;
    return wanted && !format->has_same_settings(&found.guard, wanted) ? -EEXIST : 0;
}

static int map_file(const guard_format *format, const char *path, const void *wanted, void **out)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return -errno;
    int error = check_file(format, fd, wanted);
    if (!error) {
        guard_file *file = mmap(NULL, file_size(format), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (file == MAP_FAILED)
            error = -errno;
        else
            *out = &file->guard;
    }
    close(fd);
    return error;
}

/* A missing file is created with `fresh` in it. With `must_match`, one that exists has to have
 * the same settings. Returns NULL with *error set as again_budget_map documents. */
static void *map_guard(const guard_format *format, const char *path, const void *fresh,
                       bool must_match, int *error)
{
    const void *wanted = must_match ? fresh : NULL;
    void *guard = NULL;
    *error = map_file(format, path, wanted, &guard);
    if (*error == -ENOENT && (*error = create_file(format, path, fresh)) == 0)
        *error = map_file(format, path, wanted, &guard);
    return guard;
}

static void unmap_guard(const guard_format *format, void *guard)
{
    if (guard)
        munmap((char *)guard - offsetof(guard_file, guard), file_size(format));
}

/* ---- Budgets ---- */

static bool is_valid_budget(const void *budget)
{
    return again_budget_is_valid(budget);
}

static bool budget_settings_match(const void *one, const void *other)
{
    return again_budget_has_same_settings(one, other);
}

static const guard_format budget_format = {"again budget\n", 1, sizeof(again_budget),
                                           is_valid_budget, budget_settings_match};

int again_budget_map(const char *path, const again_budget_settings *settings, again_budget **out)
{
    again_budget fresh;
    if (!path || !*path || !out || again_budget_init(&fresh, settings) != 0)
        return -EINVAL;
    int error;
    again_budget *mapped = map_guard(&budget_format, path, &fresh, settings != NULL, &error);
    if (mapped)
        *out = mapped;
    return error;
}

void again_budget_unmap(again_budget *budget)
{
    unmap_guard(&budget_format, budget);
}

/* ---- Rates ---- */

static bool is_valid_rate(const void *rate)
{
    return again_rate_is_valid(rate);
}

static bool rate_settings_match(const void *one, const void *other)
{
    return again_rate_has_same_settings(one, other);
}

static const guard_format rate_format = {"again rate\n", 1, sizeof(again_rate), is_valid_rate,
                                         rate_settings_match};

int again_rate_map(const char *path, const again_rate_settings *settings, again_rate **out)
{
    again_rate fresh;
    if (!path || !*path || !out || again_rate_init(&fresh, settings) != 0)
        return -EINVAL;
    int error;
    again_rate *mapped = map_guard(&rate_format, path, &fresh, settings != NULL, &error);
    if (mapped)
        *out = mapped;
    return error;
}

void again_rate_unmap(again_rate *rate)
{
    unmap_guard(&rate_format, rate);
}
