/* The requests that wait, and whose turn is next. Zeroed, it is empty. */
#ifndef AGAIN_FAIR_QUEUE_H
#define AGAIN_FAIR_QUEUE_H

#include "ticket.h"

enum { FLOW_BITS = 8, OWN_FLOWS = 1 << FLOW_BITS, PRIORITIES = AGAIN_LEAST_URGENT + 1 };

/* One caller's requests of one priority. */
typedef struct again_flow {
    uint64_t owner;
    ticket_list waiting;
    again_ns impatient_until;
    uint64_t last_served; /* a ticket's number, or 0 */
    int32_t at_work;
    uint16_t position; /* in `busy`, while any request waits */
    uint8_t priority;
} again_flow;

typedef struct again_fair_queue {
    ticket_list all;          /* in order of arrival, by MAIN_LINKS */
    again_ns patience;        /* near the median time after which callers hang up, or 0 */
    again_ns impatient_until; /* any caller's */
    size_t busy_count;
    uint16_t busy[OWN_FLOWS + PRIORITIES];    /* the flows in which a request waits */
    again_flow flows[OWN_FLOWS + PRIORITIES]; /* the last ones are shared */
} again_fair_queue;

void again_queue_add(again_fair_queue *self, ticket_state *ticket);
void again_queue_remove(again_fair_queue *self, ticket_state *ticket);
/* These two need a queue that is not empty, and leave the ticket in it. */
ticket_state *again_queue_next(const again_fair_queue *self, again_ns now);
ticket_state *again_queue_least_deserving(const again_fair_queue *self, again_ns now);

/* Count a ticket as at work for its caller. The second does nothing without the first. */
void again_queue_begin_work(again_fair_queue *self, ticket_state *ticket);
void again_queue_end_work(ticket_state *ticket);
void again_queue_note_hang_up(again_fair_queue *self, const ticket_state *ticket, again_ns now);

static inline bool queue_is_impatient(const again_fair_queue *self, again_ns now)
{
    return self->patience > 0 && now < self->impatient_until;
}

#endif
