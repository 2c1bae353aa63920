/* The credentials of a request decide who may read its stored reply. Any header may be what a
 * service knows its callers by, so all count but those that are known to change between tries.
 * Their hash ends up in the store, so how it is made is part of the stored format. */
#ifndef PROXY_CREDENTIALS_H
#define PROXY_CREDENTIALS_H

#include "config/settings.h"
#include "http/fields.h"
#include "keys/hash.h"

/* What else decides the credentials of one request. */
typedef struct credential_context {
    const route *rules;
    bool has_jwt_scope;       /* Authorization gave the scope, and is compared by itself */
    bool host_is_own_address; /* it names no tenant, and differs between proxies that share a store
                               */
    span login;             /* stands for the user of a connection that is logged in, or is empty */
    const fields *trailers; /* they reach the service too, so they count as headers do */
} credential_context;

/* Hashes the credentials among the end-to-end fields `all`. It also writes a hint, from which
 * credentials_compare can later tell the headers that differ. A failure shows in *hint or *work. */
digest credentials_hash(const fields *all, credential_context context, hmac *work, buffer *hint);
/* Adds to *names the name of each header that differs between two hints, with a NUL. */
void credentials_compare(span one_hint, span other_hint, buffer *names);

#endif
