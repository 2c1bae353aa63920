/* What the guards should know about a request: who is calling, what kind of request it is, and how
 * urgent. Every request needs this, so it takes one pass over the head and no cryptography. */
#ifndef PROXY_WORK_H
#define PROXY_WORK_H

#include "config/settings.h"
#include "http/message.h"

#include <again/guards.h>

/* The usual headers with a caller's token or API key, in lower case. */
enum { CREDENTIAL_HEADERS = 7 };
extern const char *const credential_headers[CREDENTIAL_HEADERS];

/* Where a request came from, besides what its headers say. */
typedef struct work_source {
    const char *address; /* the client's, without its port */
    span claimed_scope;  /* a hash of its scope, if that was read from a JWT for its key */
} work_source;

/* All but the deadline. The hashes must not be logged, since a short credential could be found
 * from one. */
again_work work_describe(const request *asked, const route *rules, work_source from);

#endif
