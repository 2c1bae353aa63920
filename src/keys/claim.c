/* A claim: what one caller knows about one key. */
#include "claim.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdlib.h>

static bool is_key_text(const char *text)
{
    return text && *text && strnlen(text, AGAIN_KEY_MAX + 1) <= AGAIN_KEY_MAX;
}

static bool is_valid_bytes(again_bytes bytes)
{
    return bytes.data || bytes.size == 0;
}

static const char *key_problem(const again_key *key, const again_key_details *details)
{
    if (!is_key_text(key->scope) || (details->former_scope && !is_key_text(details->former_scope)))
        return "the scope must be 1 to 255 bytes long";
    if (!is_key_text(key->key))
        return "the key must be 1 to 255 bytes long";
    if (!key->request.data)
        return "the key has no request, so any request would get its result; pass what a true "
               "repeat has in common";
    if (!is_valid_bytes(details->credentials) || !is_valid_bytes(details->other_request) ||
        !is_valid_bytes(details->caller) || !is_valid_bytes(details->hint) ||
        !is_valid_bytes(details->former_credentials))
        return "one of the key's details has a size but no data";
    return details->hint.size > AGAIN_KEY_HINT_MAX ? "the hint is over AGAIN_KEY_HINT_MAX" : NULL;
}

static bool hash(const again_keys *keys, again_bytes bytes, unsigned char *out)
{
    return EVP_Digest(bytes.data, bytes.size, out, NULL, keys->sha256, NULL) == 1;
}

static bool take_fingerprint(const again_keys *keys, again_bytes request, unsigned char *out)
{
    out[0] = FINGERPRINT_VERSION;
    return hash(keys, request, out + 1);
}

static bool hash_if_any(const again_keys *keys, again_bytes bytes, optional_hash *out)
{
    out->size = bytes.size > 0 ? HASH_SIZE : 0;
    return bytes.size == 0 || hash(keys, bytes, out->bytes);
}

static bool take_hashes(again_claim *claim, const again_key *key, const again_key_details *details)
{
    const again_keys *keys = claim->keys;
    return take_fingerprint(keys, key->request, claim->fingerprint) &&
           (!details->other_request.size ||
            take_fingerprint(keys, details->other_request, claim->other_fingerprint)) &&
           hash_if_any(keys, details->caller, &claim->present.caller) &&
           hash_if_any(keys, details->credentials, &claim->present.credentials) &&
           (!keys->has_former_keys ||
            hash_if_any(keys, details->former_credentials, &claim->former.credentials));
}

/* The memory is zeroed, so each copy ends with a NUL. */
static const char *append(char **end, again_bytes text)
{
    char *start = *end;
    *end += text.size + 1;
    return text.size > 0 ? memcpy(start, text.data, text.size) : start;
}

int again_claim_new(again_keys *keys, const again_key *key, again_claim **out)
{
    static const again_key_details none;
    const again_key_details *details = key->details ? key->details : &none;
    const char *problem = key_problem(key, details);
    if (problem)
        return keys_fail(keys, -EINVAL, "%s", problem);

    again_bytes scope = bytes_of(key->scope), name = bytes_of(key->key);
    again_bytes former_scope = bytes_of(keys->has_former_keys ? details->former_scope : NULL);
    again_bytes note = bytes_up_to(details->note, AGAIN_KEY_NOTE_MAX);
    again_claim *claim = calloc(1, sizeof *claim + (scope.size + 1) + (former_scope.size + 1) +
                                       (name.size + 1) + (note.size + 1) + details->hint.size + 1);
    if (claim)
        claim->keys = keys;
    if (!claim || !take_hashes(claim, key, details)) {
        free(claim);
        return keys_fail(keys, -ENOMEM, "out of memory");
    }
    char *end = claim->texts;
    claim->present.scope = append(&end, scope);
    claim->former.scope = append(&end, former_scope);
    claim->key = append(&end, name);
    claim->note = append(&end, note);
    claim->hint = (again_bytes){append(&end, details->hint), details->hint.size};
    claim->token = (int64_t)details->token;
    claim->owner = former_scope.size > 0 ? &claim->former : &claim->present;
    *out = claim;
    return 0;
}

void again_claim_free(again_claim *claim)
{
    if (claim)
        free(claim->result);
    free(claim);
}

