/* Running the store's statements on SQLite, each group as a whole or not at all. */
#include "../../core/arithmetic.h"
#include "store.h"

#include <again/again.h>
#include <errno.h>
#include <time.h>

/* The database's clock is the host's, and SQL would read it only to the millisecond. */
#define NOW "$0"
/* The fence is the rowid, so giving one out writes no further page. See the schema's trigger. */
#define NEXT_FENCE                                                                                 \
    "(SELECT 1 + max(fence_floor, coalesce((SELECT max(fence) FROM again_keys), 0))"               \
    " FROM again_store)"
/* Writers take turns here, so a look before an insert cannot race. A key's first caller therefore
 * gets a variant that the index of callers leaves out, which spares most claims a page. A claim
 * that clashes with that row is given its variant too, so that it is not inserted. */
#define FIRST_VARIANT "x'00'"
#define NEW_VARIANT                                                                                \
    "CASE WHEN length($4) = 0 THEN $4"                                                             \
    " WHEN NOT EXISTS (SELECT 1 FROM again_keys" OF_KEY " AND variant >= " FIRST_VARIANT ")"       \
    " OR EXISTS (SELECT 1 FROM again_keys" OF_KEY " AND variant = " FIRST_VARIANT                  \
    " AND (fingerprint = $3 OR caller = $7)) THEN " FIRST_VARIANT " ELSE $4 END"
/* The fence finds a row by itself. */
#define HELD_VARIANT ""
#define ROW_ID "fence"
/* A row that shrinks in place leaves its page nearly empty. Setting its rowid makes SQLite delete
 * and insert it, and pages that are left empty are then joined. */
#define MOVES_ROW ", fence = fence"
#define SKIP_LOCKED ""
/* RETURNING builds a temporary table each time, so run_statement makes up the commonest rows. */
#define OPTIONAL_RETURNING ""
#include "../statements.h"

enum { PURGE_ROWS = 1000 };

static int64_t wall_microseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (int64_t)time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

/* To SQLite $1 is a name, and its index is wherever it first appears. */
static int bind_parameters(sqlite3_stmt *prepared, const again_statement *statement, int64_t now)
{
    int code = SQLITE_OK;
    for (int index = sqlite3_bind_parameter_count(prepared); index > 0 && !code; index--) {
        const char *name = sqlite3_bind_parameter_name(prepared, index);
        int place = (name[2] ? 10 + name[2] - '0' : name[1] - '0') - 1;
        if (place < 0) {
            code = sqlite3_bind_int64(prepared, index, now);
        } else if (place >= PARAMETER_BLOBS) {
            code = sqlite3_bind_int64(prepared, index, statement->numbers[place - PARAMETER_BLOBS]);
        } else {
            again_bytes blob = statement->blobs[place];
            code = sqlite3_bind_blob64(prepared, index, blob.size ? blob.data : "", blob.size,
                                       SQLITE_STATIC);
        }
    }
    return code;
}

static int pass_row(sqlite3_stmt *prepared, const again_statement *statement)
{
    again_row row = {0};
    for (int column = 0; column < sqlite3_column_count(prepared); column++) {
        if (column < ROW_NUMBERS) {
            row.numbers[column] = sqlite3_column_int64(prepared, column);
            continue;
        }
        const void *data = sqlite3_column_blob(prepared, column);
        if (!data && sqlite3_errcode(sqlite3_db_handle(prepared)) == SQLITE_NOMEM)
            return SQLITE_NOMEM;
        row.blobs[column - ROW_NUMBERS] =
            (again_bytes){data, (size_t)sqlite3_column_bytes(prepared, column)};
    }
    statement->on_row(statement->subject, &row);
    return SQLITE_OK;
}

static int run_statement(sqlite_store *store, again_statement *statement)
{
    int code =
        again_sqlite_prepare_step(store, (int)statement->sql, statement_texts[statement->sql]);
    sqlite3_stmt *prepared = store->prepared[statement->sql];
    int64_t now = wall_microseconds();
    if (!code)
        code = bind_parameters(prepared, statement, now);
    /* These lack RETURNING. A row from them is only the count that PRAGMA count_changes adds. */
    bool makes_up_row = statement->sql == SQL_INSERT || statement->sql == SQL_COMPLETE;
    while (!code && (code = sqlite3_step(prepared)) == SQLITE_ROW)
        code = makes_up_row ? SQLITE_OK : pass_row(prepared, statement);
    if (code == SQLITE_DONE && makes_up_row && sqlite3_changes(store->db))
        statement->on_row(statement->subject,
                          &(again_row){.numbers = {sqlite3_last_insert_rowid(store->db), now}});
    int error = again_sqlite_check(store, code);
    sqlite3_reset(prepared);
    statement->has_failed = error != 0;
    return error;
}

static int commit(sqlite_store *store)
{
    int error =
        again_sqlite_run_step(store, STEP_COMMIT, "COMMIT"); /* its reset keeps the error code */
    /* The log may hold the whole commit although a sync failed, or what follows it. */
    int code = sqlite3_extended_errcode(store->db);
    if (error && (code & 0xFF) == SQLITE_IOERR && code != SQLITE_IOERR_WRITE)
        return again_keys_private_fail(&store->keys, -ECONNRESET,
                                       "SQLite: %s; the change may have been committed",
                                       sqlite3_errstr(code));
    return error;
}

