/* What an again_ticket holds, and lists of tickets. */
#ifndef AGAIN_TICKET_H
#define AGAIN_TICKET_H

#include <again/guards.h>

typedef enum ticket_phase {
    TICKET_FREE,
    TICKET_QUEUED,
    TICKET_REFUSED, /* again_concurrency_next has yet to hand it back */
    TICKET_AT_WORK,
    TICKET_GIVEN_UP
} ticket_phase;

/* A ticket can be in two lists at once, and has a pair of links for each. */
typedef enum ticket_links { MAIN_LINKS, SECOND_LINKS } ticket_links;

typedef struct __attribute__((may_alias)) ticket_state {
    struct {
        struct ticket_state *previous, *next;
    } links[2];
    again_work work; /* with its defaults filled in */
    uint64_t owner;  /* whose share of the service it takes: usually its caller */
    again_ns arrived, began, given_up;
    struct again_flow *flow; /* NULL if it began without a limit */
    uint64_t number;         /* tickets are numbered as they begin */
    uint32_t round;          /* of the automatic limit, if that measures this ticket; or 0 */
    uint8_t phase;
    uint8_t probe;   /* its kind of probe, if it is one; or 0 */
    bool is_counted; /* against the automatic limit */
} ticket_state;

_Static_assert(sizeof(ticket_state) <= sizeof(again_ticket), "again_ticket is too small");

typedef struct ticket_list {
    ticket_state *first, *last;
    int64_t count;
} ticket_list;

static inline void tickets_append(ticket_list *list, ticket_links by, ticket_state *ticket)
{
    ticket->links[by].previous = list->last;
    ticket->links[by].next = NULL;
    *(list->last ? &list->last->links[by].next : &list->first) = ticket;
    list->last = ticket;
    list->count++;
}

static inline void tickets_remove(ticket_list *list, ticket_links by, ticket_state *ticket)
{
    ticket_state *previous = ticket->links[by].previous, *next = ticket->links[by].next;
    *(previous ? &previous->links[by].next : &list->first) = next;
    *(next ? &next->links[by].previous : &list->last) = previous;
    list->count--;
}

/* One of 2^bits places for a caller or a kind. These may be small numbers as well as hashes. */
static inline size_t place_of(uint64_t name, int bits)
{
    return (size_t)((name * UINT64_C(0x9E3779B97F4A7C15)) >> (64 - bits));
}

#endif
