/* The parts of the SQLite backend. Each calls only those above it here, and open.c joins them. */
#ifndef AGAIN_KEYS_SQLITE_STORE_H
#define AGAIN_KEYS_SQLITE_STORE_H

#include "../backend.h"

#include <sqlite3.h>
#include <sys/types.h>

enum {
    STEP_BEGIN = SQL_KINDS,
    STEP_COMMIT,
    STEP_ROLLBACK,
    STEP_PAGE_COUNT,
    STEP_RAISE_MARK,
    SQLITE_STEPS
};

/* A file as it was when the store was opened. The path is NULL if there was none. */
typedef struct watched_file {
    const char *path;
    dev_t device;
    ino_t inode;
} watched_file;

/* What the database file itself holds, whatever is in the log. overwrite.c explains it. */
typedef struct file_mark {
    bool is_database, has_log;
    uint32_t counter;
    uint64_t floor;
    unsigned char secret[SECRET_SIZE];
} file_mark;

typedef struct sqlite_store {
    again_keys keys;
    sqlite3 *db;
    bool is_ours;
    bool has_log; /* known only for a connection of our own */
    bool holds_off_checkpoints;
    bool owes_rollback; /* a transaction of ours could not be ended */
    bool is_overwritten;
    sqlite3_stmt *prepared[SQLITE_STEPS]; /* each on its first use */
    watched_file database, log;           /* the log only on a connection of our own */
    const char *lost_path;
    file_mark mark; /* as it was last read */
    int64_t mark_page;
    int64_t page_size;
    again_ns short_of_space_until, next_forced_checkpoint, next_log_stat, next_raise;
    int log_pages;   /* after our last commit */
    int log_commits; /* ours, since the log started afresh */
} sqlite_store;

static inline sqlite_store *sqlite_store_of(again_keys *keys)
{
    return (sqlite_store *)(void *)keys;
}

/* ---- connection.c ---- */

/* Turns a result code into our error, with SQLite's message. */
int again_sqlite_check(sqlite_store *store, int code);
/* The same for a code from the file's own methods, of which the connection knows nothing. */
int again_sqlite_check_code(sqlite_store *store, int code);
/* SQLite's handle for the database file. Closing one of our own would drop the process's locks. */
sqlite3_file *again_sqlite_file_of(sqlite3 *db);
/* After a write has found no room, the store counts as short of space for a while. */
void again_sqlite_note_full_disk(sqlite_store *store);
bool again_sqlite_is_short_of_space(const sqlite_store *store);
void again_sqlite_wait_for_locks(sqlite_store *store, again_ns longest);
bool again_sqlite_in_transaction(again_keys *keys);
/* Call it before a transaction, so that the rollback needs no memory. */
int again_sqlite_prepare_rollback(sqlite_store *store);
void again_sqlite_roll_back(sqlite_store *store);
/* Makes up for a rollback that failed. No statement may run unless this succeeds. */
int again_sqlite_finish_rollback(sqlite_store *store);
int again_sqlite_execute(sqlite_store *store, const char *sql);
/* The number is -1 if there is no row. */
int again_sqlite_query_number(sqlite_store *store, const char *sql, int64_t *out);
/* Fills store->prepared[step] on its first use. It returns SQLite's code. */
int again_sqlite_prepare_step(sqlite_store *store, int step, const char *text);
int again_sqlite_run_step(sqlite_store *store, int step, const char *text);

/* ---- files.c ---- */

/* What to put before a path so that SQLite takes it as one, even a URI or ":memory:". */
const char *again_sqlite_plain_prefix(const char *path);
/* It returns 0 or a positive errno. */
int again_sqlite_ensure_private_file(const char *path, bool creates);
/* Takes away the access that other users have to the database and its log. */
int again_sqlite_make_files_private(sqlite_store *store);
void again_sqlite_warn_if_public(sqlite_store *store);
void again_sqlite_watch_files(sqlite_store *store);
/* Fails, now and from then on, if a watched file has been deleted or replaced. */
int again_sqlite_check_files(sqlite_store *store);

/* ---- overwrite.c ---- */

int again_sqlite_watch_content(sqlite_store *store);
/* Fails, as again_sqlite_check_files then does, if the file has been overwritten. Unless the
 * database has a log, call it in a transaction. */
int again_sqlite_check_content(sqlite_store *store);
/* Call it after a claim, in the same transaction. */
int again_sqlite_raise_mark(sqlite_store *store);

/* ---- checkpoint.c ---- */

/* True if the next commit can start the log afresh. */
bool again_sqlite_checkpoint(sqlite_store *store, again_ns patience);
/* Call it with the write lock, before any change. It gives SQLITE_BUSY during a checkpoint. */
int again_sqlite_hold_off_checkpoints(sqlite_store *store);
void again_sqlite_allow_checkpoints(sqlite_store *store);
/* For an attached connection. */
int again_sqlite_guard_automatic_checkpoints(sqlite_store *store);

/* ---- space.c, only for a connection of our own ---- */

/* Takes the checkpoints over from SQLite. The next two functions need it. */
int again_sqlite_manage_space(sqlite_store *store);
/* In bytes, as the open transaction sees it. */
int again_sqlite_read_database_size(sqlite_store *store, int64_t *size);
/* Before a commit, grows the database file by the pages that the transaction has added. */
int again_sqlite_reserve_space(sqlite_store *store, int64_t committed_size);

/* ---- schema.c ---- */

int again_sqlite_read_version(again_keys *keys, int64_t *version);
/* Creates or migrates the tables. */
int again_sqlite_set_up_schema(sqlite_store *store, int64_t version);

/* ---- backup.c ---- */

int again_sqlite_back_up(again_keys *keys, const char *path);

/* ---- run.c ---- */

int again_sqlite_run(again_keys *keys, again_statement *statements, size_t count);

#endif
