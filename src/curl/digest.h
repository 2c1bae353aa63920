/* A running hash, which tells whether two streams had the same bytes. */
#ifndef AGAIN_CURL_DIGEST_H
#define AGAIN_CURL_DIGEST_H

#include <stddef.h>
#include <stdint.h>

/* Zeroed, it has seen nothing. */
typedef struct again_digest {
    uint64_t size;
    uint64_t state[4];
    uint64_t tail; /* the bytes after the last whole word */
} again_digest;

void again_digest_add(again_digest *digest, const void *data, size_t size);
/* It does not depend on how the stream was cut into pieces. */
uint64_t again_digest_value(const again_digest *digest);
/* The value for one text, or 0 for NULL. */
uint64_t again_digest_of(const char *text);

#endif
