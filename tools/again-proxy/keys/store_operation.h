/* What a worker asks of the store thread, and how it gets back to that worker. */
#ifndef PROXY_STORE_OPERATION_H
#define PROXY_STORE_OPERATION_H

#include "http/reply.h"
#include "keys/hash.h"
#include "net/loop.h"

#include <again/keys.h>

/* It must not be touched from when it is sent until `on_done`, which runs on the loop `sender`. */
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
    struct watch *watch; /* in which it waits, or NULL */
    TAILQ_ENTRY(store_operation) link;
    task message;
} store_operation;

typedef TAILQ_HEAD(operation_queue, store_operation) operation_queue;

/* Empties the queue, with one message for each loop. */
void store_operations_send_back(operation_queue *done);
/* For one that is in no queue. */
void store_operation_send_back(store_operation *self, int outcome);

/* Whether the item names a key and may find its result, as opposed to acting on a claim. */
static inline bool item_looks_up(const again_keys_item *item)
{
    return item->action == AGAIN_KEYS_CLAIM || item->action == AGAIN_KEYS_PEEK;
}

#endif
