/* Talking to PostgreSQL in pipeline mode, without blocking, so that a silent server times out. */
#include "store.h"

#include <again/again.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

/* We wait this much longer than the server's lock timeout, after which nothing is in doubt. */
#define GRACE AGAIN_MS(500)

typedef struct pipeline_run {
    postgres_store *store;
    again_pipeline *pipeline;
    again_ns deadline;
    int error;
    bool cannot_continue; /* the connection cannot be used again */
} pipeline_run;

static const struct {
    const char *prefix;
    int error;
} sql_states[] = {
    {"40", -EAGAIN},    /* serialization failure, deadlock */
    {"55P03", -EAGAIN}, /* lock timeout */
    {"57014", -EAGAIN}, /* cancelled, or a statement timeout */
    {"25P02", -EINVAL}, /* the application's transaction has already failed */
    {STATE_NO_PRIVILEGE, -EIO},
    {"42", -EPROTO}, /* a table or column is not as expected */
    {"", -EIO},
};

static void lose_connection(pipeline_run *run, const char *cause)
{
    if (run->cannot_continue)
        return;
    run->cannot_continue = true;
    if (!run->error) /* after a refusal it is certain that nothing was committed */
        run->error = again_keys_private_fail(
            &run->store->keys, run->pipeline->writes ? -ECONNRESET : -EIO, "PostgreSQL: %s%s",
            run->pipeline->writes ? "the change may have been committed: " : "", cause);
}

static void note_failure(pipeline_run *run, const PGresult *result, int index)
{
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!state || !severity || !message || strcmp(severity, "ERROR") != 0) {
        lose_connection(run, PQresultErrorMessage(result));
        return;
    }
    size_t rule = 0;
    while (strncmp(state, sql_states[rule].prefix, strlen(sql_states[rule].prefix)) != 0)
        rule++;
    run->pipeline->failed_at = index;
    (void)snprintf(run->store->refusal, sizeof run->store->refusal, "%s", state);
    run->error = again_keys_private_fail(&run->store->keys, sql_states[rule].error,
                                         "PostgreSQL: %s", message);
}

static bool await_result(pipeline_run *run)
{
    PGconn *db = run->store->db;
    while (!run->cannot_continue && PQisBusy(db)) {
        int unsent = PQflush(db);
        if (unsent >= 0 && !PQisBusy(db)) /* flushing may read */
            break;
        again_ns left = run->deadline - again_now();
        struct pollfd watch = {PQsocket(db), (short)(POLLIN | (unsent > 0 ? POLLOUT : 0)), 0};
        if (left <= 0)
            lose_connection(run, run->store->uri
                                     ? "the server did not answer in time"
                                     : "the server did not answer in time; reset the connection");
        else if (unsent < 0 ||
                 (poll(&watch, 1, (int)(left / AGAIN_MS(1)) + 1) > 0 && !PQconsumeInput(db)))
            lose_connection(run, PQerrorMessage(db));
    }
    return !run->cannot_continue;
}

/* Each command's result is followed by a NULL. A failed commit is one result more. */
static void collect_results(pipeline_run *run, int count)
{
    for (int index = 0, gaps = 0; await_result(run);) {
        PGresult *result = PQgetResult(run->store->db);
        ExecStatusType status = PQresultStatus(result);
        gaps = result ? 0 : gaps + 1;
        if (gaps > 1)
            lose_connection(run, PQerrorMessage(run->store->db));
        else if (result && status == PGRES_FATAL_ERROR)
            note_failure(run, result, index < count ? index : -1);
        bool is_taken = result && index < count && !run->error && run->pipeline->take;
        index += result != NULL;
        if (is_taken)
            run->pipeline->take(run->pipeline->subject, index - 1, result);
        else
            PQclear(result);
        if (status == PGRES_PIPELINE_SYNC)
            return;
    }
}

