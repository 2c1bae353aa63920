/* The SQL, for both databases. Before including this, a backend defines NOW, NEXT_FENCE,
 * SKIP_LOCKED and HOT_RETURNING in its own dialect.
 *
 *   $1 scope   $2 key   $3 fingerprint, result, or the scope to list   $4 the key to list
 *   $5 fence   $6 time of the claim   $7 a duration or a number of rows   $8 state   $9 code
 *
 * A state of 0 is pending. Each write returns a row if it took effect. */
#ifndef AGAIN_KEYS_STATEMENTS_H
#define AGAIN_KEYS_STATEMENTS_H

#include "backend.h"

/* With the time of the claim, as a fence that was rolled back may be given out again. */
#define HELD_ROW " WHERE scope = $1 AND key = $2 AND fence = $5 AND claimed = $6"
#define ROW_NUMBER_COLUMNS "fence, claimed, state, expires, " NOW ", code, length(result)"

/* clang-format off */
static const char *const statement_texts[SQL_KINDS] = {
    [SQL_INSERT] =
        "INSERT INTO again_keys (fence, scope, key, fingerprint, claimed, expires)"
        " VALUES (" NEXT_FENCE ", $1, $2, $3, " NOW ", " NOW " + $7)"
        " ON CONFLICT (scope, key) DO NOTHING" HOT_RETURNING,
    [SQL_COMPLETE] =
        "UPDATE again_keys SET state = $8, code = $9, result = $3, expires = " NOW " + $7"
        HELD_ROW " AND state = 0" HOT_RETURNING,
    [SQL_SET_LEASE] =
        "UPDATE again_keys SET expires = " NOW " + $7"
        HELD_ROW " AND state = 0 RETURNING fence, claimed",
    [SQL_TAKE_OVER] =
        "UPDATE again_keys SET fence = " NEXT_FENCE ", claimed = " NOW ", expires = " NOW " + $7"
        HELD_ROW " AND state = 0 AND expires <= " NOW " RETURNING fence, claimed",
    [SQL_DELETE] =
        "DELETE FROM again_keys" HELD_ROW " AND state = $8 RETURNING fence, claimed",
    [SQL_PURGE] =
        "DELETE FROM again_keys WHERE (scope, key) IN (SELECT scope, key FROM again_keys"
        " WHERE state <> 0 AND expires <= (SELECT " NOW ") ORDER BY expires LIMIT $7" SKIP_LOCKED ")"
        " RETURNING fence",
    [SQL_FETCH] =
        "SELECT " ROW_NUMBER_COLUMNS ", fingerprint, result FROM again_keys"
        " WHERE scope = $1 AND key = $2",
    [SQL_LIST] =
        "SELECT " ROW_NUMBER_COLUMNS ", scope, key FROM again_keys WHERE (scope, key) > ($1, $2)"
        " AND (length($3) = 0 OR scope = $3) AND (length($4) = 0 OR key = $4)"
        " AND ($8 <> 0 OR state = 0) ORDER BY scope, key LIMIT $7",
    /* Each group looks like one of its rows, with its size in place of the fence. */
    [SQL_COUNT] =
        "SELECT count(*), 0, state, max(expires), (SELECT " NOW "), 0,"
        " CAST(sum(length(result)) AS bigint) FROM again_keys"
        " GROUP BY state, expires <= (SELECT " NOW ")",
};
/* clang-format on */

#endif
