/* What all parts do with the connection: simple statements, errors and waiting for locks. */
#include "store.h"

#include <again/again.h>
#include <errno.h>

#define SHORT_OF_SPACE_FOR AGAIN_SECONDS(60)

void again_sqlite_note_full_disk(sqlite_store *store)
{
    store->short_of_space_until = again_now() + SHORT_OF_SPACE_FOR;
}

bool again_sqlite_is_short_of_space(const sqlite_store *store)
{
    return again_now() < store->short_of_space_until;
}

static int error_for(int code)
{
    switch (code & 0xFF) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        return 0;
    case SQLITE_BUSY:
    case SQLITE_LOCKED:
    case SQLITE_PROTOCOL:
        return -EAGAIN;
    case SQLITE_NOMEM:
        return -ENOMEM;
    case SQLITE_ERROR: /* our SQL is sound, so the tables are not what it expects */
        return -EPROTO;
    default:
        return -EIO;
    }
}

int again_sqlite_check(sqlite_store *store, int code)
{
    /* An exceeded quota shows only as a failed write. */
    if ((code & 0xFF) == SQLITE_FULL || ((code & 0xFF) == SQLITE_IOERR &&
                                         sqlite3_extended_errcode(store->db) == SQLITE_IOERR_WRITE))
        again_sqlite_note_full_disk(store);
    int error = error_for(code);
    return error ? again_keys_private_fail(&store->keys, error, "SQLite: %s",
                                           sqlite3_errmsg(store->db))
                 : 0;
}

int again_sqlite_check_code(sqlite_store *store, int code)
{
    int error = error_for(code);
    return error ? again_keys_private_fail(&store->keys, error, "SQLite: %s", sqlite3_errstr(code))
                 : 0;
}

sqlite3_file *again_sqlite_file_of(sqlite3 *db)
{
    sqlite3_file *file = NULL;
    sqlite3_file_control(db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    return file;
}

int again_sqlite_prepare_rollback(sqlite_store *store)
{
    return again_sqlite_check(store, again_sqlite_prepare_step(store, STEP_ROLLBACK, "ROLLBACK"));
}

/* It can still fail, since SQLite compiles a statement anew after some changes of the schema. */
void again_sqlite_roll_back(sqlite_store *store)
{
    if (!sqlite3_get_autocommit(store->db)) { /* some errors have done it already */
        sqlite3_step(store->prepared[STEP_ROLLBACK]);
        sqlite3_reset(store->prepared[STEP_ROLLBACK]);
    }
    store->owes_rollback = !sqlite3_get_autocommit(store->db);
}

/* An application may have put work of its own into the transaction, so it is told. */
int again_sqlite_finish_rollback(sqlite_store *store)
{
    if (!store->owes_rollback)
        return 0;
    bool was_open = !sqlite3_get_autocommit(store->db);
    again_sqlite_roll_back(store);
    if (store->owes_rollback)
        return again_keys_private_fail(&store->keys, -ENOMEM,
                                       "SQLite: there is no memory to roll back a failed change");
    if (was_open && !store->is_ours)
        return again_keys_private_fail(&store->keys, -EAGAIN,
                                       "the transaction held a failed change, and was rolled back");
    return 0;
}

void again_sqlite_wait_for_locks(sqlite_store *store, again_ns longest)
{
    sqlite3_busy_timeout(store->db, (int)(longest / AGAIN_MS(1)) + 1);
}

bool again_sqlite_in_transaction(again_keys *keys)
{
    sqlite_store *store = sqlite_store_of(keys);
    return !store->is_ours && !sqlite3_get_autocommit(store->db);
}

int again_sqlite_execute(sqlite_store *store, const char *sql)
{
    return again_sqlite_check(store, sqlite3_exec(store->db, sql, NULL, NULL, NULL));
}

int again_sqlite_query_number(sqlite_store *store, const char *sql, int64_t *out)
{
    sqlite3_stmt *query;
    int code = sqlite3_prepare_v2(store->db, sql, -1, &query, NULL);
    if (!code)
        code = sqlite3_step(query);
    *out = code == SQLITE_ROW ? sqlite3_column_int64(query, 0) : -1;
    int error = again_sqlite_check(store, code);
    sqlite3_finalize(query);
    return error;
}

int again_sqlite_prepare_step(sqlite_store *store, int step, const char *text)
{
    if (store->prepared[step])
        return SQLITE_OK;
    return sqlite3_prepare_v3(store->db, text, -1, SQLITE_PREPARE_PERSISTENT,
                              &store->prepared[step], NULL);
}

int again_sqlite_run_step(sqlite_store *store, int step, const char *text)
{
    int code = again_sqlite_prepare_step(store, step, text);
    int error = again_sqlite_check(store, code ? code : sqlite3_step(store->prepared[step]));
    sqlite3_reset(store->prepared[step]);
    return error;
}