int again_postgres_run_pipeline(postgres_store *store, again_pipeline *pipeline)
{
    PGconn *db = store->db;
    pipeline->failed_at = -1;
    store->refusal[0] = '\0';
    if (pipeline->writes && store->lacks_standby)
        return again_keys_private_fail(
            &store->keys, -EIO,
            "PostgreSQL: an earlier commit still waits for a synchronous standby");
    if (PQstatus(db) != CONNECTION_OK || PQpipelineStatus(db) != PQ_PIPELINE_OFF ||
        !PQenterPipelineMode(db))
        return again_keys_private_fail(&store->keys, -EIO,
                                       "PostgreSQL: the connection is lost or busy; reset it");
    int was_nonblocking = PQisnonblocking(db);
    pipeline_run run = {store, pipeline, again_now() + store->keys.settings.timeout + GRACE, 0,
                        false};
    int count = PQsetnonblocking(db, 1) == 0 ? pipeline->send(store, pipeline->subject) : -1;
    if (count < 0 || !PQpipelineSync(db))
        lose_connection(&run, PQerrorMessage(db));
    collect_results(&run, count);

    if (run.cannot_continue && store->uri) {
        drop_connection(store);
        return run.error;
    }
    PQexitPipelineMode(db);
    PQsetnonblocking(db, was_nonblocking);
    return run.error;
}

/* Results are binary, so an integer of any width is big-endian. */
int64_t again_postgres_number(const PGresult *result, int row, int column)
{
    const unsigned char *bytes = (const unsigned char *)PQgetvalue(result, row, column);
    int size = PQgetlength(result, row, column);
    uint64_t number = size > 0 && bytes[0] >= 0x80 ? UINT64_MAX : 0;
    for (int i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return (int64_t)number;
}

typedef struct script {
    const char *const *commands;
    PGresult *last;
} script;

static int send_script(postgres_store *store, void *subject)
{
    int count = 0;
    for (const char *const *command = ((script *)subject)->commands; *command; command++, count++)
        if (!PQsendQueryParams(store->db, *command, 0, NULL, NULL, NULL, NULL, 1))
            return -1;
    return count;
}

static void keep_last(void *subject, int index, PGresult *result)
{
    (void)index;
    PQclear(((script *)subject)->last);
    ((script *)subject)->last = result;
}

static int run_script(postgres_store *store, script *run)
{
    return again_postgres_run_pipeline(
        store, &(again_pipeline){.send = send_script, .take = keep_last, .subject = run});
}

int again_postgres_execute(postgres_store *store, const char *const *commands, int64_t *number)
{
    script run = {commands, NULL};
    int error = run_script(store, &run);
    if (number)
        *number = PQntuples(run.last) > 0 ? again_postgres_number(run.last, 0, 0) : -1;
    PQclear(run.last);
    return error;
}

int again_postgres_query_text(postgres_store *store, const char *command,
                              char text[ERROR_TEXT_SIZE])
{
    script run = {(const char *[]){command, NULL}, NULL};
    int error = run_script(store, &run);
    (void)snprintf(text, ERROR_TEXT_SIZE, "%s",
                   PQntuples(run.last) > 0 ? PQgetvalue(run.last, 0, 0) : "");
    PQclear(run.last);
    return error;
}

int again_postgres_query(postgres_store *store, const char *command, int64_t *number)
{
    return again_postgres_execute(store, (const char *[]){command, NULL}, number);
}

int again_postgres_end_transaction(postgres_store *store, int error)
{
    if (!error)
        return again_postgres_query(store, "COMMIT", NULL);
    if (PQstatus(store->db) == CONNECTION_OK && PQpipelineStatus(store->db) == PQ_PIPELINE_OFF)
        again_postgres_query(store, "ROLLBACK", NULL);
    return error;
}

bool again_postgres_send_timeout(postgres_store *store, const char *command, int milliseconds)
{
    char text[16];
    (void)snprintf(text, sizeof text, "%d", milliseconds);
    return PQsendQueryParams(store->db, command, 1, NULL, (const char *[]){text}, NULL, NULL, 1);
}
