/* Sending neighbouring claims, or completions, as one statement whose parameters are arrays. That
 * spares the server the start and end of a statement for each key.
 *
 * Only neighbours are joined, so rows are still locked in the batch's order. SQL does not promise
 * that order, and a refusal does not say which key was at fault. So arrays wait only briefly for a
 * lock, and after any refusal run.c sends the statements again, one by one. */
#include "arrays.h"
#include "dialect.h"

#include <stdio.h>
#include <stdlib.h>

/* Below the shortest length, planning costs more than is saved. The other limits bound the copy. */
enum { SHORTEST_ARRAY = 16, LONGEST_ARRAY = 512, LARGEST_DATA = 8192, LOCK_MILLISECONDS = 100 };

/* These do for many keys what their namesakes in statements.h do, with the same parameters.
 * The completion is never prepared, as a plan made for a small table would scan a large one.
 * "state + 0" keeps the planner from reading the whole index of pending keys, which it may think
 * is empty. In a select list unnest streams its rows, whereas after FROM it would store them. */
static const char *const array_texts[SQL_KINDS] = {
    [SQL_INSERT] =
        "INSERT INTO again_keys"
        " (fence, scope, key, variant, fingerprint, claimed, expires, note, credentials, caller,"
        " hint, token) SELECT " NEXT_FENCE ", unnest($1), unnest($2), unnest($4), unnest($3), now,"
        " now + unnest($11), unnest($5), unnest($6), unnest($7), unnest($8), unnest($14)"
        " FROM (SELECT " NOW ") clock (now)"
        " ON CONFLICT DO NOTHING RETURNING fence, claimed, scope, key",
    [SQL_COMPLETE] =
        "UPDATE again_keys k SET state = given.state, code = given.code, result = data,"
        " expires = (SELECT " NOW ") + retention, keep = given.keep"
        " FROM (SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($9), unnest($10),"
        " unnest($11), unnest($12), unnest($13), unnest($15))"
        " given (scope, key, data, variant, fence, claimed, retention, state, code, keep)"
        " WHERE k.scope = given.scope AND k.key = given.key AND k.variant = given.variant"
        " AND k.fence = given.fence AND k.claimed = given.claimed AND k.state + 0 = 0"
        " RETURNING k.fence, k.claimed, k.scope, k.key",
};

enum { RETURNED_FENCE, RETURNED_CLAIMED, RETURNED_SCOPE, RETURNED_KEY };

