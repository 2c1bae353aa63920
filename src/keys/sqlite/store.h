#ifndef AGAIN_KEYS_SQLITE_STORE_H
#define AGAIN_KEYS_SQLITE_STORE_H

#include "../backend.h"

#include <sqlite3.h>

enum { STEP_BEGIN = SQL_KINDS, STEP_COMMIT, SQLITE_STEPS };

typedef struct sqlite_store {
    again_keys keys;
    sqlite3 *db;
    bool is_ours;
    sqlite3_stmt *prepared[SQLITE_STEPS]; /* each on its first use */
} sqlite_store;

static inline sqlite_store *sqlite_store_of(again_keys *keys)
{
    return (sqlite_store *)(void *)keys;
}

/* Turns a result code into our error, with SQLite's message. */
int again_sqlite_check(sqlite_store *store, int code);
void again_sqlite_roll_back(sqlite_store *store);
int again_sqlite_run(again_keys *keys, again_statement *statements, size_t count);

#endif
