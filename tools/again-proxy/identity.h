/* Whose key it is, and which request it was used for. Both hashes end up in the store, so how they
 * are made is part of the stored format. */
#ifndef PROXY_IDENTITY_H
#define PROXY_IDENTITY_H

#include "problem.h"

#include <again/keys.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

typedef struct identity {
    char key[AGAIN_KEY_MAX + 1]; /* empty unless the request is to run once */
    char scope[33];
    EVP_MD_CTX *hashing;
    unsigned char digest[SHA256_DIGEST_LENGTH];
} identity;

/* Takes a zeroed identity. */
problem identity_begin(identity *who, const char *method, const char *target, const buffer *fields);
void identity_add_body(identity *who, const char *data, size_t size);
/* After the body. The result points into *who. */
again_key identity_finish(identity *who);
void identity_clear(identity *who);

#endif
