/* SipHash-1-3 with a key of zero. It has to notice a change and keep up with a fast link. It need
 * not withstand the server, which can send whatever bytes it likes anyway. */
#include "digest.h"

#include <string.h>

static uint64_t rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void mix(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    mix(v);
    v[0] ^= word;
}

/* A copy, which the compiler can keep in registers. */
static again_digest working_copy(const again_digest *digest)
{
    static const again_digest start = {
        .state = {0x736f6d6570736575, 0x646f72616e646f6d, 0x6c7967656e657261, 0x7465646279746573}};
    return digest->size ? *digest : start;
}

/* Compilers make one load of this. */
static uint64_t little_endian_word(const unsigned char *b)
{
    return (uint64_t)b[0] | (uint64_t)b[1] << 8 | (uint64_t)b[2] << 16 | (uint64_t)b[3] << 24 |
           (uint64_t)b[4] << 32 | (uint64_t)b[5] << 40 | (uint64_t)b[6] << 48 |
           (uint64_t)b[7] << 56;
}

void again_digest_add(again_digest *digest, const void *data, size_t size)
{
    again_digest own = working_copy(digest);
    const unsigned char *bytes = data;
    for (size_t at = 0; at < size;) {
        if (own.size % 8 == 0 && size - at >= 8) {
            absorb(own.state, little_endian_word(bytes + at));
            at += 8;
            own.size += 8;
            continue;
        }
        own.tail |= (uint64_t)bytes[at++] << own.size % 8 * 8;
        if (++own.size % 8 == 0) {
            absorb(own.state, own.tail);
            own.tail = 0;
        }
    }
    *digest = own;
}

uint64_t again_digest_value(const again_digest *digest)
{
    again_digest own = working_copy(digest);
    absorb(own.state, own.tail | own.size << 56);
    own.state[2] ^= 0xff;
    for (int round = 0; round < 3; round++)
        mix(own.state);
    return own.state[0] ^ own.state[1] ^ own.state[2] ^ own.state[3];
}

uint64_t again_digest_of(const char *text)
{
    if (!text)
        return 0;
    again_digest digest = {0};
    again_digest_add(&digest, text, strlen(text));
    return again_digest_value(&digest);
}
