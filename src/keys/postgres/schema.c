/* The tables of a PostgreSQL store, and how they are created and migrated.
 *
 * A migration is one transaction, so a kill at any point leaves the old format whole. Processes
 * take turns by an advisory lock, and each reads the version again once it has that.
 *
 * Changing the table needs it alone, and all its other users queue up behind a wait for that. So
 * each wait is short, and the migration starts again after a pause in which they can pass. */
#include "store.h"

#include <again/again.h>
#include <errno.h>
#include <stdio.h>

/* A migration that was cut off would start again from nothing, so it gets far more time than an
 * operation does. So does the wait for another process's migration. */
#define MIGRATION_TIMEOUT AGAIN_SECONDS(3600)

enum { TABLE_WAIT_MILLISECONDS = 100, OLDEST_SERVER = 130000 /* for gen_random_uuid */ };

/* migrations[n] leads from version n to the next. One that was released never changes. */
static const char *const *const migrations[SCHEMA_VERSION] = {
    (const char *const[]){
        "CREATE TABLE again_store (version bigint NOT NULL)",
        "INSERT INTO again_store VALUES (1)",
        "CREATE SEQUENCE again_fences",
        ("CREATE TABLE again_keys (fence bigint NOT NULL, scope bytea, key bytea,"
         " fingerprint bytea NOT NULL, claimed bigint NOT NULL, expires bigint NOT NULL,"
         " state smallint NOT NULL DEFAULT 0, code integer NOT NULL DEFAULT 0,"
         " result bytea NOT NULL DEFAULT '', PRIMARY KEY (scope, key))"),
        "CREATE INDEX again_keys_by_expiry ON again_keys (expires) WHERE state <> 0",
        NULL,
    },
    /* Format 1 has two shapes, with and without the first four columns. Adding a column rewrites no
     * row, so the time goes into the indexes. */
    (const char *const[]){
        ("ALTER TABLE again_keys ADD IF NOT EXISTS note bytea, ADD IF NOT EXISTS credentials bytea,"
         " ADD IF NOT EXISTS token bigint, ADD IF NOT EXISTS token_set bigint,"
         " ADD variant bytea NOT NULL DEFAULT '', ADD caller bytea, ADD hint bytea,"
         " ADD cause bytea, ADD keep bigint NOT NULL DEFAULT 0,"
         " DROP CONSTRAINT again_keys_pkey, ADD PRIMARY KEY (scope, key, variant)"),
        "DROP INDEX IF EXISTS again_keys_pending",
        /* In format 1, a token that is older than the claim is an earlier holder's. */
        ("UPDATE again_keys SET cause = 'unknown',"
         " token = CASE WHEN claimed <= token_set THEN token END WHERE state = 0"),
        "ALTER TABLE again_keys DROP token_set",
        ("CREATE UNIQUE INDEX again_keys_by_caller ON again_keys (scope, key, caller)"
         " WHERE length(variant) > 1"),
        "CREATE INDEX again_keys_pending ON again_keys (scope, key, variant) WHERE state = 0",
        "CREATE INDEX again_keys_former ON again_keys (claimed) WHERE caller IS NULL",
        "ALTER TABLE again_store ADD secret bytea",
        ("UPDATE again_store SET version = 2,"
         " secret = sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()))"),
        NULL,
    },
};

/* It reads pg_class, since to_regclass may answer from a cache that predates our wait for the lock.
 */
int again_postgres_read_version(again_keys *keys, int64_t *version)
{
    postgres_store *store = postgres_store_of(keys);
    int error = again_postgres_query(
        store,
        "SELECT count(*) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace"
        " WHERE relname = 'again_store' AND nspname = ANY (current_schemas(false))",
        version);
    if (error || *version == 0)
        return error;
    return again_postgres_explain(
        store, again_postgres_query(store, "SELECT version FROM again_store", version));
}

