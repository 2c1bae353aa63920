/* PostgreSQL's dialect and binary format, for the two ways to send statements. */
#ifndef AGAIN_KEYS_POSTGRES_DIALECT_H
#define AGAIN_KEYS_POSTGRES_DIALECT_H

#include "store.h"

/* This avoids now(), which stands still during the application's transaction. */
#define NOW "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"
#define NEXT_FENCE "nextval('again_fences')"
/* Claims run side by side here, so every row with a caller is in both unique indexes. */
#define NEW_VARIANT "$4"
#define FIRST_VARIANT "$4"
#define HELD_VARIANT " AND variant = $4"
#define ROW_ID "scope, key, variant"
#define MOVES_ROW ""
#define SKIP_LOCKED " FOR UPDATE SKIP LOCKED"
#define OPTIONAL_RETURNING " RETURNING fence, claimed"

enum { PARAMETERS = PARAMETER_BLOBS + PARAMETER_NUMBERS, BINARY = 1 };
enum { BYTEA = 17, INT8 = 20, BYTEA_ARRAY = 1001, INT8_ARRAY = 1016 };

/* Returns the end of what it wrote. */
static inline char *put_big_endian(char *out, uint64_t number, size_t size)
{
    while (size-- > 0)
        *out++ = (char)(number >> (8 * size));
    return out;
}

/* The data is never NULL, which libpq would send as SQL's NULL. A number is put in `room`. */
static inline again_bytes parameter_of(const again_statement *statement, int index,
                                       char room[sizeof(int64_t)])
{
    if (index < PARAMETER_BLOBS)
        return statement->blobs[index].size ? statement->blobs[index] : (again_bytes){"", 0};
    put_big_endian(room, (uint64_t)statement->numbers[index - PARAMETER_BLOBS], sizeof(int64_t));
    return (again_bytes){room, sizeof(int64_t)};
}

static inline again_bytes bytes_at(const PGresult *result, int row, int column)
{
    return (again_bytes){PQgetvalue(result, row, column), (size_t)PQgetlength(result, row, column)};
}

#endif
