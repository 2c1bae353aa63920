/* What identifies a keyed request to the store: its key, its scope (caller.h), its credentials
 * (credentials.h) and its fingerprint (fingerprint.h). All are part of the stored format. */
#ifndef PROXY_IDENTITY_H
#define PROXY_IDENTITY_H

#include "config/settings.h"
#include "http/message.h"
#include "http/problem.h"
#include "keys/caller.h"
#include "keys/fingerprint.h"
#include "net/affinity.h"

typedef struct identity {
    const route *rules;
    char key[AGAIN_KEY_MAX + 1];
    scope_sources sources;
    buffer note;
    fingerprint fingerprint;
    hash hashing; /* for the scope, and then for the cookie key */
    const request *asked;
    bool host_is_own_address;
    uint64_t login[2]; /* of its connection, or 0 */
    bool has_failed;

    /* identity_finish sets the rest. */
    again_key for_store; /* it points to the fields around it */
    again_key_details details;
    scope_text scope;
    digest credentials, jwt;
    buffer hint;
    digest cookie_key; /* only the same credentials can make it, and it is never stored */

    buffer differing_headers; /* see identity_compare */
} identity;

/* Give it the head as the client sent it. *out stays NULL unless the request has a key that the
 * store will hold. */
problem identity_begin(const request *asked, const route *rules, bool has_store, identity **out);
void identity_add_body(identity *self, span data);
/* After the body. The request has only its end-to-end fields by now, and must last until
 * identity_finish. `logged_in` is NULL unless the client has logged its connection in. */
void identity_end(identity *self, const request *asked, bool host_is_own_address,
                  affinity *logged_in);
/* Once, when the store's secret is known. False if memory runs out. */
bool identity_finish(identity *self, const hash_secret *secret);
/* Given another caller's hint, it names the headers that differ, each with a NUL. */
void identity_compare(identity *self, span other_hint);
/* Tells the operator, at a bounded rate, that this key is now in doubt. */
void identity_announce_doubt(const identity *self, const char *cause);
/* Takes NULL too. */
void identity_free(identity *self);

/* Copies an identity's key, so that it can be looked up after its request has been freed. The copy
 * is one block, for `free`. It has the given token, and no note or hint. NULL if memory runs out.
 */
again_key *identity_copy_key(const again_key *key, uint64_t token);

#endif
