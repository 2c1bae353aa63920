/* Uses every function of the three keys libraries of 0.1. Usage: keys PATH|URI */
#include "store.h"

#include <libpq-fe.h>
#include <sqlite3.h>
#include <time.h>

static const again_keys_settings patient = {.lease = AGAIN_SECONDS(600),
                                            .timeout = AGAIN_SECONDS(50)};

static int charge(again_claim *claim, int32_t *code, again_bytes *result, void *charges)
{
    CHECK(again_claim_renew(claim) == 0);
    ++*(int *)charges;
    *code = 201;
    *result = BYTES("paid");
    return AGAIN_OK;
}

static void work_runs_once(again_keys *keys)
{
    int charges = 0;
    again_claim *claim = NULL;
    CHECK(again_keys_run(keys, KEY("run"), charge, &charges, &claim) == AGAIN_KEY_ACQUIRED);
    again_claim_free(claim);
    CHECK(again_keys_run(keys, KEY("run"), charge, &charges, &claim) == AGAIN_KEY_REPLAY);
    again_claim_free(claim);
    CHECK(charges == 1);
    check_replay(keys, KEY("run"), 201, BYTES("paid"));
    check_state(AGAIN_KEY_MISMATCH, keys,
                &(again_key){.scope = "shop", .key = "run", .request = BYTES("")});
}

static void a_key_is_released_abandoned_and_taken_over(again_keys *keys)
{
    again_claim *first = claim_as(AGAIN_KEY_ACQUIRED, keys, KEY("steps"));
    check_state(AGAIN_KEY_BUSY, keys, KEY("steps"));
    CHECK(again_claim_release(first) == 0);
    again_claim_free(first);
    first = claim_as(AGAIN_KEY_ACQUIRED, keys, KEY("steps"));
    CHECK(again_claim_abandon(first) == 0);
    again_claim *second = claim_as(AGAIN_KEY_IN_DOUBT, keys, KEY("steps"));
    CHECK(again_claim_take_over(second) == 0);
    CHECK(again_claim_fence(second) > again_claim_fence(first));
    CHECK(again_claim_complete_without_result(second, 204) == 0);
    again_claim_free(first);
    again_claim_free(second);
    check_dropped(keys, KEY("steps"), 204);
}

/* An array, so that the size of an item matters. */
static void a_batch_claims_and_settles(again_keys *keys)
{
    again_keys_item items[] = {{.action = AGAIN_KEYS_CLAIM, .key = *KEY("batch-1")},
                               {.action = AGAIN_KEYS_CLAIM, .key = *KEY("batch-2")}};
    CHECK(again_keys_batch(keys, items, 2) == 0);
    CHECK(items[0].outcome == AGAIN_KEY_ACQUIRED && items[1].outcome == AGAIN_KEY_ACQUIRED);
    items[0].action = AGAIN_KEYS_ABANDON;
    items[1].action = AGAIN_KEYS_COMPLETE;
    items[1].code = 7;
    items[1].result = BYTES("two");
    CHECK(again_keys_batch(keys, items, 2) == 0 && items[0].outcome == 0 && items[1].outcome == 0);
    again_claim_free(items[0].claim);
    again_claim_free(items[1].claim);
    check_replay(keys, KEY("batch-2"), 7, BYTES("two"));
}

static bool visit_run(const again_key_info *info, void *visits)
{
    ++*(int *)visits;
    CHECK(same(info->scope, "shop") && same(info->key, "run") && info->state == AGAIN_KEY_REPLAY);
    CHECK(info->code == 201 && info->result_size == 4 && info->fence > 0);
    CHECK(info->expires_at - info->claimed_at >= AGAIN_SECONDS(24) * 3600);
    return true;
}

static void an_operator_looks(again_keys *keys)
{
    int visits = 0;
    again_claim *claim = NULL;
    again_keys_counts counts;
    CHECK(again_keys_find(keys, "shop", "missing", &claim) == -ENOENT);
    CHECK(again_keys_find(keys, "shop", "batch-1", &claim) == AGAIN_KEY_IN_DOUBT);
    again_claim_free(claim);
    CHECK(again_keys_list(keys, "shop", "run", 0, visit_run, &visits) == 0 && visits == 1);
    CHECK(again_keys_count(keys, &counts) == 0 && counts.completed == 3 && counts.in_doubt == 1);
    CHECK(counts.busy == 0 && counts.expired == 0 && counts.result_bytes == 7);
    CHECK(again_keys_claim(keys, KEY(""), &claim) == -EINVAL && *again_keys_error(keys));
}

static void an_expired_result_is_purged(const char *place)
{
    again_keys_settings settings = patient;
    settings.retention = AGAIN_MS(1);
    again_keys *keys = open_store(place, settings);
    complete(keys, KEY("brief"), 0, BYTES(""));
    nanosleep(&(struct timespec){.tv_nsec = AGAIN_MS(20)}, NULL);
    CHECK(again_keys_purge(keys, 100) == 1);
    again_keys_close(keys);
}

static void execute_sqlite(void *db, const char *sql)
{
    CHECK(sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK);
}

static void execute_postgres(void *db, const char *sql)
{
    PGresult *result = PQexec(db, sql);
    CHECK(PQresultStatus(result) == PGRES_COMMAND_OK);
    PQclear(result);
}

static void a_key_follows_its_transaction(again_keys *keys, void (*execute)(void *, const char *),
                                          void *db, const char *begin)
{
    for (int commits = 0; commits <= 1; commits++) {
        again_claim *claim = NULL;
        execute(db, begin);
        CHECK(again_keys_claim_in_transaction(keys, KEY("inside"), &claim) == AGAIN_KEY_ACQUIRED);
        CHECK(again_claim_complete(claim, commits, BYTES("row")) == 0);
        again_claim_free(claim);
        execute(db, commits ? "COMMIT" : "ROLLBACK");
    }
    check_replay(keys, KEY("inside"), 1, BYTES("row"));
}

static void a_connection_is_attached(const char *place)
{
    again_keys *keys = NULL;
    if (is_postgres(place)) {
        PGconn *db = PQconnectdb(place);
        CHECK(again_keys_attach_postgres(db, &patient, &keys) == 0);
        a_key_follows_its_transaction(keys, execute_postgres, db, "BEGIN");
        again_keys_close(keys);
        PQfinish(db);
    } else {
        sqlite3 *db = NULL;
        CHECK(sqlite3_open(place, &db) == SQLITE_OK);
        CHECK(again_keys_attach_sqlite(db, &patient, &keys) == 0);
        a_key_follows_its_transaction(keys, execute_sqlite, db, "BEGIN IMMEDIATE");
        again_keys_close(keys);
        CHECK(sqlite3_close(db) == SQLITE_OK);
    }
}

int main(int argc, char **argv)
{
    char parsed[AGAIN_KEY_MAX + 1];
    CHECK(argc == 2);
    CHECK(again_key_parse("\"abc\"", 5, parsed) == 0 && same(parsed, "abc"));
    again_keys *keys = open_store(argv[1], patient);
    work_runs_once(keys);
    a_key_is_released_abandoned_and_taken_over(keys);
    a_batch_claims_and_settles(keys);
    an_operator_looks(keys);
    again_keys_close(keys);
    an_expired_result_is_purged(argv[1]);
    a_connection_is_attached(argv[1]);
    return 0;
}
