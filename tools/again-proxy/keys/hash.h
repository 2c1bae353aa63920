/* SHA-256 and its HMAC. Both remember a failure, so that their user checks only once, at the end.
 */
#ifndef PROXY_HASH_H
#define PROXY_HASH_H

#include "net/buffer.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

/* Zeroed, it can be begun. */
typedef struct hash {
    EVP_MD_CTX *context;
    bool has_failed;
} hash;

typedef struct digest {
    unsigned char bytes[SHA256_DIGEST_LENGTH];
} digest;

/* Drops whatever was added before. */
void hash_begin(hash *self);
void hash_add(hash *self, span data);
/* With its NUL, which keeps it apart from what follows. */
void hash_add_text(hash *self, const char *text);
digest hash_end(hash *self);
void hash_clear(hash *self);

/* An HMAC with its key, from which any thread may make a `hmac`. */
typedef EVP_MAC_CTX hash_secret;

/* NULL if memory runs out. */
hash_secret *hash_secret_new(span key);
void hash_secret_free(hash_secret *self);

typedef struct hmac {
    EVP_MAC_CTX *context;
    bool has_failed;
} hmac;

hmac hmac_new(const hash_secret *secret);
/* The label keeps hashes for different purposes apart. */
digest hmac_of(hmac *self, const char *label, span data);
void hmac_clear(hmac *self);

static inline span digest_span(const digest *self)
{
    return (span){(const char *)self->bytes, sizeof self->bytes};
}

#endif