bool again_claim_keep(again_claim *claim, int32_t code, const again_bytes *result)
{
    free(claim->result);
    claim->result_size = result ? result->size : 0;
    claim->result = calloc(claim->result_size + 1, 1); /* with a NUL, as results are often text */
    if (claim->result && claim->result_size > 0)
        memcpy(claim->result, result->data, claim->result_size);
    claim->code = code;
    claim->has_code = true;
    claim->has_result = result && claim->result;
    return claim->result != NULL;
}

static bool is_same_request(const again_claim *claim, const void *stored)
{
    return memcmp(stored, claim->fingerprint, FINGERPRINT_SIZE) == 0 ||
           (claim->other_fingerprint[0] &&
            memcmp(stored, claim->other_fingerprint, FINGERPRINT_SIZE) == 0);
}

static bool is_hash(const optional_hash *own, again_bytes stored)
{
    return stored.size == own->size &&
           (stored.size == 0 || CRYPTO_memcmp(stored.data, own->bytes, stored.size) == 0);
}

static bool is_own_row(const again_claim *claim, const again_row *row)
{
    return is_hash(&claim->owner->caller, row->blobs[FETCHED_CALLER]);
}

static bool may_see_result(const again_claim *claim, again_bytes stored)
{
    return stored.size == 0 || is_hash(&claim->owner->credentials, stored);
}

/* What a key that has not expired means for this claimant. Another caller's row is fetched only if
 * it has the same request. */
static int state_for_claimant(const again_claim *claim, const again_row *row, int state)
{
    if (!is_own_row(claim, row))
        return AGAIN_KEY_USED;
    if (!is_same_request(claim, row->blobs[FETCHED_FINGERPRINT].data))
        return AGAIN_KEY_MISMATCH;
    if (state == AGAIN_KEY_REPLAY)
        return may_see_result(claim, row->blobs[FETCHED_CREDENTIALS]) ? state : AGAIN_KEY_WITHHELD;
    return claim->token && row->numbers[ROW_TOKEN] == claim->token ? AGAIN_KEY_ACQUIRED : state;
}

int again_claim_rank_row(const again_claim *claim, const again_row *row)
{
    enum { EXPIRED = 1, OTHER_CALLERS, OWN };
    if (state_of_row(row) == KEY_EXPIRED)
        return EXPIRED;
    return is_own_row(claim, row) ? OWN : OTHER_CALLERS;
}

/* False when out of memory. */
static bool keep_what_is_due(again_claim *claim, const again_row *row, int state)
{
    bool is_kept = true;
    if (state == AGAIN_KEY_REPLAY)
        return again_claim_keep(claim, (int32_t)row->numbers[ROW_CODE],
                                row_has_result(row) ? &row->blobs[FETCHED_RESULT] : NULL);
    if (state == AGAIN_KEY_USED)
        is_kept = again_claim_keep(claim, 0, &row->blobs[FETCHED_HINT]);
    claim->has_code = claim->has_result = false;
    return is_kept;
}

int again_claim_read_row(again_claim *claim, const again_row *row, bool any_request)
{
    int state = state_of_row(row);
    if (state == KEY_DAMAGED || row->blobs[FETCHED_FINGERPRINT].size != FINGERPRINT_SIZE ||
        !copy_variant(&claim->variant, row->blobs[FETCHED_VARIANT]))
        return KEY_DAMAGED;
    claim->fence = row->numbers[ROW_FENCE];
    claim->claimed = row->numbers[ROW_CLAIMED];
    claim->stored_state = row->numbers[ROW_STATE];
    if (state != KEY_EXPIRED && !any_request)
        state = state_for_claimant(claim, row, state);
    if (!keep_what_is_due(claim, row, state))
        return keys_fail(claim->keys, -ENOMEM, "out of memory");
    return claim->state = state;
}

again_bytes again_claim_hint(const again_claim *claim)
{
    bool has_hint = claim && claim->state == AGAIN_KEY_USED;
    return has_hint ? (again_bytes){claim->result, claim->result_size} : (again_bytes){"", 0};
}

uint64_t again_claim_fence(const again_claim *claim)
{
    return (uint64_t)claim->fence;
}

int again_claim_result(const again_claim *claim, int32_t *code, again_bytes *result)
{
    if (!claim || !claim->has_code)
        return -EINVAL;
    if (code)
        *code = claim->code;
    if (!claim->has_result)
        return -AGAIN_ENODATA;
    if (result)
        *result = (again_bytes){claim->result, claim->result_size};
    return 0;
}
