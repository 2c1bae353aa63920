/* Keeping checkpoints and commits apart.
 *
 * Before 3.51.3, SQLite loses commits if one of them starts the log afresh just as another
 * connection begins a checkpoint. So our checkpoints hold the log's write lock, and our commits
 * share its checkpoint lock. These are SQLite's own locks, which every thread and program obeys, so
 * it is enough that either side of a race is ours.
 *
 * A FULL checkpoint would not do: it goes on without the write lock if that is taken. The
 * checkpoint at close is safe, since SQLite makes it only when no other connection is left. */
#include "store.h"

#include <string.h>

/* The locks of the log's index, as https://sqlite.org/walformat.html numbers them. Readers that
 * hold one of the last four keep the log from starting afresh. */
enum { WRITE_LOCK, CHECKPOINT_LOCK, LOG_READER_LOCKS = 4, LOG_READERS = 4 };
enum { FIRST_MENDED_VERSION = 3051003 };

static int change_locks(sqlite3 *db, int first, int count, int how)
{
    sqlite3_file *file = again_sqlite_file_of(db);
    return file->pMethods->xShmLock(file, first, count, how);
}

static int lock_alone(sqlite3 *db, int first, int count)
{
    return change_locks(db, first, count, SQLITE_SHM_LOCK | SQLITE_SHM_EXCLUSIVE);
}

static void unlock_alone(sqlite3 *db, int first, int count)
{
    change_locks(db, first, count, SQLITE_SHM_UNLOCK | SQLITE_SHM_EXCLUSIVE);
}

static bool log_has_readers(sqlite3 *db)
{
    if (lock_alone(db, LOG_READER_LOCKS, LOG_READERS) != SQLITE_OK)
        return true;
    unlock_alone(db, LOG_READER_LOCKS, LOG_READERS);
    return false;
}

static bool copy_whole_log(sqlite3 *db)
{
    int pages, copied;
    return !sqlite3_wal_checkpoint_v2(db, "main", SQLITE_CHECKPOINT_PASSIVE, &pages, &copied) &&
           copied == pages;
}

/* It waits for the writer and then for the readers, for about `milliseconds` in all. */
static bool checkpoint_alone(sqlite3 *db, int milliseconds)
{
    while (lock_alone(db, WRITE_LOCK, 1) != SQLITE_OK) {
        if (milliseconds-- == 0)
            return false;
        sqlite3_sleep(1);
    }
    bool is_done;
    while (!(is_done = copy_whole_log(db) && !log_has_readers(db)) && milliseconds-- > 0)
        sqlite3_sleep(1);
    unlock_alone(db, WRITE_LOCK, 1);
    return is_done;
}

bool again_sqlite_checkpoint(sqlite_store *store, again_ns patience)
{
    again_sqlite_allow_checkpoints(store);
    return store->has_log && checkpoint_alone(store->db, (int)(patience / AGAIN_MS(1)));
}

int again_sqlite_hold_off_checkpoints(sqlite_store *store)
{
    if (!store->has_log)
        return SQLITE_OK;
    int code = change_locks(store->db, CHECKPOINT_LOCK, 1, SQLITE_SHM_LOCK | SQLITE_SHM_SHARED);
    store->holds_off_checkpoints = code == SQLITE_OK;
    return code;
}

void again_sqlite_allow_checkpoints(sqlite_store *store)
{
    if (store->holds_off_checkpoints)
        change_locks(store->db, CHECKPOINT_LOCK, 1, SQLITE_SHM_UNLOCK | SQLITE_SHM_SHARED);
    store->holds_off_checkpoints = false;
}

static int note_sharing(void *is_shared, int columns, char **values, char **names)
{
    (void)columns, (void)names;
    *(bool *)is_shared = values[0] && strcmp(values[0], "normal") == 0;
    return 0;
}

/* It needs no store, so it can stay when ours is closed. SQLite could not tell us then whether the
 * application has set another hook since. In exclusive mode the log has no locks, and no rivals. */
static int checkpoint_for_application(void *limit, sqlite3 *db, const char *name, int pages)
{
    bool is_shared = false;
    if (pages < (intptr_t)limit ||
        (strcmp(name, "main") == 0 &&
         sqlite3_exec(db, "PRAGMA main.locking_mode", note_sharing, &is_shared, NULL)))
        return SQLITE_OK;
    if (is_shared)
        checkpoint_alone(db, 0);
    else
        sqlite3_wal_checkpoint(db, name);
    return SQLITE_OK;
}

/* The limit reads as 0 if the application makes its own checkpoints. */
int again_sqlite_guard_automatic_checkpoints(sqlite_store *store)
{
    int64_t limit = 0;
    if (sqlite3_libversion_number() >= FIRST_MENDED_VERSION)
        return 0;
    int error = again_sqlite_query_number(store, "PRAGMA wal_autocheckpoint", &limit);
    if (!error && limit > 0) /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed */
        sqlite3_wal_hook(store->db, checkpoint_for_application, (void *)(intptr_t)limit);
    return error;
}
