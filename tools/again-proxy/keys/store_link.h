/* The connection to the store. It knows whether the store is up, and has chores of its own: it
 * checks the store, purges it, counts the keys in doubt, and undoes claims whose answer was lost.
 * Only the store's thread uses it, but for the functions that take it as const. */
#ifndef PROXY_STORE_LINK_H
#define PROXY_STORE_LINK_H

#include "keys/hash.h"

#include <again/keys.h>

enum { LARGEST_BATCH = 256 };

typedef struct store_link store_link;

/* Dies if the store could never work, but not if it is merely down. */
store_link *store_link_open(const char *location, const again_keys_settings *chosen);
/* Makes a last try to undo lost claims, with up to `most` in a call. */
void store_link_close(store_link *self, size_t most);

/* Runs the items of requests, and sets every outcome. */
void store_link_commit(store_link *self, again_keys_item *items, size_t count);
/* The same for items that no request has sent. False if the store failed any of them. */
bool store_link_run(store_link *self, again_keys_item *items, size_t count);
/* Whether a lost claim may be what holds this key. If so, undoing it is the next chore. */
bool store_link_may_free(store_link *self, const again_key *key);

again_ns store_link_chore_due(store_link *self);
/* Does the chore that is due first, with up to `most` peeks in a call. */
void store_link_do_chore(store_link *self, size_t most);
/* Whether the last call was slow and then failed, in which case the next is likely to as well. */
bool store_link_is_unresponsive(store_link *self);

/* Whether the store is down and the call that is under way hangs. */
bool store_link_is_stuck(const store_link *self, again_ns now);
/* key_store.h explains these four. */
const hash_secret *store_link_secret(const store_link *self);
bool store_link_is_up(const store_link *self);
bool store_link_was_down_recently(const store_link *self, again_ns now);
int64_t store_link_keys_in_doubt(const store_link *self);

#endif
