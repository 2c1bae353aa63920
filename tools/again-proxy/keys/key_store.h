/* The key store, as the workers see it. One thread uses it for them all.
 * Whatever arrives during one commit shares the next. */
#ifndef PROXY_KEY_STORE_H
#define PROXY_KEY_STORE_H

#include "http/message.h"
#include "keys/watch.h"
#include "net/loop.h"

/* What a worker asks of the store. It must not be touched from when it is sent until `on_done`,
 * which runs on the loop `sender`. */
typedef struct store_operation {
    loop *sender;
    void (*on_done)(struct store_operation *self);
    again_keys_item item;     /* its `result` is unused; the sender frees its `claim` */
    const body *record;       /* for AGAIN_KEYS_COMPLETE */
    const digest *cookie_key; /* for a replay */
    reply replay;             /* after AGAIN_KEY_REPLAY; a problem if the reply cannot be given */

    /* The store thread's own. */
    again_ns sent;
    bool is_second_try;
    bool is_queued_lookup; /* under the lock */
    waiter waiter;
    TAILQ_ENTRY(store_operation) link;
    task message;
} store_operation;

/* Whether the item names a key and may find its result, as opposed to acting on a claim. */
static inline bool item_looks_up(const again_keys_item *item)
{
    return item->action == AGAIN_KEYS_CLAIM || item->action == AGAIN_KEYS_PEEK;
}

typedef struct key_store key_store;

/* Dies if the store could never work, but not if it is merely down. The lease and the largest
 * result must be set. */
key_store *key_store_start(const char *location, const again_keys_settings *settings,
                           memory_total *memory);
/* Carries out the item's action, and does not repeat it after a failure. Its key must have details
 * with a token. A claim or take-over that gets -ECONNRESET is undone later, so its request must
 * never be sent. */
void key_store_send(key_store *self, store_operation *operation);
/* Makes a claim or a peek come back now with -EAGAIN, unless the store has been given it. */
void key_store_withdraw(key_store *self, store_operation *operation);
/* Peeks at the item's key until it is no longer busy. Of those who wait for a key that has become
 * free, one at a time gets -ENOENT. The item must have no claim. */
void key_store_watch(key_store *self, store_operation *operation);
/* Makes a watch come back now. It does nothing to one that is on its way back. */
void key_store_stop_watching(key_store *self, store_operation *operation);
/* NULL until the store has been opened for the first time. */
const hash_secret *key_store_secret(const key_store *self);
again_ns key_store_lease(const key_store *self);
bool key_store_is_up(const key_store *self);
/* Whether the store is down, or has only just come back. After an outage a live holder may not have
 * renewed its lease yet, so a key in doubt should then be treated as busy. */
bool key_store_was_down_recently(const key_store *self, again_ns now);
/* The store's own count, a few seconds old at most, or -1 if it is unknown. */
int64_t key_store_keys_in_doubt(const key_store *self);
/* After every operation has come back, and before their loops are freed. */
void key_store_stop(key_store *self);

#endif