static int take_turn(postgres_store *store)
{
    return again_postgres_execute(
        store,
        (const char *[]){"SET LOCAL client_min_messages = error", "SET LOCAL statement_timeout = 0",
                         "SET LOCAL lock_timeout = 0",
                         /* The number spells "againkey". */
                         "SELECT pg_advisory_xact_lock(x'616761696e6b6579'::bigint)", NULL},
        NULL);
}

typedef struct lock_timeout {
    char command[48];
} lock_timeout;

static lock_timeout lock_timeout_of(int milliseconds)
{
    lock_timeout set;
    (void)snprintf(set.command, sizeof set.command, "SET LOCAL lock_timeout = %d", milliseconds);
    return set;
}

/* The first lock stops no reader or writer, and a longer wait for it makes autovacuum give way.
 * The lock on again_store is given back until the last step, as those who start meanwhile read the
 * version there. It only shows that no long transaction will be in the way of that step. */
static int lock_table(postgres_store *store, int usual_milliseconds)
{
    lock_timeout usual = lock_timeout_of(usual_milliseconds);
    lock_timeout brief = lock_timeout_of(TABLE_WAIT_MILLISECONDS);
    int error = again_postgres_execute(
        store,
        (const char *[]){usual.command, "LOCK TABLE again_keys IN SHARE UPDATE EXCLUSIVE MODE",
                         brief.command, "SAVEPOINT trial", "LOCK TABLE again_store",
                         "ROLLBACK TO trial", "RELEASE trial", "LOCK TABLE again_keys",
                         usual.command, NULL},
        NULL);
    if (error != -EAGAIN)
        return error;
    return again_keys_private_fail(
        &store->keys, error,
        "PostgreSQL: the store cannot be migrated while another transaction uses its tables");
}

static int migrate(postgres_store *store)
{
    again_keys *keys = &store->keys;
    again_ns usual_timeout = keys->settings.timeout;
    int usual_milliseconds = timeout_milliseconds(store);
    int64_t version = 0;
    int error = again_postgres_query(store, "BEGIN ISOLATION LEVEL READ COMMITTED", NULL);
    keys->settings.timeout = MIGRATION_TIMEOUT;
    if (!error)
        error = take_turn(store);
    if (!error)
        error = again_postgres_read_version(keys, &version);
    if (!error)
        error = again_keys_private_check_version(keys, version);
    if (!error && version > 0 && version < SCHEMA_VERSION)
        error = lock_table(store, usual_milliseconds);
    for (; !error && (uint64_t)version < SCHEMA_VERSION; version++)
        error = again_postgres_execute(store, migrations[version], NULL);
    if (error && was_refused_with(store, STATE_NO_PRIVILEGE))
        error = again_keys_private_fail(keys, -EPROTO, MAY_NOT_MIGRATE);
    error = again_postgres_end_transaction(store, error);
    keys->settings.timeout = usual_timeout;
    return error;
}

static again_outcome try_to_migrate(const again_call *call, void *store)
{
    (void)call;
    int error = migrate(store);
    if (error == -EAGAIN)
        return (again_outcome){.verdict = AGAIN_TRANSIENT, .code = error};
    return (again_outcome){.verdict = error ? AGAIN_PERMANENT : AGAIN_OK, .code = error};
}

int again_postgres_migrate(postgres_store *store)
{
    if (PQserverVersion(store->db) < OLDEST_SERVER)
        return again_keys_private_fail(&store->keys, -EPROTO,
                                       "the store needs PostgreSQL 13 or later");
    again_policy patience = {.attempts = AGAIN_UNLIMITED,
                             .delay = 4 * AGAIN_MS(TABLE_WAIT_MILLISECONDS),
                             .max_delay = 4 * AGAIN_MS(TABLE_WAIT_MILLISECONDS),
                             .deadline = store->keys.settings.timeout};
    again_status status;
    again_run(&patience, NULL, try_to_migrate, store, &status);
    return status.last.code;
}
