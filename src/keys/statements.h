/* The SQL, for both databases. Before including this, a backend defines the macros of its dialect:
 * NOW, NEXT_FENCE, NEW_VARIANT, FIRST_VARIANT, HELD_VARIANT, ROW_ID, MOVES_ROW, SKIP_LOCKED and
 * OPTIONAL_RETURNING.
 *
 *   $1 scope   $2 key   $3 fingerprint, result, cause, or the scope to list   $4 variant
 *   $5 note, or the key to list   $6 hash of the credentials   $7 hash of the caller   $8 hint
 *   $9 fence   $10 time of the claim   $11 a duration or a number of rows   $12 state   $13 code
 *   $14 token   $15 how long the key outlives its result
 *
 * A state of 0 is pending. Each write returns a row if it took effect. A backend that can make up
 * that row more cheaply leaves OPTIONAL_RETURNING empty.
 *
 * A key that is claimed with no caller has one row, whose variant is empty. With callers it has a
 * row for each, and no two may have the same caller or the same request. Such a row's variant is
 * its fingerprint, so two unique indexes enforce that however claims race: one on the variant, and
 * one on the caller. A backend may spare a key's first row the second index: see NEW_VARIANT.
 *
 * `caller` is NULL only in rows that were written in format 1. */
#ifndef AGAIN_KEYS_STATEMENTS_H
#define AGAIN_KEYS_STATEMENTS_H

#include "backend.h"

#define OF_KEY " WHERE scope = $1 AND key = $2"
/* The time of the claim must match too, since a fence that was rolled back may be used again. */
#define HELD_ROW OF_KEY HELD_VARIANT " AND fence = $9 AND claimed = $10"
#define ROW_NUMBER_COLUMNS "fence, claimed, state, expires, " NOW ", code, length(result), keep"

/* clang-format off */
#define NEW_HOLDER(changes, condition) \
    "UPDATE again_keys SET fence = " NEXT_FENCE ", claimed = " NOW ", expires = " NOW " + $11," \
    " token = $14, cause = NULL, " changes HELD_ROW " AND " condition " RETURNING fence, claimed"
#define FETCH_KEY \
    "SELECT " ROW_NUMBER_COLUMNS ", token, fingerprint, result, credentials, caller, hint," \
    " variant FROM again_keys" OF_KEY
#define LIST_KEYS(condition) \
    "SELECT " ROW_NUMBER_COLUMNS ", 0, scope, key, variant, note, cause FROM again_keys" \
    " WHERE (scope, key, variant) > ($1, $2, $4) AND (length($3) = 0 OR scope = $3)" \
    " AND (length($5) = 0 OR key = $5)" condition " ORDER BY scope, key, variant LIMIT $11"
/* Both purges look only at the oldest rows, so neither has to search past the other's backlog. */
#define AMONG_OLDEST_EXPIRED(condition) \
    " WHERE (" ROW_ID ") IN (SELECT " ROW_ID " FROM (SELECT " ROW_ID ", expires, keep" \
    " FROM again_keys WHERE state <> 0 AND expires <= (SELECT " NOW ")" \
    " ORDER BY expires LIMIT $11" SKIP_LOCKED ") oldest WHERE " condition ") RETURNING fence"

static const char *const statement_texts[SQL_KINDS] = {
    [SQL_INSERT] =
        "INSERT INTO again_keys (fence, scope, key, variant, fingerprint, claimed, expires, note,"
        " credentials, caller, hint, token) VALUES (" NEXT_FENCE ", $1, $2, " NEW_VARIANT ", $3, "
        NOW ", " NOW " + $11, $5, $6, $7, $8, $14) ON CONFLICT DO NOTHING" OPTIONAL_RETURNING,
    [SQL_COMPLETE] =
        "UPDATE again_keys SET state = $12, code = $13, result = $3, expires = " NOW " + $11,"
        " keep = $15" HELD_ROW " AND state = 0" OPTIONAL_RETURNING,
    [SQL_SET_LEASE] =
        "UPDATE again_keys SET expires = " NOW " + $11, cause = $3"
        HELD_ROW " AND state = 0 RETURNING fence, claimed",
    [SQL_TAKE_OVER] = NEW_HOLDER(
        "credentials = CASE length($6) WHEN 0 THEN credentials ELSE $6 END",
        "state = 0 AND expires <= " NOW),
    [SQL_REOPEN] = NEW_HOLDER("state = 0, code = 0, result = $3, keep = 0", "state <> 0"),
    [SQL_DELETE] =
        "DELETE FROM again_keys" HELD_ROW " AND state = $12 RETURNING fence, claimed",
    [SQL_PURGE_KEYS] =
        "DELETE FROM again_keys" AMONG_OLDEST_EXPIRED("expires + keep <= (SELECT " NOW ")"),
    [SQL_PURGE_RESULTS] =
        "UPDATE again_keys SET state = $12, result = $3, expires = expires + keep, keep = 0"
        MOVES_ROW AMONG_OLDEST_EXPIRED("keep > 0"),
    [SQL_FETCH] = FETCH_KEY " AND variant = $4",
    /* At most two rows: the one with this request, and the one of this caller. */
    [SQL_FETCH_FOR_CALLER] =
        FETCH_KEY " AND variant IN (" FIRST_VARIANT ", $3) AND (fingerprint = $3 OR caller = $7)"
        " UNION ALL " FETCH_KEY " AND length(variant) > 1 AND caller = $7 AND fingerprint <> $3",
    [SQL_FETCH_BY_FENCE] = FETCH_KEY " AND ($9 = 0 OR fence = $9)",
    /* The ORDER BY leads both planners to the index of the former keys. */
    [SQL_DESCRIBE_STORE] =
        "SELECT (SELECT 1 FROM again_keys WHERE caller IS NULL ORDER BY claimed LIMIT 1),"
        " 0, 0, 0, 0, 0, 0, 0, 0, secret FROM again_store",
    [SQL_LIST] = LIST_KEYS(""),
    [SQL_LIST_PENDING] = LIST_KEYS(" AND state = 0"),
    /* Each group looks like one of its rows, with its size in place of the fence. */
    [SQL_COUNT] =
        "SELECT count(*), 0, state, max(expires + keep),"
        " (SELECT " NOW "), 0, CAST(sum(length(result)) AS bigint) FROM again_keys"
        " GROUP BY state, expires + keep <= (SELECT " NOW ")",
    [SQL_COUNT_IN_DOUBT] =
        "SELECT count(*) FROM again_keys WHERE state = 0 AND expires <= (SELECT " NOW ")",
};
/* clang-format on */

#endif
