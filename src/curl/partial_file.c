/* The bytes of a download to NAME gather in NAME.again-part, and NAME.again-state has a record of
 * them. The record is rewritten after each write. It has a checksum of its own, and the size and
 * digest of the bytes, which the next run reads again. So nothing depends on the order in which
 * writes reach the disk: after a crash, or if anyone changed either file, the two agree or the
 * download starts over. The same goes for a record in another format.
 *
 * A lock on the record keeps two downloads apart. Its holder removes it last. */
#include "partial_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define RECORD_FORMAT UINT64_C(0x616761696e000001)
enum { OPEN_FLAGS = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY };
enum { MOST_LOCK_TRIES = 8, READ_SIZE = 16 << 10 };

/* The notes follow it. */
typedef struct record_head {
    uint64_t format, source, size, content;
    uint64_t checksum; /* of the rest, and of the notes */
} record_head;

struct again_partial_file {
    again_partial_state state;
    int directory, record, data; /* the record is open only while it is locked */
    bool is_published;
    char name[NAME_MAX + 1], record_name[NAME_MAX + 1], data_name[NAME_MAX + 1];
};

static int result_of(int returned)
{
    return returned < 0 ? -errno : 0;
}

/* ---- Names ---- */

static void name_beside(const char *name, const char *suffix, char out[NAME_MAX + 1])
{
    if (snprintf(out, NAME_MAX + 1, "%s%s", name, suffix) > NAME_MAX)
        (void)snprintf(out, NAME_MAX + 1, "%016" PRIx64 "%s", again_digest_of(name), suffix);
}

