/* Keeping the store's files private, and noticing when one is deleted or replaced. */
#include "store.h"

#include <again/again.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOG_STAT_PAUSE AGAIN_MS(50)

const char *again_sqlite_plain_prefix(const char *path)
{
    return *path == '/' ? "" : "./";
}

/* SQLite would make the file readable by all. Closing any descriptor of a file drops the
 * process's locks on it, so the mutex keeps other threads from using the new file until then. */
int again_sqlite_ensure_private_file(const char *path, bool creates)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    int error = access(path, F_OK) == 0 ? 0 : errno;
    if (error == ENOENT && creates) {
        int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
        error = fd < 0 || close(fd) != 0 ? errno : 0;
    }
    pthread_mutex_unlock(&mutex);
    return error;
}

static bool is_public(const char *path, mode_t *mode)
{
    struct stat found;
    *mode = stat(path, &found) == 0 ? found.st_mode : 0;
    return (*mode & (S_IROTH | S_IWOTH)) != 0;
}

/* A group keeps its access if it may write, or if others had none: someone chose that. */
int again_sqlite_make_files_private(sqlite_store *store)
{
    static const char *const suffixes[] = {"", "-wal", "-shm"};
    for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; i++) {
        char path[PATH_MAX];
        mode_t mode;
        (void)snprintf(path, sizeof path, "%s%s", sqlite3_db_filename(store->db, "main"),
                       suffixes[i]);
        if (is_public(path, &mode) &&
            chmod(path, mode & (mode & S_IWGRP ? S_IRWXU | S_IRWXG : S_IRWXU)) != 0)
            return again_keys_private_fail(&store->keys, -EIO,
                                           "every user can read the store, and that cannot be "
                                           "changed (%s); have its owner run: chmod o= %s",
                                           strerror(errno), path);
    }
    return 0;
}

void again_sqlite_warn_if_public(sqlite_store *store)
{
    const char *path = sqlite3_db_filename(store->db, "main");
    mode_t mode;
    if (path && is_public(path, &mode))
        (void)snprintf(store->keys.warning, sizeof store->keys.warning,
                       "every user can read the stored results; run: chmod o= %s*", path);
}

static watched_file watch(const char *path)
{
    struct stat found;
    if (!path || stat(path, &found) != 0)
        return (watched_file){0};
    return (watched_file){.path = path, .device = found.st_dev, .inode = found.st_ino};
}

/* An attached connection's log is the application's business, and may come and go. */
void again_sqlite_watch_files(sqlite_store *store)
{
    const char *path = sqlite3_db_filename(store->db, "main");
    store->database = watch(path);
    if (store->is_ours)
        store->log = watch(sqlite3_filename_wal(path));
}

static bool cannot_continue(const watched_file *file)
{
    struct stat now;
    if (!file->path)
        return false;
    if (stat(file->path, &now) != 0)
        return errno == ENOENT || errno == ENOTDIR;
    return now.st_dev != file->device || now.st_ino != file->inode;
}

/* Once a file's times have been read, Linux updates them at the next write, and the next sync is
 * slower. So a busy log is mostly just checked for being there. */
static bool log_is_lost(sqlite_store *store)
{
    again_ns now = again_now();
    if (store->log.path && now < store->next_log_stat && access(store->log.path, F_OK) == 0)
        return false;
    store->next_log_stat = now + LOG_STAT_PAUSE;
    return cannot_continue(&store->log);
}

/* SQLite would go on writing to a file that nobody can open again. */
int again_sqlite_check_files(sqlite_store *store)
{
    if (!store->lost_path && cannot_continue(&store->database))
        store->lost_path = store->database.path;
    if (!store->lost_path && log_is_lost(store))
        store->lost_path = store->log.path;
    if (!store->lost_path)
        return 0;
    return again_keys_private_fail(&store->keys, -EIO,
                                   "a file of the store was deleted or replaced while in use; "
                                   "stop all that use the store, then restore it: %s",
                                   store->lost_path);
}
