/* The interface between libagain-keys and a database. A backend only runs the statements of
 * statements.h and hands back their rows. The rules for keys are in task.c. This interface is
 * private, so the keys libraries must all be of one release. */
#ifndef AGAIN_KEYS_BACKEND_H
#define AGAIN_KEYS_BACKEND_H

#include <again/keys.h>

enum { SCHEMA_VERSION = 2, SECRET_SIZE = 32, ERROR_TEXT_SIZE = 400 };

#define MAY_NOT_MIGRATE                                                                            \
    "the store needs tables that this user may not create or change; have its owner run: "         \
    "again-keys create"

typedef enum again_sql {
    SQL_INSERT,
    SQL_COMPLETE,
    SQL_SET_LEASE,
    SQL_TAKE_OVER,
    SQL_REOPEN,
    SQL_DELETE,
    SQL_PURGE_KEYS,
    SQL_PURGE_RESULTS,
    SQL_FETCH, /* from here on they only read */
    SQL_FETCH_FOR_CALLER,
    SQL_FETCH_BY_FENCE,
    SQL_DESCRIBE_STORE,
    SQL_LIST,
    SQL_LIST_PENDING,
    SQL_COUNT,
    SQL_COUNT_IN_DOUBT,
    SQL_KINDS
} again_sql;

/* A statement's parameters are its blobs and then its numbers, counted from $1. A row's columns are
 * its numbers and then its blobs. Times are in microseconds. */
enum {
    BLOB_SCOPE,
    BLOB_KEY,
    BLOB_DATA,
    BLOB_VARIANT,
    BLOB_TEXT,
    BLOB_CREDENTIALS,
    BLOB_CALLER,
    BLOB_HINT,
    PARAMETER_BLOBS
};
enum {
    GIVEN_FENCE,
    GIVEN_CLAIMED,
    GIVEN_AMOUNT,
    GIVEN_STATE,
    GIVEN_CODE,
    GIVEN_TOKEN,
    GIVEN_KEEP,
    PARAMETER_NUMBERS
};
enum {
    ROW_FENCE,
    ROW_CLAIMED,
    ROW_STATE,
    ROW_EXPIRES,
    ROW_NOW,
    ROW_CODE,
    ROW_SIZE,
    ROW_KEEP,
    ROW_TOKEN,
    ROW_NUMBERS
};
/* The blobs of a row depend on the statement that gave it. */
enum {
    FETCHED_FINGERPRINT,
    FETCHED_RESULT,
    FETCHED_CREDENTIALS,
    FETCHED_CALLER,
    FETCHED_HINT,
    FETCHED_VARIANT,
    ROW_BLOBS
};
enum { LISTED_SCOPE, LISTED_KEY, LISTED_VARIANT, LISTED_NOTE, LISTED_CAUSE };

typedef struct again_row {
    int64_t numbers[ROW_NUMBERS];
    again_bytes blobs[ROW_BLOBS];
} again_row;

typedef struct again_statement {
    again_sql sql;
    again_bytes blobs[PARAMETER_BLOBS];
    int64_t numbers[PARAMETER_NUMBERS];
    /* The row lasts only for the call. If the run fails later, what it said was rolled back. */
    void (*on_row)(void *subject, const again_row *row);
    void *subject;
    bool has_failed; /* set by the backend if the run failed at this statement */
} again_statement;

typedef struct again_backend {
    /* Runs all the statements or none, in the open transaction or else in a new one. */
    int (*run)(again_keys *keys, again_statement *statements, size_t count);
    /* Runs a command that has no parameters and gives no rows, in the open transaction. */
    int (*execute)(again_keys *keys, const char *command);
    bool (*in_transaction)(again_keys *keys);
    /* The version is 0 if there are no tables. This writes nothing. */
    int (*read_version)(again_keys *keys, int64_t *version);
    /* Makes the store ready for use, given the version that was just read. */
    int (*set_up)(again_keys *keys, int64_t version);
    void (*close)(again_keys *keys);
    /* These two may be NULL. `check` looks for faults that a read would not show. */
    int (*check)(again_keys *keys);
    int (*back_up)(again_keys *keys, const char *path);
} again_backend;

/* A backend's own struct begins with this one. */
struct again_keys {
    const again_backend *backend;
    again_keys_settings settings; /* with the defaults filled in */
    struct evp_md_st *sha256;     /* OpenSSL's, kept because looking it up is slow */
    unsigned char secret[SECRET_SIZE];
    bool has_former_keys; /* some that were claimed in format 1 are left */
    char error[ERROR_TEXT_SIZE];
    char warning[ERROR_TEXT_SIZE];
};

/* The backends are libraries of their own, so libagain-keys exports these functions. */
#pragma GCC visibility push(default)
/* To open a store, a backend calls `new`, connects, and passes its error or 0 to `finish`. */
int again_keys_private_new(size_t size, const again_backend *backend,
                           const again_keys_settings *settings, again_keys **out);
int again_keys_private_finish(again_keys *keys, int error, again_keys **out);
/* Refuses a store that is newer than this release, or that may not be created. */
int again_keys_private_check_version(again_keys *keys, int64_t version);
/* Keeps the message for again_keys_error, and returns `error`. */
__attribute__((format(printf, 3, 4))) int again_keys_private_fail(again_keys *keys, int error,
                                                                  const char *format, ...);
#pragma GCC visibility pop

static inline bool statements_write(const again_statement *statements, size_t count)
{
    while (count > 0 && statements[count - 1].sql >= SQL_FETCH)
        count--;
    return count > 0;
}

#endif
