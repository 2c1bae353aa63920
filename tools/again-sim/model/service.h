/* A service whose requests take time and wait for workers, behind the real concurrency guard. */
#ifndef SIM_SERVICE_H
#define SIM_SERVICE_H

#include "event_heap.h"
#include "random.h"
#include "tally.h"

#include <again/guards.h>

/* Describes an attempt. The service hands it back with the reply. */
typedef struct sender {
    void *caller;
    int64_t call, attempt;
    again_work work;
    bool meets_errors;
} sender;

typedef struct reply {
    sender to;
    again_outcome outcome;
} reply;

typedef struct service {
    const scenario *scene;
    random_source random;
    bool has_guard;
    tally *load; /* counts the requests that pass the guard; may be NULL */

    /* Set up the guard with again_concurrency_init, and leave the rest zero. */
    again_concurrency guard;
    again_ns now;
    again_ns guard_due;  /* when the guard wants to be asked again */
    again_ns progress;   /* the work that a request would have done, had it run from the start */
    event_heap running;  /* by the progress at which each is done */
    event_heap backlog;  /* waiting for a worker, by order of arrival */
    event_heap hang_ups; /* by the time at which each caller hangs up */
    event_heap lost;     /* requests that get no answer, by the time at which they are dropped */
    event_heap replies;  /* not yet taken, in the order that they were made */
    int64_t arrivals, replies_made;
    int64_t fault_answers; /* requests that were finished during the fault, in time or not */
    double fault_work;     /* the seconds of a worker that those took */
    int64_t requests;      /* how many are allocated */
} service;

/* The attempt gets exactly one reply, by `hangs_up_at` at the latest. */
void service_send(service *self, sender from, again_ns hangs_up_at, again_ns now);
/* False if there is none. Take them all before the time moves on. */
bool service_take_reply(service *self, reply *out);
/* Whether the guard is making any request wait. */
bool service_has_queue(const service *self);
/* When there is a reply to take or work for service_advance, or AGAIN_UNLIMITED. */
again_ns service_due(const service *self);
void service_advance(service *self);
/* How many requests the workers could have answered during the fault. */
double service_possible_answers(const service *self);
/* Frees its memory. Call it only when nothing more is due. */
void service_close(service *self);

#endif
