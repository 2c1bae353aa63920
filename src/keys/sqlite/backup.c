/* Copying a SQLite store that is in use. */
#include "store.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int fail_backup(sqlite_store *store, const char *path, int cause)
{
    return again_keys_private_fail(&store->keys, cause == EEXIST || cause == ENOENT ? -cause : -EIO,
                                   "cannot back up to %s: %s", path, strerror(cause));
}

/* One step is one read transaction, so the copy is consistent. With a log, no writer waits. */
static int copy_database(sqlite_store *store, const char *path)
{
    sqlite3 *copy = NULL;
    int code = sqlite3_open_v2(path, &copy, SQLITE_OPEN_READWRITE, NULL);
    if (!code)
        code = sqlite3_exec(copy, "PRAGMA journal_mode = OFF; PRAGMA synchronous = FULL", NULL,
                            NULL, NULL);
    sqlite3_backup *backup = code ? NULL : sqlite3_backup_init(copy, "main", store->db, "main");
    if (!code)
        code = backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(copy);
    sqlite3_backup_finish(backup);
    sqlite3_close(copy);
    if (code == SQLITE_DONE)
        return 0;
    return again_keys_private_fail(&store->keys, again_sqlite_check(store, code),
                                   "cannot back up: SQLite: %s", sqlite3_errstr(code));
}

/* Errors are ignored: some file systems cannot sync a directory, and the copy is whole anyway. */
static void sync_directory_of(char *path)
{
    int fd = open(dirname(path), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    (void)fsync(fd);
    close(fd);
}

/* The copy gets its name when it is whole. Unlike rename, link never replaces a file. */
int again_sqlite_back_up(again_keys *keys, const char *path)
{
    sqlite_store *store = sqlite_store_of(keys);
    if (again_sqlite_in_transaction(keys))
        return again_keys_private_fail(keys, -EINVAL, "back up outside a transaction");
    int error = again_sqlite_finish_rollback(store);
    if (!error)
        error = again_sqlite_check_files(store);
    if (!error && store->has_log)
        error = again_sqlite_check_content(store);
    if (error)
        return error;
    if (access(path, F_OK) == 0)
        return fail_backup(store, path, EEXIST);
    char partial[PATH_MAX];
    if (snprintf(partial, sizeof partial, "%s%s.partial-XXXXXX", again_sqlite_plain_prefix(path),
                 path) >= (int)sizeof partial)
        return fail_backup(store, path, ENAMETOOLONG);
    int fd = mkostemp(partial, O_CLOEXEC); /* with mode 0600 */
    if (fd < 0)
        return fail_backup(store, path, errno);
    close(fd);
    error = copy_database(store, partial);
    if (!error && link(partial, path) != 0)
        error = fail_backup(store, path, errno);
    unlink(partial);
    sync_directory_of(partial);
    return error;
}