static int run_statements(sqlite_store *store, again_statement *statements, size_t count)
{
    int error = 0;
    for (size_t i = 0; i < count && !error; i++)
        error = run_statement(store, &statements[i]);
    return error;
}

static int run_writes(sqlite_store *store, again_statement *statements, size_t count)
{
    bool claims = false;
    for (size_t i = 0; i < count; i++)
        claims |= statements[i].sql == SQL_INSERT;
    int error = run_statements(store, statements, count);
    return error || !claims ? error : again_sqlite_raise_mark(store);
}

/* IMMEDIATE, because SQLite does not wait when a reader turns into a writer. Another program's
 * checkpoint may be waiting for the write lock, so we give that up while we wait for its end. */
static int begin(sqlite_store *store)
{
    for (again_ns began = again_now();; sqlite3_sleep(1)) {
        int error = again_sqlite_run_step(store, STEP_BEGIN, "BEGIN IMMEDIATE");
        if (error)
            return error;
        int code = again_sqlite_hold_off_checkpoints(store);
        if (code != SQLITE_BUSY || again_now() - began >= store->keys.settings.timeout)
            return again_sqlite_check_code(store, code);
        again_sqlite_roll_back(store);
    }
}

static int run_and_commit(sqlite_store *store, again_statement *statements, size_t count)
{
    bool owns_log = store->log.path != NULL;
    int64_t committed_size = 0;
    int error = begin(store);
    if (!error)
        error = again_sqlite_check_content(store);
    if (!error && owns_log)
        error = again_sqlite_read_database_size(store, &committed_size);
    if (!error)
        error = run_writes(store, statements, count);
    if (!error && owns_log)
        error = again_sqlite_reserve_space(store, committed_size);
    if (!error)
        error = commit(store);
    again_sqlite_allow_checkpoints(store);
    if (!error) /* the file may have gone while we waited for the lock */
        return again_sqlite_check_files(store) ? -ECONNRESET : 0;
    again_sqlite_roll_back(store);
    if (again_sqlite_is_short_of_space(store) && !store->is_overwritten && !store->owes_rollback)
        again_sqlite_checkpoint(store, 0);
    return error;
}

/* A failed statement undoes only itself, and the application's transaction goes on. */
static int run_in_savepoint(sqlite_store *store, again_statement *statements, size_t count)
{
    int error =
        again_sqlite_check(store, sqlite3_exec(store->db, "SAVEPOINT again", NULL, NULL, NULL));
    if (error)
        return error;
    error = run_writes(store, statements, count);
    if (!error)
        error =
            again_sqlite_check(store, sqlite3_exec(store->db, "RELEASE again", NULL, NULL, NULL));
    /* Half a batch must not be committed, even if that costs the whole transaction. */
    if (error && sqlite3_exec(store->db, "ROLLBACK TO again; RELEASE again", NULL, NULL, NULL))
        again_sqlite_roll_back(store);
    return error;
}

/* The file is checked last, since the transaction may have had no lock before. */
static int run_in_transaction(sqlite_store *store, again_statement *statements, size_t count)
{
    int error = (count == 1 ? run_writes : run_in_savepoint)(store, statements, count);
    return error ? error : again_sqlite_check_content(store);
}

static void count_row(void *count, const again_row *row)
{
    (void)row;
    ++*(int64_t *)count;
}

/* Each step must fit into the log, so the steps shrink while the disk is full. A failure after
 * some progress is left for the next purge to report. */
static int purge_in_steps(sqlite_store *store, again_statement *purge)
{
    int64_t wanted = purge->numbers[GIVEN_AMOUNT], total = 0, limit = PURGE_ROWS;
    for (;;) {
        int64_t asked = min64(limit, wanted - total), purged = 0;
        again_statement step = *purge;
        step.numbers[GIVEN_AMOUNT] = asked;
        step.on_row = count_row;
        step.subject = &purged;
        int error = run_and_commit(store, &step, 1);
        if (error == -EIO && again_sqlite_is_short_of_space(store) && limit > 1 && asked > 0) {
            limit = (asked + 1) / 2;
            continue;
        }
        if (error)
            return total > 0 ? 0 : error;
        for (int64_t i = 0; i < purged; i++)
            purge->on_row(purge->subject, &(again_row){0});
        total += purged;
        if (purged < asked || total == wanted)
            return 0;
    }
}

int again_sqlite_run(again_keys *keys, again_statement *statements, size_t count)
{
    sqlite_store *store = sqlite_store_of(keys);
    int error = again_sqlite_finish_rollback(store);
    if (error || (error = again_sqlite_check_files(store)))
        return error;
    sqlite3_int64 applications_rowid = sqlite3_last_insert_rowid(store->db);
    if (!statements_write(statements, count))
        error = run_statements(store, statements, count);
    else if (again_sqlite_in_transaction(keys))
        error = run_in_transaction(store, statements, count);
    else if (statements->sql == SQL_PURGE_KEYS || statements->sql == SQL_PURGE_RESULTS)
        error = purge_in_steps(store, statements);
    else
        error = run_and_commit(store, statements, count);
    sqlite3_set_last_insert_rowid(store->db, applications_rowid);
    return error;
}
