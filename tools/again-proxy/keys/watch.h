/* Duplicates that wait for a busy key. Those with the same key, request and credentials share one
 * watch, which polls the store for all of them. */
#ifndef PROXY_WATCH_H
#define PROXY_WATCH_H

#include "keys/store_link.h"

#include <sys/queue.h>

/* Embed it, and fill in the first two. */
typedef struct waiter {
    const again_key *key;
    const digest *cookie_key;
    struct watch *watch; /* in which it waits, or NULL */
    TAILQ_ENTRY(waiter) link;
} waiter;
typedef TAILQ_HEAD(waiter_queue, waiter) waiter_queue;

typedef struct watches watches;
/* These have stopped waiting, because of what `peek` found. The callee takes over its claim. */
typedef void waiters_woken(void *owner, waiter_queue *woken, const again_keys_item *peek);

/* Dies on failure, as it is for start-up. */
watches *watches_new(store_link *link, waiters_woken *on_woken, void *owner);
/* Once nobody waits. */
void watches_free(watches *self);

/* These three are for any thread. Joining returns 1 if the next poll is now due sooner, or else 0
 * or -ENOMEM. Leaving returns false if the waiter was woken already. */
int watches_join(watches *self, waiter *one);
bool watches_leave(watches *self, waiter *one);
again_ns watches_due(const watches *self);

/* For the store's thread. Polls up to `most` keys. */
void watches_poll(watches *self, size_t most);

#endif
