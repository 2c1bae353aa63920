/* Prints durable claim-and-complete pairs a second. Usage: bench_keys STORE BATCH PAIRS
 * A batch of 0 is bare SQLite making the same two commits, on a table of its own. */
#include "stopwatch.h"

#include <again/again.h>
#include <again/keys.h>
#include <sqlite3.h>
#include <string.h>

enum { LARGEST_BATCH = 4096 };

static const char result[200] = "a typical reply";

static void run_bare(const char *path, long pairs)
{
    sqlite3 *db;
    sqlite3_stmt *claim, *complete;
    sqlite3_open(path, &db);
    sqlite3_exec(db,
                 "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                 "CREATE TABLE IF NOT EXISTS bare (key TEXT PRIMARY KEY, expires INT, result BLOB);"
                 "CREATE INDEX IF NOT EXISTS old ON bare (expires) WHERE result IS NOT NULL",
                 NULL, NULL, NULL);
    sqlite3_prepare_v2(db, "INSERT INTO bare VALUES (?1, unixepoch(), NULL)", -1, &claim, NULL);
    sqlite3_prepare_v2(db, "UPDATE bare SET result = ?2, expires = unixepoch() WHERE key = ?1", -1,
                       &complete, NULL);
    for (long i = 0; i < pairs; i++) {
        char key[AGAIN_KEY_SIZE];
        again_key_make(key);
        sqlite3_bind_text(claim, 1, key, -1, SQLITE_STATIC);
        sqlite3_bind_text(complete, 1, key, -1, SQLITE_STATIC);
        sqlite3_bind_blob(complete, 2, result, sizeof result, SQLITE_STATIC);
        require(sqlite3_step(claim) == SQLITE_DONE && !sqlite3_reset(claim), "INSERT");
        require(sqlite3_step(complete) == SQLITE_DONE && !sqlite3_reset(complete), "UPDATE");
    }
    sqlite3_finalize(claim);
    sqlite3_finalize(complete);
    sqlite3_close(db);
}

static void run_batch(again_keys *keys, size_t size)
{
    static char names[LARGEST_BATCH][AGAIN_KEY_SIZE];
    static again_keys_item items[LARGEST_BATCH];
    for (size_t i = 0; i < size; i++) {
        again_key_make(names[i]);
        items[i] =
            (again_keys_item){.action = AGAIN_KEYS_CLAIM,
                              .key = {.scope = "bench", .key = names[i], .request = {result, 50}},
                              .result = {result, sizeof result}};
    }
    require(again_keys_batch(keys, items, size) == 0, again_keys_error(keys));
    for (size_t i = 0; i < size; i++)
        items[i].action = AGAIN_KEYS_COMPLETE;
    require(again_keys_batch(keys, items, size) == 0, again_keys_error(keys));
    for (size_t i = 0; i < size; i++)
        again_claim_free(items[i].claim);
}

static void run_store(const char *place, long size, long pairs)
{
    again_keys *keys;
    bool is_uri = strstr(place, "://") != NULL;
    int error = (is_uri ? again_keys_open_postgres : again_keys_open_sqlite)(place, NULL, &keys);
    require(!error, again_keys_error(NULL));
    for (long done = 0; done < pairs; done += size)
        run_batch(keys, (size_t)size);
    again_keys_close(keys);
}

int main(int argc, char **argv)
{
    require(argc == 4, "three arguments");
    long size = strtol(argv[2], NULL, 10), pairs = strtol(argv[3], NULL, 10);
    require(size >= 0 && size <= LARGEST_BATCH && (size == 0 || pairs % size == 0),
            "whole batches");
    again_ns began = again_now();
    if (size == 0)
        run_bare(argv[1], pairs);
    else
        run_store(argv[1], size, pairs);
    printf("%f\n", (double)pairs * 1e9 / (double)(again_now() - began));
    return 0;
}
