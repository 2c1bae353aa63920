/* Who is calling, as the scope of its keys. credentials.h decides who may read a reply.
 *
 * A scope separates callers for good, so that each may choose any key. It never holds anything that
 * may change between two tries. Scopes end up in the store, so how they are made is part of the
 * stored format. */
#ifndef PROXY_CALLER_H
#define PROXY_CALLER_H

#include "config/settings.h"
#include "http/fields.h"
#include "keys/hash.h"

#define CLAIM_SCOPE_PREFIX "jwt-"
enum { SCOPE_DIGITS = 32 };

typedef struct scope_text {
    char text[LONGEST_SERVICE_NAME + sizeof ":" CLAIM_SCOPE_PREFIX + SCOPE_DIGITS];
} scope_text;

/* What a request's headers say about its scope. */
typedef struct scope_sources {
    bool has_any;            /* if not, it has the scope that everyone shares */
    bool has_jwt;            /* a claim of its bearer token is among them */
    bool is_vouched_for;     /* by the operator, so the whole scope may read a reply */
    bool lacks_named_source; /* a header, cookie or claim that the route names */
    digest values;           /* not under the secret, so it must be neither stored nor logged */
    buffer readable_name;    /* from those sources that are sure to be no credentials */

    /* The same request in format 1 of the store. */
    scope_text former;
    bool has_former_credentials;
    digest former_credentials;
} scope_sources;

/* It uses `work` for its hashing, and a failure shows there. Clear the name afterwards. */
scope_sources scope_find_sources(const fields *all, const route *rules, hash *work);
/* The scope is made from the first half of *whole. The second half stays a secret. */
scope_text scope_derive(const scope_sources *sources, hmac *work, digest *whole);
/* Makes it KEY_SPACE:SCOPE, which no scope without a key space can be. */
void scope_move_into(scope_text *self, const char *key_space);

enum { LARGEST_JWT = 16 << 10 };

/* Reads a claim of a bearer JWT (RFC 7519). Nothing is verified, so anyone can forge the result.
 *
 * Adds the token's issuer, which may be empty, and the claim's value to *out, each with a NUL. An
 * integer is added in decimal. False unless the value of the Authorization header is such a token
 * and the claim is an integer or a string that is not empty. If memory runs out, *out says so. */
bool jwt_read_claim(const char *authorization, const char *name, buffer *out);

#endif
