/* --concurrency: libagain's concurrency guard, shared by all workers.
 *
 * A place is a permit to have one attempt in flight, and the limit is the number of places. A
 * request needs a place for each attempt, and may have to queue for it. */
#ifndef PROXY_ADMISSION_H
#define PROXY_ADMISSION_H

#include "net/loop.h"

#include <again/guards.h>

typedef struct admission admission;

/* NULL if memory runs out. The route's name is for messages. */
admission *admission_new(const char *route_name, const again_concurrency_settings *chosen);
/* For a reload. Requests that have a place or wait for one count against the new limit. */
void admission_configure(admission *self, const again_concurrency_settings *chosen);
void admission_free(void *self);
again_concurrency_status admission_read(admission *self);

typedef enum place_decision {
    PLACE_UNDECIDED, /* the decision that was sent is out of date */
    PLACE_GRANTED,
    /* It has waited too long, or the guard took its place back after place_give_up. */
    PLACE_REFUSED
} place_decision;

/* One request's place, or its position in the queue. Embed it, and fill in the first three fields.
 * If `admission` is NULL there is no limit, and a place is always granted. Call the functions below
 * on the thread of `loop`, where `on_decision` runs too. */
typedef struct place {
    admission *admission;
    loop *loop;
    void (*on_decision)(struct place *self, place_decision decision);

    /* Any worker may make the decision, so these fields are under the admission's lock. */
    again_ticket ticket;
    task message;
    place_decision decision;
    bool is_posted;
} place;

/* True if the place is granted at once. If not, `on_decision` runs later, and the caller should
 * call place_check at *check_at. */
bool place_request(place *self, again_ns *check_at);
/* The same, but it never queues, and takes no place that someone waits for. */
bool place_take_if_free(place *self);
/* Lets the queue move, and returns when to do so again. */
again_ns place_check(place *self);
/* Tells the guard that the client has hung up, or that the attempt has timed out. */
void place_give_up(place *self);
/* Leaves the place or the queue, if it has either. */
void place_leave(place *self, bool was_answered);
/* After place_leave: whether a decision is still on its way. If so, the place must not be freed
 * until `on_decision` has run. */
bool place_has_pending_decision(place *self);

#endif
