/* --concurrency: libagain's concurrency guard, shared by all workers.
 *
 * A request needs a permit for each attempt. While the service is well it gets one at once. In an
 * outage, under overload or at a fixed limit, it may have to queue for it. */
#ifndef PROXY_ADMISSION_H
#define PROXY_ADMISSION_H

#include "net/loop.h"
#include "observe/metrics.h"

#include <again/guards.h>

typedef struct admission admission;

/* NULL if memory runs out. The route's name is for messages. */
admission *admission_new(const char *route_name);
/* Before its first use, and at each reload. Requests that have a permit or wait for one count
 * against the new limit. The queue's timeout is ignored, since each permit has its own. */
void admission_configure(admission *self, const again_concurrency_settings *chosen);
void admission_free(admission *self);
again_concurrency_status admission_read(admission *self);
/* Whether a request would get a permit at once, however many came. It takes no lock, so it may be
 * a moment out of date. NULL is always open. */
bool admission_is_open(const admission *self);
/* Whether a limit applies now, fixed or automatic. It is as cheap, and takes NULL too. */
bool admission_is_limiting(const admission *self);

typedef enum permit_decision {
    PERMIT_UNDECIDED, /* if it still waits, call permit_check */
    PERMIT_GRANTED,
    /* It can wait no longer, or the guard took its permit back after permit_give_up. */
    PERMIT_REFUSED
} permit_decision;

/* One request's permit, or its position in the queue. Embed it zeroed, and fill in the first group
 * of fields. If `admission` is NULL, a permit is always granted. Call the functions below on the
 * thread of `loop`, where `on_decision` runs too. */
typedef struct permit {
    admission *admission;
    loop *loop;
    void (*on_decision)(struct permit *self, permit_decision decision);
    again_work work;
    again_ns longest_wait; /* each time that it queues */

    /* The owner may read these. */
    bool is_held;
    wait_cause cause; /* of its latest wait or refusal */
    again_ns waited;  /* in all */

    bool has_entered;    /* the guard may know its ticket */
    bool awaits_message; /* it had left with one on its way */
    again_ns queued_at;  /* 0 unless it waits */

    /* Any worker may make the decision, so these fields are under the admission's lock. */
    again_ticket ticket;
    task message;
    permit_decision decision;
    bool is_posted, is_queued;
    wait_cause latest_cause;
    LIST_ENTRY(permit) link;
} permit;

/* True if the permit is held. If not, `on_decision` runs later, and until then the owner should
 * call permit_check at *check_at. */
bool permit_request(permit *self, again_ns now, again_ns *check_at);
/* The same, but it never queues, takes no permit that someone waits for, and fails in an outage. */
bool permit_take_if_free(permit *self, again_ns now);
/* Lets the queue move, and returns when to do so again. */
again_ns permit_check(permit *self, again_ns now);
/* Tells the guard that the client has hung up, or that the attempt has timed out. */
void permit_give_up(permit *self);
/* Gives the permit back, and tells the guard how the attempt went. */
void permit_report(permit *self, again_outcome outcome, again_ns now);
/* Gives back a permit that has shown nothing about the service, or leaves the queue. */
void permit_leave(permit *self);
/* After it has left: whether a decision is still on its way. If so, the permit must not be freed
 * until `on_decision` has run. */
bool permit_has_pending_decision(const permit *self);

#endif
