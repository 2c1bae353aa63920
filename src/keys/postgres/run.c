/* Running statements on PostgreSQL, all in one round trip.
 *
 * Two refusals are worth a second attempt: that of a server that has become a standby, and any of
 * an attempt that used arrays. So rows are handed out only once an attempt has committed. */
#include "arrays.h"
#include "dialect.h"

#include <errno.h>
#include <stdlib.h>

#include "../statements.h"

static const Oid parameter_types[PARAMETERS] = {BYTEA, BYTEA, BYTEA, BYTEA, BYTEA,
                                                BYTEA, BYTEA, BYTEA, INT8,  INT8,
                                                INT8,  INT8,  INT8,  INT8,  INT8};

/* What is sent as one: a statement, several as arrays, or with a count of 0 a change of settings.
 */
typedef struct command {
    again_statement *statements;
    size_t count;
    PGresult *result;
} command;

enum { MOST_SETTINGS_COMMANDS = 3 };

typedef struct attempt {
    again_statement *statements;
    size_t count;
    bool may_use_arrays, has_used_arrays;
    command *commands;
    int sent;
} attempt;

typedef struct statement_name {
    char text[8];
} statement_name;

static statement_name name_of(again_sql sql)
{
    return (statement_name){{'a', 'g', 'a', 'i', 'n', (char)('a' + sql)}};
}

static int send_preparations(postgres_store *store, void *unused)
{
    (void)unused;
    for (again_sql sql = 0; sql < SQL_KINDS; sql++)
        if (!PQsendPrepare(store->db, name_of(sql).text, statement_texts[sql], PARAMETERS,
                           parameter_types))
            return -1;
    return again_postgres_prepare_arrays(store) ? SQL_KINDS + ARRAY_PREPARATIONS : -1;
}

static bool send_statement(postgres_store *store, const again_statement *statement)
{
    char numbers[PARAMETERS][sizeof(int64_t)];
    const char *values[PARAMETERS];
    int sizes[PARAMETERS], formats[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++) {
        again_bytes value = parameter_of(statement, i, numbers[i]);
        values[i] = value.data;
        sizes[i] = (int)value.size;
        formats[i] = BINARY;
    }
    if (store->is_prepared)
        return PQsendQueryPrepared(store->db, name_of(statement->sql).text, PARAMETERS, values,
                                   sizes, formats, BINARY);
    return PQsendQueryParams(store->db, statement_texts[statement->sql], PARAMETERS,
                             parameter_types, values, sizes, formats, BINARY);
}

static bool send_text(postgres_store *store, const char *text)
{
    return PQsendQueryParams(store->db, text, 0, NULL, NULL, NULL, NULL, BINARY);
}

/* The application's connection gets our lock timeout only around our statements. */
static bool borrow_lock_timeout(postgres_store *store)
{
    return again_postgres_send_timeout(
        store,
        "SELECT set_config('lock_timeout', $1, true)"
        " WHERE set_config('again.lock_timeout', current_setting('lock_timeout'), true) <> ''",
        timeout_milliseconds(store));
}

static bool return_lock_timeout(postgres_store *store)
{
    return send_text(
        store, "SELECT set_config('lock_timeout', current_setting('again.lock_timeout'), true)");
}

/* Unlike SET TRANSACTION, this SET draws no warning without a BEGIN. It too ends with the commit.
 */
static bool send_transaction_settings(postgres_store *store)
{
    return send_text(store, "SET transaction_isolation = 'read committed'") &&
           again_postgres_send_timeout(store, SET_TIMEOUT_AND_DURABILITY("true"),
                                       timeout_milliseconds(store));
}

static bool send_command(postgres_store *store, attempt *work, again_statement *statements,
                         size_t count)
{
    if (count > 1 && !work->has_used_arrays) {
        work->has_used_arrays = true;
        work->sent++;
        if (!again_postgres_send_array_settings(store))
            return false;
    }
    work->commands[work->sent++] = (command){statements, count, NULL};
    return count > 1 ? again_postgres_send_arrays(store, statements, count)
                     : send_statement(store, statements);
}

