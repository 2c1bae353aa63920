/* What identifies a keyed request: its key, its scope (scope.h), its credentials (credentials.h)
 * and its fingerprint, which is a hash of its method, target and body. All end up in the store, so
 * how they are made is part of the stored format. */
#ifndef PROXY_IDENTITY_H
#define PROXY_IDENTITY_H

#include "config/settings.h"
#include "http/problem.h"
#include "http/request.h"
#include "keys/multipart.h"
#include "keys/scope.h"
#include "net/affinity.h"

typedef struct identity {
    const route *rules;
    char key[AGAIN_KEY_MAX + 1];
    scope_sources sources;
    buffer note;
    hash hashing; /* of the method, the target and the body as it came */
    bool is_multipart;
    multipart parts; /* the same without the boundary */
    const fields *end_to_end;
    bool host_is_own_address;
    uint64_t login[2]; /* of its connection, or 0 */
    bool has_failed;

    /* identity_finish sets the rest. */
    again_key for_store; /* it points to the fields around it */
    again_key_details details;
    scope_text scope;
    digest raw_fingerprint, parts_fingerprint, credentials, jwt;
    buffer hint;
    digest cookie_key; /* only the same credentials can make it, and it is never stored */

    buffer differing_headers; /* see identity_compare */
} identity;

/* Give it the head as the client sent it. *out stays NULL unless the request has a key that the
 * store will hold. */
problem identity_begin(const request *asked, const route *rules, bool has_store, identity **out);
void identity_add_body(identity *self, span data);
/* After the body. `all` are the request's end-to-end fields, and must last until identity_finish.
 * `logged_in` is NULL unless the client has logged its connection in. */
void identity_end(identity *self, const fields *all, bool host_is_own_address, affinity *logged_in);
/* Once, when the store's secret is known. False if memory runs out. */
bool identity_finish(identity *self, const hash_secret *secret);
/* Given another caller's hint, it names the headers that differ, each with a NUL. */
void identity_compare(identity *self, span other_hint);
/* Tells the operator, at a bounded rate, that this key is now in doubt. */
void identity_announce_doubt(const identity *self, const char *cause);
/* Takes NULL too. */
void identity_free(identity *self);

#endif
