/* The tables of a PostgreSQL store, and how they are created and migrated. */
#include "store.h"

#include <errno.h>
#include <stdio.h>

/* A migration that was cut off would start again from nothing, so it gets far more time than an
 * operation does. So does the wait for another process's migration. */
#define MIGRATION_TIMEOUT AGAIN_SECONDS(3600)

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
         " ADD IF NOT EXISTS token bigint, DROP IF EXISTS token_set,"
         " ADD variant bytea NOT NULL DEFAULT '', ADD caller bytea, ADD hint bytea,"
         " ADD cause bytea, ADD keep bigint NOT NULL DEFAULT 0,"
         " DROP CONSTRAINT again_keys_pkey, ADD PRIMARY KEY (scope, key, variant)"),
        "DROP INDEX IF EXISTS again_keys_pending",
        "UPDATE again_keys SET cause = 'unknown', token = NULL WHERE state = 0",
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

/* The wait for the table keeps the usual timeout, as all its other users queue up behind it. */
static int take_turn(postgres_store *store, int lock_milliseconds)
{
    char lock_timeout[48];
    (void)snprintf(lock_timeout, sizeof lock_timeout, "SET LOCAL lock_timeout = %d",
                   lock_milliseconds);
    return again_postgres_execute(
        store,
        (const char *[]){"SET LOCAL client_min_messages = error", "SET LOCAL statement_timeout = 0",
                         "SET LOCAL lock_timeout = 0",
                         /* The number spells "againkey". */
                         "SELECT pg_advisory_xact_lock(x'616761696e6b6579'::bigint)", lock_timeout,
                         NULL},
        NULL);
}

/* It is one transaction, so a kill at any point leaves the old format whole. The version is read
 * again under the lock, as another process may have been quicker. */
int again_postgres_migrate(postgres_store *store)
{
    again_keys *keys = &store->keys;
    again_ns usual_timeout = keys->settings.timeout;
    int lock_milliseconds = timeout_milliseconds(store);
    int64_t version = 0;
    int error = again_postgres_query(store, "BEGIN ISOLATION LEVEL READ COMMITTED", NULL);
    keys->settings.timeout = MIGRATION_TIMEOUT;
    if (!error)
        error = take_turn(store, lock_milliseconds);
    if (!error)
        error = again_postgres_read_version(keys, &version);
    if (!error)
        error = again_keys_private_check_version(keys, version);
    for (; !error && (uint64_t)version < SCHEMA_VERSION; version++)
        error = again_postgres_execute(store, migrations[version], NULL);
    if (error && was_refused_with(store, STATE_NO_PRIVILEGE))
        error = again_keys_private_fail(keys, -EPROTO, MAY_NOT_MIGRATE);
    error = again_postgres_end_transaction(store, error);
    keys->settings.timeout = usual_timeout;
    return error;
}
