/* Everything that one keyed request does with the store. It claims the key, renews its lease while
 * the request runs, and settles it, which means that it records how the request ended. */
#ifndef PROXY_KEYED_H
#define PROXY_KEYED_H

#include "http/message.h"
#include "keys/identity.h"
#include "keys/key_store.h"
#include "keys/life_cycle.h"

typedef struct keyed keyed;

/* These come from the loop, in this order. Only the first two may come more than once. */
typedef struct keyed_events {
    /* Another request has the key, so this one needs no permit for now. */
    void (*waits)(void *owner);
    /* The key may be free. Get a permit, and call keyed_admit; or else call keyed_abort. */
    void (*needs_permit)(void *owner);
    /* The key is ours. Run the request, and then call keyed_settle. */
    void (*run)(void *owner);
    /* The client may be answered: with `instead`, which the owner takes over, or if that is NULL
     * with the reply that was settled. */
    void (*answer)(void *owner, reply *instead);
    /* The `keyed` must not be used after this. */
    void (*done)(void *owner, key_state state);
} keyed_events;

/* After identity_end. The pointers must last until `done`. It counts against --max-memory until it
 * runs. Neither a busy key nor a store that hangs holds up the answer past `deadline`, and a
 * duplicate waits only if there is room for it. NULL
 * if memory runs out. */
keyed *keyed_begin(loop *on, key_store *store, identity *who, bool has_permit, again_ns deadline,
                   const keyed_events *events, void *owner);
void keyed_admit(keyed *self);
/* Copies what it needs of `given`, which may be NULL unless there was an answer. `cause` is a
 * word for operators, in case the key is left in doubt.
 *
 * KEY_TIMED_OUT puts the key in doubt and leads to `answer`, as KEY_MAYBE_RUN does. But `done` then
 * waits for a second call with any other result, which may come at any moment, even before
 * `answer`. That call settles the key unless it has changed hands, and leads to no second answer.
 */
void keyed_settle(keyed *self, key_result result, const reply *given, const char *cause);
/* For CLIENT_LEFT, OVERLOADED, UPSTREAM_DOWN or SHUTTING_DOWN: a request that waits for its key
 * stops, and is answered with that problem. After SHUTTING_DOWN a settlement that fails is not
 * tried again. */
void keyed_abort(keyed *self, problem reason);

#endif
