/* What tells one request from another with the same key: a hash of its method, target and body. It
 * ends up in the store, so how it is made is part of the stored format. */
#ifndef PROXY_FINGERPRINT_H
#define PROXY_FINGERPRINT_H

#include "keys/hash.h"

/* The standard allows 70 bytes, but servers take more. */
enum { LONGEST_BOUNDARY = 200 };

typedef struct fingerprint {
    /* The results, after fingerprint_end. */
    digest raw;      /* of the body as it came */
    bool has_parts;  /* the body is multipart (RFC 2046), and a delimiter was found */
    digest of_parts; /* for such a body, and the same whatever its boundary */

    hash raw_hashing, parts_hashing;
    char delimiter[sizeof "\r\n--" + LONGEST_BOUNDARY];
    size_t delimiter_size; /* 0 unless the type is multipart and has a boundary */
    size_t matched; /* the last bytes so far, which may begin a delimiter and are not hashed yet */
} fingerprint;

/* `content_type` may be NULL. */
void fingerprint_begin(fingerprint *self, const char *method, const char *target,
                       const char *content_type);
void fingerprint_add_body(fingerprint *self, span data);
/* False if memory ran out at any step. */
bool fingerprint_end(fingerprint *self);
void fingerprint_clear(fingerprint *self);

#endif
