/* The heart of an order service: each key makes exactly one order, however often it is sent and
 * wherever the process dies. Usage: orders POSTGRES_URI CUSTOMER KEY ITEM
 *
 * The key and the order commit in one transaction. That also makes the whole transaction safe to
 * retry: after a serialization failure, and even when the outcome of a commit was lost. */
#include <again/again.h>
#include <again/keys.h>
#include <errno.h>
#include <libpq-fe.h>
#include <stdio.h>
#include <string.h>

typedef struct shop {
    PGconn *db;
    again_keys *keys;
    again_key request;
    int error; /* of the last command, as a negative errno */
    char receipt[64];
} shop;

static bool run_sql(shop *store, const char *sql, int count, const char *const *values)
{
    PGresult *result = PQexecParams(store->db, sql, count, NULL, values, NULL, NULL, 0);
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    if (PQresultStatus(result) != PGRES_FATAL_ERROR)
        store->error = 0;
    else if (PQstatus(store->db) != CONNECTION_OK)
        store->error = -ECONNRESET;
    else /* class 40: a serialization failure or a deadlock */
        store->error = state && strncmp(state, "40", 2) == 0 ? -EAGAIN : -EIO;
    if (PQntuples(result) == 1)
        snprintf(store->receipt, sizeof store->receipt, "order %s", PQgetvalue(result, 0, 0));
    PQclear(result);
    return store->error == 0;
}

/* Numbers without gaps, so concurrent orders do conflict. */
static int insert_order(again_claim *claim, int32_t *code, again_bytes *result, void *arg)
{
    (void)claim;
    shop *store = arg;
    if (!run_sql(store,
                 "INSERT INTO orders SELECT coalesce(max(number), 0) + 1, $1, $2 FROM orders"
                 " RETURNING number",
                 2, (const char *[]){store->request.scope, store->request.request.data}))
        return AGAIN_TRANSIENT;
    *code = 201;
    *result = (again_bytes){store->receipt, strlen(store->receipt)};
    return AGAIN_OK;
}

static again_outcome place_order(const again_call *call, void *arg)
{
    (void)call;
    shop *store = arg;
    if (!run_sql(store, "BEGIN ISOLATION LEVEL SERIALIZABLE", 0, NULL)) {
        PQreset(store->db);
        return again_from_errno(-ECONNREFUSED);
    }
    again_claim *claim = NULL;
    again_bytes receipt;
    int state = again_keys_run(store->keys, &store->request, insert_order, store, &claim);
    int error = state == -ECANCELED ? store->error : state < 0 ? state : 0;
    if (!run_sql(store, error ? "ROLLBACK" : "COMMIT", 0, NULL) && !error)
        error = store->error;

    if (!error && again_claim_result(claim, NULL, &receipt) == 0)
        printf("%.*s%s\n", (int)receipt.size, (const char *)receipt.data,
               state == AGAIN_KEY_REPLAY ? " (replayed)" : "");
    else if (!error)
        error = -EEXIST; /* the key was used for another item */
    again_claim_free(claim);
    return again_from_errno(error);
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: orders POSTGRES_URI CUSTOMER KEY ITEM\n"
                        "It needs: CREATE TABLE orders (number int, customer text, item text)\n");
        return 2;
    }
    shop store = {
        .db = PQconnectdb(argv[1]),
        .request = {.scope = argv[2], .key = argv[3], .request = {argv[4], strlen(argv[4])}}};
    again_status status = {.reason = AGAIN_STOP_LOCAL};
    if (again_keys_attach_postgres(store.db, NULL, &store.keys) != 0)
        fprintf(stderr, "%s\n", again_keys_error(NULL));
    else if (again_run(&(again_policy){.attempts = 20,
                                       .delay = AGAIN_MS(10),
                                       .max_delay = AGAIN_SECONDS(1)},
                       &(again_context){.flags = AGAIN_IDEMPOTENT}, place_order, &store, &status))
        fprintf(stderr, "%s: %s\n", again_reason_text(status.reason),
                status.last.code == -EEXIST ? "the key was used for another item"
                                            : strerror(-status.last.code));
    again_keys_close(store.keys);
    PQfinish(store.db);
    return status.reason != AGAIN_SUCCEEDED;
}
