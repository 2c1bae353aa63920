/* The parts of the PostgreSQL backend. Each calls only those above it here, and open.c joins them.
 */
#ifndef AGAIN_KEYS_POSTGRES_STORE_H
#define AGAIN_KEYS_POSTGRES_STORE_H

#include "../backend.h"

#include <libpq-fe.h>
#include <string.h>

#define STATE_READ_ONLY "25006"
#define STATE_NO_PRIVILEGE "42501"

/* What our statements rely on, set for the session or, if `is_local`, for the transaction. */
#define SET_TIMEOUT_AND_DURABILITY(is_local)                                                       \
    "SELECT set_config('lock_timeout', $1, " is_local "),"                                         \
    " CASE current_setting('synchronous_commit') WHEN 'off'"                                       \
    " THEN set_config('synchronous_commit', 'on', " is_local ") END"

typedef struct postgres_store {
    again_keys keys;
    PGconn *db;
    char *uri;          /* NULL if the connection is the application's */
    bool is_prepared;   /* our statements, on this connection */
    bool is_pooled;     /* each transaction may be in another session, so nothing is left in one */
    bool is_open;       /* so `keys.secret` says which store it is */
    bool lacks_standby; /* a commit is stuck for want of a synchronous standby */
    char refusal[6];    /* the SQLSTATE with which the server refused the last pipeline, or empty */
} postgres_store;

static inline postgres_store *postgres_store_of(again_keys *keys)
{
    return (postgres_store *)(void *)keys;
}

/* It closes only a connection of our own. The next use connects anew. */
static inline void drop_connection(postgres_store *store)
{
    PQfinish(store->db);
    store->db = NULL;
    store->is_prepared = false;
}

static inline int timeout_milliseconds(const postgres_store *store)
{
    return (int)((store->keys.settings.timeout - 1) / AGAIN_MS(1)) + 1;
}

static inline bool was_refused_with(const postgres_store *store, const char *state)
{
    return strcmp(store->refusal, state) == 0;
}

/* One round trip to the server, within the timeout. `send` queues commands, returning how many
 * or -1, and `take` gets each one's result, and must clear it. They run in the open transaction, or
 * else in one of their own. */
typedef struct again_pipeline {
    int (*send)(postgres_store *store, void *subject);
    void (*take)(void *subject, int index, PGresult *result);
    void *subject;
    bool writes;
    int failed_at; /* set to the index of the command that failed, or -1 */
} again_pipeline;

/* pipeline.c */
int again_postgres_run_pipeline(postgres_store *store, again_pipeline *pipeline);
/* Runs commands without parameters, up to a NULL. *number is the last one's first value, or -1. */
int again_postgres_execute(postgres_store *store, const char *const *commands, int64_t *number);
int again_postgres_query(postgres_store *store, const char *command, int64_t *number);
/* The text is the first value, or empty if there is none. */
int again_postgres_query_text(postgres_store *store, const char *command,
                              char text[ERROR_TEXT_SIZE]);
/* Queues a command that takes a number of milliseconds as $1. */
bool again_postgres_send_timeout(postgres_store *store, const char *command, int milliseconds);
/* Commits, or rolls back and returns `error` if there is one. */
int again_postgres_end_transaction(postgres_store *store, int error);
int64_t again_postgres_number(const PGresult *result, int row, int column);

/* connect.c */
/* Connects if the connection is ours and is gone. */
int again_postgres_ensure_connection(postgres_store *store);
/* Fails if the connection does not lead to the store that was opened, and drops it if it is ours.
 */
int again_postgres_check_identity(postgres_store *store);

/* check.c */
int again_postgres_check_rights(again_keys *keys);
/* Returns `error`. If that was for lack of a right, its description now names the GRANT. */
int again_postgres_explain(postgres_store *store, int error);
void again_postgres_warn_of_other_stores(postgres_store *store);

/* schema.c */
int again_postgres_read_version(again_keys *keys, int64_t *version);
/* Creates the tables, or brings them to the present format. */
int again_postgres_migrate(postgres_store *store);

/* run.c */
int again_postgres_run(again_keys *keys, again_statement *statements, size_t count);

#endif
