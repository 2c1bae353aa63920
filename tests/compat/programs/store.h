/* What the programs that use a key store share. */
#ifndef STORE_H
#define STORE_H

#include "check.h"

#include <again/keys.h>
#include <errno.h>

#define BYTES(literal) ((again_bytes){literal, sizeof(literal) - 1})
#define KEY(name) (&(again_key){.scope = "shop", .key = (name), .request = BYTES("amount=10")})

static inline bool is_postgres(const char *place)
{
    return strstr(place, "postgresql://") == place;
}

static inline again_keys *open_store(const char *place, again_keys_settings settings)
{
    again_keys *keys = NULL;
    int error = is_postgres(place) ? again_keys_open_postgres(place, &settings, &keys)
                                   : again_keys_open_sqlite(place, &settings, &keys);
    if (error)
        fprintf(stderr, "%s\n", again_keys_error(NULL));
    CHECK(error == 0);
    return keys;
}

static inline again_claim *claim_as(int state, again_keys *keys, const again_key *key)
{
    again_claim *claim = NULL;
    int found = again_keys_claim(keys, key, &claim);
    if (found != state)
        fprintf(stderr, "the key %s is %d, not %d\n", key->key, found, state);
    CHECK(found == state);
    return claim;
}

static inline void check_state(int state, again_keys *keys, const again_key *key)
{
    again_claim_free(claim_as(state, keys, key));
}

static inline void complete(again_keys *keys, const again_key *key, int32_t code,
                            again_bytes result)
{
    again_claim *claim = claim_as(AGAIN_KEY_ACQUIRED, keys, key);
    CHECK(again_claim_complete(claim, code, result) == 0);
    again_claim_free(claim);
}

static inline void check_replay(again_keys *keys, const again_key *key, int32_t code,
                                again_bytes result)
{
    int32_t found_code = 0;
    again_bytes found = {0};
    again_claim *claim = claim_as(AGAIN_KEY_REPLAY, keys, key);
    CHECK(again_claim_result(claim, &found_code, &found) == 0 && found_code == code);
    CHECK(found.size == result.size);
    CHECK(result.size == 0 || memcmp(found.data, result.data, result.size) == 0);
    again_claim_free(claim);
}

static inline void check_dropped(again_keys *keys, const again_key *key, int32_t code)
{
    int32_t found_code = 0;
    again_bytes found;
    again_claim *claim = claim_as(AGAIN_KEY_REPLAY, keys, key);
    CHECK(again_claim_result(claim, &found_code, &found) == -ENODATA && found_code == code);
    again_claim_free(claim);
}

#endif
