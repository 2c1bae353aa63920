/* The thread that uses the key store. Whatever arrives during one commit shares the next. */
#ifndef PROXY_STORE_THREAD_H
#define PROXY_STORE_THREAD_H

#include "keys/store_operation.h"

typedef struct store_thread store_thread;

/* Dies if the store could never work, but not if it is merely down. The lease and the largest
 * result must be set. */
store_thread *store_thread_start(const char *location, const again_keys_settings *settings,
                                 memory_total *memory);
/* Carries out the item's action, and does not repeat it after a failure. Its key must have details
 * with a token. A claim or take-over that gets -ECONNRESET is undone later, so its request must
 * never be sent. */
void store_thread_send(store_thread *self, store_operation *operation);
/* Peeks at the item's key until it is no longer busy. Of those who wait for a key that has become
 * free, one at a time gets -ENOENT. The item must have no claim. */
void store_thread_watch(store_thread *self, store_operation *operation);
/* Makes a watch come back now. It does nothing to one that is on its way back. */
void store_thread_stop_watching(store_thread *self, store_operation *operation);
/* NULL until the store has been opened for the first time. */
const hash_secret *store_thread_secret(const store_thread *self);
again_ns store_thread_lease(const store_thread *self);
bool store_thread_is_up(const store_thread *self);
/* Whether the store is down, or has only just come back. After an outage a live holder may not have
 * renewed its lease yet, so a key in doubt should then be treated as busy. */
bool store_thread_was_down_recently(const store_thread *self, again_ns now);
/* The store's own count, a few seconds old at most, or -1 if it is unknown. */
int64_t store_thread_keys_in_doubt(const store_thread *self);
/* After every operation has come back, and before their loops are freed. */
void store_thread_stop(store_thread *self);

#endif