/* The directory stays open, so that the program may change its own meanwhile. */
static int open_directory(again_partial_file *file, const char *path)
{
    char place[PATH_MAX];
    /* If the path is a link, it is the file behind it that gets replaced. */
    if (!realpath(path, place) && snprintf(place, sizeof place, "%s", path) >= PATH_MAX)
        return -ENAMETOOLONG;
    char *slash = strrchr(place, '/'), *name = slash ? slash + 1 : place;
    if (!*name)
        return -EISDIR;
    if (snprintf(file->name, sizeof file->name, "%s", name) > NAME_MAX)
        return -ENAMETOOLONG;
    name_beside(file->name, ".again-state", file->record_name);
    name_beside(file->name, ".again-part", file->data_name);
    *name = '\0';
    file->directory = open(slash ? place : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return result_of(file->directory);
}

/* ---- The record ---- */

/* Returns -ESTALE if the last holder removed the record between our opening and locking it. */
static int lock_if_current(const again_partial_file *file, int record)
{
    struct stat opened, named;
    if (flock(record, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? -EBUSY : -errno;
    if (fstat(record, &opened) != 0)
        return -errno;
    if (fstatat(file->directory, file->record_name, &named, AT_SYMLINK_NOFOLLOW) != 0 ||
        named.st_ino != opened.st_ino)
        return -ESTALE;
    return S_ISREG(opened.st_mode) && opened.st_nlink == 1 ? 0 : -ESPIPE;
}

static int lock_record(again_partial_file *file)
{
    for (int tries = 0; tries < MOST_LOCK_TRIES; tries++) {
        int record = openat(file->directory, file->record_name, OPEN_FLAGS | O_CREAT, 0600);
        if (record < 0)
            return errno == ELOOP ? -ESPIPE : -errno;
        int error = lock_if_current(file, record);
        if (error)
            close(record);
        else
            file->record = record;
        if (error != -ESTALE)
            return error;
    }
    return -EBUSY;
}

static uint64_t checksum_of(const record_head *head, const again_partial_state *state)
{
    again_digest digest = {0};
    again_digest_add(&digest, head, offsetof(record_head, checksum));
    again_digest_add(&digest, state->notes, state->notes_size);
    return again_digest_value(&digest);
}

int again_partial_save(again_partial_file *file)
{
    const again_partial_state *state = &file->state;
    record_head head = {RECORD_FORMAT, state->source, state->content->size,
                        again_digest_value(state->content), 0};
    head.checksum = checksum_of(&head, state);
    struct iovec parts[] = {{&head, sizeof head}, {state->notes, state->notes_size}};
    ssize_t written = pwritev(file->record, parts, 2, 0);
    if (written < 0)
        return -errno;
    return (size_t)written == sizeof head + state->notes_size ? 0 : -ENOSPC;
}

static bool read_record(const again_partial_file *file, record_head *head)
{
    const again_partial_state *state = &file->state;
    struct iovec parts[] = {{head, sizeof *head}, {state->notes, state->notes_size}};
    return preadv(file->record, parts, 2, 0) == (ssize_t)(sizeof *head + state->notes_size) &&
           head->format == RECORD_FORMAT && head->checksum == checksum_of(head, state) &&
           head->source == state->source;
}

/* ---- The bytes ---- */

/* In a shared directory, another user could have left a file for us to finish. */
static bool is_own_file(int fd)
{
    struct stat about;
    return fstat(fd, &about) == 0 && S_ISREG(about.st_mode) && about.st_uid == geteuid() &&
           about.st_nlink == 1;
}

static bool data_matches(const again_partial_file *file, const record_head *head)
{
    again_digest *content = file->state.content;
    char buffer[READ_SIZE];
    while (content->size < head->size) {
        uint64_t left = head->size - content->size;
        ssize_t count = read(file->data, buffer, left < READ_SIZE ? (size_t)left : READ_SIZE);
        if (count <= 0)
            return false;
        again_digest_add(content, buffer, (size_t)count);
    }
    return again_digest_value(content) == head->content;
}

static bool take_earlier_data(again_partial_file *file)
{
    record_head head;
    if (!is_own_file(file->record) || !read_record(file, &head))
        return false;
    file->data = openat(file->directory, file->data_name, OPEN_FLAGS);
    return file->data >= 0 && is_own_file(file->data) && data_matches(file, &head) &&
           ftruncate(file->data, (off_t)head.size) == 0;
}

static int create_data(again_partial_file *file, mode_t mode)
{
    *file->state.content = (again_digest){0};
    memset(file->state.notes, 0, file->state.notes_size);
    if (file->data >= 0)
        close(file->data);
    (void)unlinkat(file->directory, file->data_name, 0);
    file->data = openat(file->directory, file->data_name, OPEN_FLAGS | O_CREAT | O_EXCL, mode);
    return result_of(file->data);
}

static int open_files(again_partial_file *file, const char *path)
{
    struct stat old;
    bool replaces = stat(path, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode))
        return S_ISDIR(old.st_mode) ? -EISDIR : -ESPIPE;
    int error = open_directory(file, path);
    if (!error)
        error = lock_record(file);
    if (!error && !take_earlier_data(file))
        error = create_data(file, replaces ? 0600 : 0666);
    /* Some file systems have no modes, and refuse. */
    if (!error && replaces)
        (void)fchmod(file->data, (old.st_mode & 0777) | S_IRUSR | S_IWUSR);
    return error;
}

int again_partial_open(const char *path, again_partial_state state, again_partial_file **out)
{
    again_partial_file *file = malloc(sizeof *file);
    if (!file)
        return -ENOMEM;
    *file = (again_partial_file){.state = state, .directory = -1, .record = -1, .data = -1};
    *state.content = (again_digest){0};
    int error = open_files(file, path);
    if (error)
        again_partial_close(file);
    else
        *out = file;
    return error;
}

int again_partial_append(again_partial_file *file, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(file->data, (const char *)data + done, size - done,
                               (off_t)(file->state.content->size + done));
        if (count < 0 && errno != EINTR)
            return -errno;
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

int again_partial_empty(again_partial_file *file)
{
    return result_of(ftruncate(file->data, 0));
}

int again_partial_publish(again_partial_file *file)
{
    struct stat written, named;
    if (fsync(file->data) != 0 || fstat(file->data, &written) != 0 ||
        fstatat(file->directory, file->data_name, &named, AT_SYMLINK_NOFOLLOW) != 0)
        return -errno;
    /* Someone may have removed the record, and with it the lock, and begun another download. */
    if (named.st_ino != written.st_ino)
        return -EBUSY;
    if (renameat(file->directory, file->data_name, file->directory, file->name) != 0)
        return -errno;
    file->is_published = true;
    /* Not every file system can sync a directory. */
    return fsync(file->directory) == 0 || errno == EINVAL ? 0 : -errno;
}

void again_partial_close(again_partial_file *file)
{
    if (!file)
        return;
    if (file->record >= 0 && (file->is_published || file->state.content->size == 0)) {
        (void)unlinkat(file->directory, file->data_name, 0);
        (void)unlinkat(file->directory, file->record_name, 0);
    }
    int descriptors[] = {file->data, file->record, file->directory};
    for (size_t i = 0; i < sizeof descriptors / sizeof *descriptors; i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    free(file);
}
