/* Opening a SQLite store, or attaching to a connection. */
#include "store.h"

#include <again/again.h>
#include <errno.h>
#include <string.h>

static again_outcome choose_journal(const again_call *call, void *store)
{
    (void)call;
    return again_from_errno(again_sqlite_execute(store, "PRAGMA journal_mode = WAL"));
}

/* The switch to WAL can fail as busy without waiting, when several processes try at once. */
static int switch_to_log(sqlite_store *store)
{
    again_policy patience = {.attempts = AGAIN_UNLIMITED,
                             .delay = AGAIN_MS(1),
                             .max_delay = AGAIN_MS(50),
                             .deadline = store->keys.settings.timeout};
    again_status status;
    if (again_run(&patience, NULL, choose_journal, store, &status) == 0)
        return 0;
    return status.last.code ? status.last.code : -EAGAIN;
}

/* With NO_CREATE the file may be an application's, so its mode and journal are left alone. */
static int set_up_own_connection(sqlite_store *store)
{
    bool owns_file = !(store->keys.settings.flags & AGAIN_KEYS_NO_CREATE);
    int error = owns_file ? again_sqlite_make_files_private(store) : 0;
    if (!error && owns_file)
        error = switch_to_log(store);
    if (!error)
        error = again_sqlite_execute(store, "PRAGMA synchronous = FULL");
    return error ? error : again_sqlite_manage_space(store);
}

static int set_up(again_keys *keys, int64_t version)
{
    sqlite_store *store = sqlite_store_of(keys);
    int error = store->is_ours ? set_up_own_connection(store)
                               : again_sqlite_guard_automatic_checkpoints(store);
    if (!error)
        error = again_sqlite_prepare_rollback(store);
    if (!error)
        error = again_sqlite_set_up_schema(store, version);
    if (error)
        return error;
    again_sqlite_warn_if_public(store);
    again_sqlite_watch_files(store);
    return again_sqlite_watch_content(store);
}

static int execute(again_keys *keys, const char *command)
{
    return again_sqlite_execute(sqlite_store_of(keys), command);
}

/* The log does not belong to a file that was copied over ours, and would damage it. */
static void close_own_connection(sqlite_store *store)
{
    if (store->has_log)
        (void)again_sqlite_check_content(store);
    if (store->is_overwritten)
        sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_close(store->db);
}

static void close_store(again_keys *keys)
{
    sqlite_store *store = sqlite_store_of(keys);
    if (store->owes_rollback)
        again_sqlite_roll_back(store);
    for (size_t i = 0; i < SQLITE_STEPS; i++)
        sqlite3_finalize(store->prepared[i]);
    if (store->is_ours)
        close_own_connection(store);
}

static const again_backend backend = {.run = again_sqlite_run,
                                      .execute = execute,
                                      .in_transaction = again_sqlite_in_transaction,
                                      .read_version = again_sqlite_read_version,
                                      .set_up = set_up,
                                      .close = close_store,
                                      .back_up = again_sqlite_back_up};

static int connect_to_file(sqlite_store *store, const char *path)
{
    again_keys *keys = &store->keys;
    if (!path || !*path)
        return again_keys_private_fail(keys, -EINVAL, "the store needs a path");
    int error =
        again_sqlite_ensure_private_file(path, !(keys->settings.flags & AGAIN_KEYS_NO_CREATE));
    if (error)
        return again_keys_private_fail(keys, error == ENOENT ? -ENOENT : -EIO, "cannot open %s: %s",
                                       path, strerror(error));

    char *plain = sqlite3_mprintf("%s%s", again_sqlite_plain_prefix(path), path);
    store->is_ours = true;
    error = again_sqlite_check(
        store, plain ? sqlite3_open_v2(plain, &store->db,
                                       SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL)
                     : SQLITE_NOMEM);
    sqlite3_free(plain);
    if (!error)
        again_sqlite_wait_for_locks(store, keys->settings.timeout);
    return error;
}

int again_keys_open_sqlite(const char *path, const again_keys_settings *settings, again_keys **out)
{
    again_keys *keys;
    int error = again_keys_private_new(sizeof(sqlite_store), &backend, settings, &keys);
    if (error)
        return error;
    return again_keys_private_finish(keys, connect_to_file(sqlite_store_of(keys), path), out);
}

int again_keys_attach_sqlite(struct sqlite3 *db, const again_keys_settings *settings,
                             again_keys **out)
{
    if (!db)
        return again_keys_private_fail(NULL, -EINVAL, "there is no connection to attach to");
    again_keys *keys;
    int error = again_keys_private_new(sizeof(sqlite_store), &backend, settings, &keys);
    if (error)
        return error;
    sqlite_store_of(keys)->db = db;
    return again_keys_private_finish(keys, 0, out);
}
