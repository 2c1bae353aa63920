/* The tables of a SQLite store, and how they are created and migrated. */
#include "store.h"

#include <again/again.h>
#include <errno.h>

#define INDEXES_OF_FORMAT_2                                                                        \
    "CREATE UNIQUE INDEX again_keys_by_key ON again_keys (scope, key, variant);"                   \
    "CREATE UNIQUE INDEX again_keys_by_caller ON again_keys (scope, key, caller)"                  \
    " WHERE length(variant) > 1;"                                                                  \
    "CREATE INDEX again_keys_pending ON again_keys (scope, key, variant) WHERE state = 0;"         \
    "CREATE INDEX again_keys_former ON again_keys (claimed) WHERE caller IS NULL;"

/* The result comes last, since SQLite reaches a column only by way of those before it. */
static const char new_store[] =
    "CREATE TABLE again_store (version INTEGER NOT NULL, fence_floor INTEGER NOT NULL, secret "
    "BLOB);"
    "INSERT INTO again_store VALUES (2, 0, randomblob(32));"
    "CREATE TABLE again_keys (fence INTEGER PRIMARY KEY, scope BLOB NOT NULL, key BLOB NOT NULL,"
    " variant BLOB NOT NULL DEFAULT x'', fingerprint BLOB NOT NULL, claimed INTEGER NOT NULL,"
    " expires INTEGER NOT NULL, keep INTEGER NOT NULL DEFAULT 0, state INTEGER NOT NULL DEFAULT 0,"
    " code INTEGER NOT NULL DEFAULT 0, token INTEGER, caller BLOB, credentials BLOB, cause BLOB,"
    " note BLOB, hint BLOB, result BLOB NOT NULL DEFAULT x'');" INDEXES_OF_FORMAT_2
    "CREATE INDEX again_keys_by_expiry ON again_keys (expires) WHERE state <> 0;"
    /* So that a fence is not given out again when its row has gone. */
    "CREATE TRIGGER again_keys_keep_fence AFTER DELETE ON again_keys BEGIN"
    " UPDATE again_store SET fence_floor = old.fence WHERE fence_floor < old.fence; END";

/* Adding a column rewrites no row, so the time goes into the indexes. */
static const char from_format_1[] =
    "ALTER TABLE again_store ADD COLUMN secret BLOB;"
    "UPDATE again_store SET version = 2, secret = randomblob(32);"
    "ALTER TABLE again_keys ADD COLUMN variant BLOB NOT NULL DEFAULT x'';"
    "ALTER TABLE again_keys ADD COLUMN caller BLOB;"
    "ALTER TABLE again_keys ADD COLUMN hint BLOB;"
    "ALTER TABLE again_keys ADD COLUMN cause BLOB;"
    "ALTER TABLE again_keys ADD COLUMN keep INTEGER NOT NULL DEFAULT 0;"
    "DROP INDEX IF EXISTS again_keys_pending;"
    "DROP INDEX again_keys_by_key;" INDEXES_OF_FORMAT_2
    /* In format 1, a token that is older than the claim is an earlier holder's. The column
     * token_set then stays unused, since dropping it would rewrite every row. */
    "UPDATE again_keys SET cause = CAST('unknown' AS BLOB),"
    " token = CASE WHEN claimed <= token_set THEN token END WHERE state = 0";

/* Format 1 has two shapes, and the migration starts from the one with these columns. */
static const char later_columns_of_format_1[] =
    "ALTER TABLE again_keys ADD COLUMN note BLOB;"
    "ALTER TABLE again_keys ADD COLUMN credentials BLOB;"
    "ALTER TABLE again_keys ADD COLUMN token INTEGER;"
    "ALTER TABLE again_keys ADD COLUMN token_set INTEGER";

/* Whoever holds the lock may be migrating a large store. */
#define MIGRATION_WAIT AGAIN_SECONDS(60)

int again_sqlite_read_version(again_keys *keys, int64_t *version)
{
    sqlite_store *store = sqlite_store_of(keys);
    int error = again_sqlite_query_number(
        store, "SELECT count(*) FROM sqlite_master WHERE name = 'again_store'", version);
    if (error || *version == 0)
        return error;
    return again_sqlite_query_number(store, "SELECT version FROM again_store", version);
}

static int migrate_from_format_1(sqlite_store *store)
{
    int64_t has_note;
    int error = again_sqlite_query_number(
        store, "SELECT count(*) FROM pragma_table_info('again_keys') WHERE name = 'note'",
        &has_note);
    if (!error && !has_note)
        error = again_sqlite_execute(store, later_columns_of_format_1);
    return error ? error : again_sqlite_execute(store, from_format_1);
}

/* It is one transaction, so a kill at any point leaves the old format whole. The version is read
 * again under the lock, as another process may have been quicker. */
static int migrate(sqlite_store *store)
{
    int64_t version = 0;
    int error = again_sqlite_execute(store, "BEGIN IMMEDIATE");
    if (!error)
        error = again_sqlite_read_version(&store->keys, &version);
    if (!error)
        error = again_keys_private_check_version(&store->keys, version);
    if (!error && version < SCHEMA_VERSION)
        error =
            version == 0 ? again_sqlite_execute(store, new_store) : migrate_from_format_1(store);
    if (!error)
        error = again_sqlite_execute(store, "COMMIT");
    if ((sqlite3_errcode(store->db) & 0xFF) == SQLITE_READONLY)
        error = again_keys_private_fail(&store->keys, -EPROTO, MAY_NOT_MIGRATE);
    if (error)
        again_sqlite_roll_back(store);
    else if (store->is_ours) /* the new pages take their space now, while there is some */
        again_sqlite_checkpoint(store, 0);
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

int again_sqlite_set_up_schema(sqlite_store *store, int64_t version)
{
    if (version == SCHEMA_VERSION)
        return 0;
    if (version == 0)
        return migrate(store);
    again_policy patience = {.attempts = AGAIN_UNLIMITED,
                             .delay = AGAIN_MS(10),
                             .max_delay = AGAIN_MS(100),
                             .deadline = MIGRATION_WAIT};
    again_status status;
    again_run(&patience, NULL, try_to_migrate, store, &status);
    return status.last.code;
}
