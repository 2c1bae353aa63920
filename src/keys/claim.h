/* A claim, and what a row of the store means to it. */
#ifndef AGAIN_KEYS_CLAIM_H
#define AGAIN_KEYS_CLAIM_H

#include "../core/arithmetic.h"
#include "store.h"

#include <errno.h>
#include <string.h>

/* The values of the column `state`. */
enum { STORED_PENDING, STORED_DONE, STORED_DONE_WITHOUT_RESULT };
/* A fingerprint is a version byte and then the SHA-256 of the request. */
enum { FINGERPRINT_VERSION = 1, HASH_SIZE = 32, FINGERPRINT_SIZE = 1 + HASH_SIZE };
/* Private states, numbered after the public ones. A claim is finished once its holder has
 * completed or released it. */
enum { KEY_EXPIRED = AGAIN_KEY_USED + 1, KEY_FINISHED, KEY_DAMAGED };

/* A SHA-256. Its size is 0 if there was nothing to hash. */
typedef struct optional_hash {
    unsigned char bytes[HASH_SIZE];
    unsigned char size;
} optional_hash;

/* What tells apart the rows of one key. statements.h explains it. */
typedef struct row_variant {
    unsigned char bytes[FINGERPRINT_SIZE];
    unsigned char size;
} row_variant;

/* Whose key it is. */
typedef struct claim_owner {
    const char *scope;
    optional_hash caller, credentials;
} claim_owner;

struct again_claim {
    again_keys *keys;
    int state;
    int64_t fence, claimed;
    int64_t stored_state;
    row_variant variant;
    bool has_code, has_result;
    int32_t code;
    void *result; /* for AGAIN_KEY_USED, the other caller's hint */
    size_t result_size;
    unsigned char fingerprint[FINGERPRINT_SIZE];
    unsigned char other_fingerprint[FINGERPRINT_SIZE]; /* its version is 0 if there is none */
    claim_owner present, former;
    const claim_owner *owner; /* `former` until the key is known not to be there */
    int64_t token;
    const char *key, *note;
    again_bytes hint;
    char texts[]; /* all that the pointers above lead to */
};

static inline bool is_past_retention(const again_row *row)
{
    return row->numbers[ROW_EXPIRES] <= row->numbers[ROW_NOW];
}

static inline bool row_has_result(const again_row *row)
{
    return row->numbers[ROW_STATE] == STORED_DONE && !is_past_retention(row);
}

/* When the key itself expires, or its lease does. */
static inline int64_t end_of_row(const again_row *row)
{
    return saturating_add(max64(row->numbers[ROW_EXPIRES], 0), max64(row->numbers[ROW_KEEP], 0));
}

/* What a row means, apart from whose request it is. */
static inline int state_of_row(const again_row *row)
{
    bool is_over = end_of_row(row) <= row->numbers[ROW_NOW];
    switch (row->numbers[ROW_STATE]) {
    case STORED_PENDING:
        return is_over ? AGAIN_KEY_IN_DOUBT : AGAIN_KEY_BUSY;
    case STORED_DONE:
    case STORED_DONE_WITHOUT_RESULT:
        return is_over ? KEY_EXPIRED : AGAIN_KEY_REPLAY;
    default:
        return KEY_DAMAGED;
    }
}

/* False if it is too long to be one. */
static inline bool copy_variant(row_variant *to, again_bytes stored)
{
    if (stored.size > sizeof to->bytes)
        return false;
    to->size = (unsigned char)stored.size;
    if (stored.size > 0)
        memcpy(to->bytes, stored.data, stored.size);
    return true;
}

static inline bool is_in_former_scope(const again_claim *claim)
{
    return claim->owner == &claim->former;
}

static inline again_bytes bytes_of(const char *text)
{
    return (again_bytes){text, text ? strlen(text) : 0};
}

static inline again_bytes bytes_up_to(const char *text, size_t most)
{
    return (again_bytes){text, text ? strnlen(text, most) : 0};
}

static inline bool takes_a_key(const again_keys_item *item)
{
    return item->action == AGAIN_KEYS_CLAIM || item->action == AGAIN_KEYS_PEEK;
}

/* Notes that a record is damaged, and returns the error for that. */
static inline int fail_as_damaged(again_keys *keys)
{
    return keys_fail(keys, -EIO, "the stored record of this key is damaged");
}

int again_claim_new(again_keys *keys, const again_key *key, again_claim **out);
/* Copies the result in. False when out of memory. */
bool again_claim_keep(again_claim *claim, int32_t code, const again_bytes *result);
/* How much a fetched row matters to the claim, from 1 up. Of several, the highest decides. */
int again_claim_rank_row(const again_claim *claim, const again_row *row);
/* Copies a fetched row into the claim. Returns its state, KEY_DAMAGED or an error. */
int again_claim_read_row(again_claim *claim, const again_row *row, bool any_request);

/* Runs the items, and returns the outcome of the first that failed, or 0. */
int again_keys_run_items(again_keys *keys, again_keys_item *items, size_t count,
                         bool in_transaction);

#endif
