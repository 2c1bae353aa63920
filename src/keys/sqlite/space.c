/* Disk space: keeping the log small, and the store able to recover from a full disk.
 *
 * A commit goes to the write-ahead log. A checkpoint copies the log into the database file, and
 * then the log's space is used again. Even a purge needs room in the log, so on a full disk all
 * depends on checkpoints. The database file therefore grows before each commit that adds pages,
 * and a checkpoint needs no new space. */
#include "../../core/arithmetic.h"
#include "store.h"

#include <again/again.h>
#include <errno.h>

/* Random keys change the same index pages over and over, and a checkpoint copies each only once. So
 * large commits gain from a long log. Small ones lose, since a sync is slower while the log's file
 * grows. The log may therefore pass SQLite's usual size only if few commits have filled it. */
enum {
    USUAL_LOG_PAGES = 1000,
    LONG_LOG_PAGES = 4000,
    FORCED_CHECKPOINT_PAGES = 5000,
    MANY_COMMITS = 200
};
#define FORCED_CHECKPOINT_WAIT AGAIN_MS(100)

/* A checkpoint that waits for others, so that the next commit starts the log afresh. A long read,
 * such as a backup, defeats it, so failed tries get only a small share of the time. */
static void force_checkpoint(sqlite_store *store)
{
    again_ns began = again_now();
    if (began < store->next_forced_checkpoint)
        return;
    if (!again_sqlite_checkpoint(store, FORCED_CHECKPOINT_WAIT))
        store->next_forced_checkpoint = began + 10 * (again_now() - began);
}

/* An ordinary checkpoint waits for nobody. Among busy connections it may never get its turn, and
 * the log would grow without limit. */
static int bound_log(void *user, sqlite3 *db, const char *name, int pages)
{
    (void)db, (void)name;
    sqlite_store *store = user;
    store->has_log = true;
    if (pages <= store->log_pages) /* the log has started afresh */
        store->log_commits = 0;
    store->log_pages = pages;
    int limit = ++store->log_commits >= MANY_COMMITS ? USUAL_LOG_PAGES : LONG_LOG_PAGES;
    if (pages >= FORCED_CHECKPOINT_PAGES)
        force_checkpoint(store);
    else if (pages >= limit || again_sqlite_is_short_of_space(store))
        again_sqlite_checkpoint(store, 0);
    return SQLITE_OK; /* the commit stands, whatever became of the checkpoint */
}

int again_sqlite_manage_space(sqlite_store *store)
{
    sqlite3_wal_hook(store->db, bound_log, store);
    /* A log that grew to over 64 MiB during a long read shrinks again. */
    int error = again_sqlite_execute(store, "PRAGMA journal_size_limit = 67108864");
    int64_t has_log = 0;
    if (!error)
        error = again_sqlite_query_number(
            store, "SELECT journal_mode = 'wal' FROM pragma_journal_mode", &has_log);
    store->has_log = has_log == 1;
    return error ? error : again_sqlite_query_number(store, "PRAGMA page_size", &store->page_size);
}

int again_sqlite_read_database_size(sqlite_store *store, int64_t *size)
{
    int code = again_sqlite_prepare_step(store, STEP_PAGE_COUNT, "PRAGMA page_count");
    sqlite3_stmt *prepared = store->prepared[STEP_PAGE_COUNT];
    int error = again_sqlite_check(store, code ? code : sqlite3_step(prepared));
    *size = error ? 0 : sqlite3_column_int64(prepared, 0) * store->page_size;
    sqlite3_reset(prepared);
    return error;
}

/* It stays above the committed size, below which another process's checkpoint may be writing. */
int again_sqlite_reserve_space(sqlite_store *store, int64_t committed_size)
{
    static const char zeros[4096];
    int64_t needed;
    int error = again_sqlite_read_database_size(store, &needed);
    if (error || needed <= committed_size)
        return error;
    sqlite3_file *file = again_sqlite_file_of(store->db);
    sqlite3_int64 size = 0;
    int code = file->pMethods->xFileSize(file, &size);
    for (size = max64(size, committed_size); !code && size < needed; size += (int)sizeof zeros)
        code = file->pMethods->xWrite(file, zeros, (int)min64(sizeof zeros, needed - size), size);
    if (!code)
        return 0;
    again_sqlite_note_full_disk(store);
    return again_keys_private_fail(&store->keys, -EIO, "SQLite: %s", sqlite3_errstr(code));
}