static int send_attempt(postgres_store *store, void *subject)
{
    attempt *work = subject;
    bool sent = true;
    if (!store->uri) {
        sent = borrow_lock_timeout(store);
        work->sent = 1;
    } else if (store->is_pooled) {
        sent = send_transaction_settings(store);
        work->sent = 2;
    }
    for (size_t at = 0, count; at < work->count && sent; at += count) {
        again_statement *next = &work->statements[at];
        count = work->may_use_arrays ? again_postgres_array_length(next, work->count - at) : 1;
        sent = send_command(store, work, next, count);
    }
    return sent && (store->uri || return_lock_timeout(store)) ? work->sent : -1;
}

static void keep_result(void *subject, int index, PGresult *result)
{
    ((attempt *)subject)->commands[index].result = result;
}

static void hand_out_rows(const again_statement *statement, const PGresult *result)
{
    for (int at = 0; at < PQntuples(result); at++) {
        again_row row = {0};
        for (int column = 0; column < PQnfields(result); column++) {
            if (column < ROW_NUMBERS)
                row.numbers[column] = again_postgres_number(result, at, column);
            else
                row.blobs[column - ROW_NUMBERS] = bytes_at(result, at, column);
        }
        statement->on_row(statement->subject, &row);
    }
}

/* Statements are prepared only in a session of our own, since the application may reset its own. */
static int ensure_prepared(postgres_store *store)
{
    if (!store->uri || store->is_pooled || store->is_prepared)
        return 0;
    int error = again_postgres_run_pipeline(store, &(again_pipeline){.send = send_preparations});
    store->is_prepared = !error;
    if (error) /* some may be left, and their names would clash */
        drop_connection(store);
    return error;
}

/* Whether the other statements might succeed without the one that was refused. */
static bool is_one_statement_at_fault(const postgres_store *store, const attempt *work)
{
    return !work->has_used_arrays && !was_refused_with(store, STATE_READ_ONLY) &&
           !was_refused_with(store, STATE_NO_PRIVILEGE);
}

static int make_attempt(postgres_store *store, attempt *work)
{
    store->refusal[0] = '\0';
    int error = again_postgres_ensure_connection(store);
    if (error || (error = ensure_prepared(store)))
        return error;
    work->commands = calloc(work->count + MOST_SETTINGS_COMMANDS, sizeof(command));
    if (!work->commands)
        return again_keys_private_fail(&store->keys, -ENOMEM, "out of memory");
    again_pipeline pipeline = {send_attempt, keep_result, work,
                               statements_write(work->statements, work->count), -1};
    error = again_postgres_run_pipeline(store, &pipeline);
    for (int i = 0; i < work->sent; i++) {
        command *one = &work->commands[i];
        if (!error && one->count == 1)
            hand_out_rows(one->statements, one->result);
        else if (!error && one->count > 1)
            again_postgres_hand_out_array_rows(one->statements, one->count, one->result);
        else if (i == pipeline.failed_at && one->count == 1)
            one->statements->has_failed = is_one_statement_at_fault(store, work);
        PQclear(one->result);
    }
    free(work->commands);
    if (store->uri && was_refused_with(store, STATE_READ_ONLY))
        drop_connection(store);
    return error;
}

/* The application's transaction would not survive a refusal, so its connection gets one attempt. */
int again_postgres_run(again_keys *keys, again_statement *statements, size_t count)
{
    postgres_store *store = postgres_store_of(keys);
    attempt first = {
        .statements = statements, .count = count, .may_use_arrays = store->uri != NULL};
    int error = make_attempt(store, &first);
    if (error && store->uri && *store->refusal &&
        (first.has_used_arrays || was_refused_with(store, STATE_READ_ONLY)))
        error = make_attempt(store, &(attempt){.statements = statements, .count = count});
    return again_postgres_explain(store, error);
}
