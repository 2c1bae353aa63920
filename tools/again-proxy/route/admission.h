/* --concurrency: libagain's concurrency guard, shared by all workers.
 *
 * A request needs a permit for each attempt in flight, and may have to queue for it. The limit is
 * the number of permits. */
#ifndef PROXY_ADMISSION_H
#define PROXY_ADMISSION_H

#include "net/loop.h"

#include <again/guards.h>

typedef struct admission admission;

/* NULL if memory runs out. The route's name is for messages. */
admission *admission_new(const char *route_name, const again_concurrency_settings *chosen);
/* For a reload. Requests that have a permit or wait for one count against the new limit. */
void admission_configure(admission *self, const again_concurrency_settings *chosen);
void admission_free(admission *self);
again_concurrency_status admission_read(admission *self);

typedef enum permit_decision {
    PERMIT_UNDECIDED, /* the decision that was sent is out of date */
    PERMIT_GRANTED,
    /* It has waited too long, or the guard took its permit back after permit_give_up. */
    PERMIT_REFUSED
} permit_decision;

/* One request's permit, or its position in the queue. Embed it, and fill in the first three fields.
 * If `admission` is NULL there is no limit, and a permit is always granted. Call the functions
 * below on the thread of `loop`, where `on_decision` runs too. */
typedef struct permit {
    admission *admission;
    loop *loop;
    void (*on_decision)(struct permit *self, permit_decision decision);

    /* Any worker may make the decision, so these fields are under the admission's lock. */
    again_ticket ticket;
    task message;
    permit_decision decision;
    bool is_posted;
} permit;

/* True if the permit is granted at once. If not, `on_decision` runs later, and the caller should
 * call permit_check at *check_at. */
bool permit_request(permit *self, again_ns *check_at);
/* The same, but it never queues, and takes no permit that someone waits for. */
bool permit_take_if_free(permit *self);
/* Lets the queue move, and returns when to do so again. */
again_ns permit_check(permit *self);
/* Tells the guard that the client has hung up, or that the attempt has timed out. */
void permit_give_up(permit *self);
/* Gives the permit back, or leaves the queue. */
void permit_leave(permit *self, bool was_answered);
/* After permit_leave: whether a decision is still on its way. If so, the permit must not be freed
 * until `on_decision` has run. */
bool permit_has_pending_decision(permit *self);

#endif
