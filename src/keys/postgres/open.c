/* Opening a PostgreSQL store, or attaching to a connection. */
#include "store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int set_up(again_keys *keys, int64_t version)
{
    postgres_store *store = postgres_store_of(keys);
    int error = version < SCHEMA_VERSION ? again_postgres_migrate(store) : 0;
    if (!error)
        again_postgres_warn_of_other_stores(store);
    return error;
}

static bool in_transaction(again_keys *keys)
{
    PGTransactionStatusType status = PQtransactionStatus(postgres_store_of(keys)->db);
    return status == PQTRANS_INTRANS || status == PQTRANS_INERROR;
}

static int execute(again_keys *keys, const char *command)
{
    return again_postgres_query(postgres_store_of(keys), command, NULL);
}

static void close_store(again_keys *keys)
{
    postgres_store *store = postgres_store_of(keys);
    if (store->uri)
        PQfinish(store->db);
    free(store->uri);
}

/* A connection can outlive its store, above all behind a pooler. */
static int check(again_keys *keys)
{
    int error = again_postgres_check_rights(keys);
    return error ? error : again_postgres_check_identity(postgres_store_of(keys));
}

static const again_backend backend = {.run = again_postgres_run,
                                      .execute = execute,
                                      .in_transaction = in_transaction,
                                      .read_version = again_postgres_read_version,
                                      .set_up = set_up,
                                      .close = close_store,
                                      .check = check};

static int finish_opening(again_keys *keys, int error, again_keys **out)
{
    error = again_keys_private_finish(keys, error, out);
    if (!error)
        postgres_store_of(keys)->is_open = true;
    return error;
}

int again_keys_open_postgres(const char *uri, const again_keys_settings *settings, again_keys **out)
{
    if (!uri)
        return again_keys_private_fail(NULL, -EINVAL, "the store needs a URI");
    again_keys *keys;
    int error = again_keys_private_new(sizeof(postgres_store), &backend, settings, &keys);
    if (error)
        return error;
    postgres_store *store = postgres_store_of(keys);
    store->uri = strdup(uri);
    error = store->uri ? again_postgres_ensure_connection(store)
                       : again_keys_private_fail(keys, -ENOMEM, "out of memory");
    return finish_opening(keys, error, out);
}

int again_keys_attach_postgres(struct pg_conn *db, const again_keys_settings *settings,
                               again_keys **out)
{
    if (!db)
        return again_keys_private_fail(NULL, -EINVAL, "there is no connection to attach to");
    again_keys *keys;
    int error = again_keys_private_new(sizeof(postgres_store), &backend, settings, &keys);
    if (error)
        return error;
    postgres_store_of(keys)->db = db;
    return finish_opening(keys, 0, out);
}
