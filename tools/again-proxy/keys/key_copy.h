/* Copies a key, so that it can be looked up after its request has been freed. */
#ifndef PROXY_KEY_COPY_H
#define PROXY_KEY_COPY_H

#include <again/keys.h>

/* The copy is one block, for `free`. It has the given token, and no note or hint. NULL if memory
 * runs out. The key must be an identity's. */
again_key *key_copy(const again_key *key, uint64_t token);

#endif