static bool is_equal(again_bytes a, again_bytes b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static bool is_for_key(const again_statement *statement, again_bytes scope, again_bytes key)
{
    return is_equal(statement->blobs[BLOB_KEY], key) &&
           is_equal(statement->blobs[BLOB_SCOPE], scope);
}

/* A key's second statement must see the work of its first, so it ends the array. The two are
 * neighbours, as a batch is sorted. */
size_t again_postgres_array_length(const again_statement *statements, size_t count)
{
    if (!array_texts[statements->sql])
        return 1;
    size_t length = 0;
    for (; length < count && length < LONGEST_ARRAY; length++) {
        const again_statement *next = &statements[length];
        if (next->sql != statements->sql || next->blobs[BLOB_DATA].size > LARGEST_DATA ||
            (length > 0 && is_for_key(next - 1, next->blobs[BLOB_SCOPE], next->blobs[BLOB_KEY])))
            break;
    }
    return length < SHORTEST_ARRAY ? 1 : length;
}

/* These leave the planner one choice: a loop that looks each key up in the index. */
static const char settings_text[] =
    "SELECT set_config('lock_timeout', $1, true), set_config('enable_hashjoin', 'off', true),"
    " set_config('enable_mergejoin', 'off', true)";

static const char settings_name[] = "again_array_settings", insert_name[] = "again_array_insert";

static const Oid array_types[PARAMETERS] = {BYTEA_ARRAY, BYTEA_ARRAY, BYTEA_ARRAY, BYTEA_ARRAY,
                                            BYTEA_ARRAY, BYTEA_ARRAY, BYTEA_ARRAY, BYTEA_ARRAY,
                                            INT8_ARRAY,  INT8_ARRAY,  INT8_ARRAY,  INT8_ARRAY,
                                            INT8_ARRAY,  INT8_ARRAY,  INT8_ARRAY};

bool again_postgres_prepare_arrays(postgres_store *store)
{
    return PQsendPrepare(store->db, settings_name, settings_text, 0, NULL) &&
           PQsendPrepare(store->db, insert_name, array_texts[SQL_INSERT], PARAMETERS, array_types);
}

bool again_postgres_send_array_settings(postgres_store *store)
{
    int timeout = timeout_milliseconds(store);
    if (timeout > LOCK_MILLISECONDS)
        timeout = LOCK_MILLISECONDS;
    if (!store->is_prepared)
        return again_postgres_send_timeout(store, settings_text, timeout);
    char text[16];
    (void)snprintf(text, sizeof text, "%d", timeout);
    return PQsendQueryPrepared(store->db, settings_name, 1, (const char *[]){text}, NULL, NULL,
                               BINARY);
}

/* An array is five words (dimensions, whether it has NULLs, the elements' type, its length and its
 * first index), and then each element after a word with its size. */
enum { WORD = 4, HEADER_WORDS = 5 };

static size_t size_of_arrays(const again_statement *statements, size_t count)
{
    size_t size = PARAMETERS * (HEADER_WORDS + count) * WORD + count * sizeof statements->numbers;
    for (size_t i = 0; i < count; i++)
        for (int blob = 0; blob < PARAMETER_BLOBS; blob++)
            size += statements[i].blobs[blob].size;
    return size;
}

static char *put_array(char *out, const again_statement *statements, size_t count, int parameter)
{
    const uint64_t header[HEADER_WORDS] = {1, 0, parameter < PARAMETER_BLOBS ? BYTEA : INT8, count,
                                           1};
    for (int i = 0; i < HEADER_WORDS; i++)
        out = put_big_endian(out, header[i], WORD);
    for (size_t i = 0; i < count; i++) {
        char room[sizeof(int64_t)];
        again_bytes value = parameter_of(&statements[i], parameter, room);
        out = put_big_endian(out, value.size, WORD);
        memcpy(out, value.data, value.size);
        out += value.size;
    }
    return out;
}

/* The server would decode an array that it never reads, so such a parameter is sent as NULL. */
static bool uses_parameter(const char *text, int parameter)
{
    char use[16];
    (void)snprintf(use, sizeof use, "($%d)", parameter + 1);
    return strstr(text, use) != NULL;
}

bool again_postgres_send_arrays(postgres_store *store, const again_statement *statements,
                                size_t count)
{
    char *arrays = malloc(size_of_arrays(statements, count)), *end = arrays;
    if (!arrays)
        return false;
    const char *values[PARAMETERS];
    int sizes[PARAMETERS], formats[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++) {
        char *start = end;
        if (uses_parameter(array_texts[statements->sql], i))
            end = put_array(end, statements, count, i);
        values[i] = end > start ? start : NULL;
        sizes[i] = (int)(end - start);
        formats[i] = BINARY;
    }
    bool sent = store->is_prepared && statements->sql == SQL_INSERT
                    ? PQsendQueryPrepared(store->db, insert_name, PARAMETERS, values, sizes,
                                          formats, BINARY)
                    : PQsendQueryParams(store->db, array_texts[statements->sql], PARAMETERS,
                                        array_types, values, sizes, formats, BINARY);
    free(arrays);
    return sent;
}

/* Rows tend to come in order, so each search starts where the last one ended. */
void again_postgres_hand_out_array_rows(const again_statement *statements, size_t count,
                                        const PGresult *result)
{
    size_t next = 0;
    for (int at = 0; at < PQntuples(result); at++) {
        again_row row = {
            .numbers = {[ROW_FENCE] = again_postgres_number(result, at, RETURNED_FENCE),
                        [ROW_CLAIMED] = again_postgres_number(result, at, RETURNED_CLAIMED)}};
        for (size_t tried = 0; tried < count; tried++) {
            const again_statement *statement = &statements[next++ % count];
            if (is_for_key(statement, bytes_at(result, at, RETURNED_SCOPE),
                           bytes_at(result, at, RETURNED_KEY))) {
                statement->on_row(statement->subject, &row);
                break;
            }
        }
    }
}
