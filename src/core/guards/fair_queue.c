/* Each caller has a list of its own for each priority, called a flow. The next request comes from
 * the most urgent flow, and among those from the one with the fewest requests at work. Equals
 * take turns.
 *
 * The oldest request normally goes first. But where callers hang up, the oldest is about to be
 * abandoned, and work on it would be wasted. So the newest goes first for a while after a hang-up.
 *
 * The flows are a small hash table, so time and memory do not depend on the number of callers. A
 * place is free as soon as its caller has nothing waiting or at work. Callers that find no place
 * share one flow for each priority. */
#include "fair_queue.h"

#include "../arithmetic.h"

enum { PLACES_TRIED = 8, IMPATIENCE_IN_PATIENCES = 4, FRESH_PART = 8 };

static bool is_shared(const again_fair_queue *self, const again_flow *flow)
{
    return flow >= &self->flows[OWN_FLOWS];
}

static again_flow *flow_for(again_fair_queue *self, const ticket_state *ticket)
{
    uint8_t priority = (uint8_t)ticket->work.priority;
    size_t first = place_of(ticket->owner + priority, FLOW_BITS);
    again_flow *spare = NULL;
    for (size_t i = 0; i < PLACES_TRIED; i++) {
        again_flow *flow = &self->flows[(first + i) % OWN_FLOWS];
        if (flow->owner == ticket->owner && flow->priority == priority)
            return flow;
        if (!spare && flow->waiting.count == 0 && flow->at_work == 0)
            spare = flow;
    }
    if (spare)
        *spare = (again_flow){.owner = ticket->owner, .impatient_until = INT64_MIN};
    else
        spare = &self->flows[OWN_FLOWS + priority];
    spare->priority = priority;
    return spare;
}

void again_queue_add(again_fair_queue *self, ticket_state *ticket)
{
    again_flow *flow = ticket->flow = flow_for(self, ticket);
    if (flow->waiting.count == 0) {
        flow->position = (uint16_t)self->busy_count;
        self->busy[self->busy_count++] = (uint16_t)(flow - self->flows);
    }
    tickets_append(&flow->waiting, SECOND_LINKS, ticket);
    tickets_append(&self->all, MAIN_LINKS, ticket);
}

void again_queue_remove(again_fair_queue *self, ticket_state *ticket)
{
    again_flow *flow = ticket->flow;
    ticket->flow = NULL;
    tickets_remove(&self->all, MAIN_LINKS, ticket);
    tickets_remove(&flow->waiting, SECOND_LINKS, ticket);
    if (flow->waiting.count > 0)
        return;
    uint16_t moved = self->busy[flow->position] = self->busy[--self->busy_count];
    self->flows[moved].position = flow->position;
}

static bool is_impatient(const again_fair_queue *self, const again_flow *flow, again_ns now)
{
    return queue_is_impatient(self, now) && now < flow->impatient_until;
}

static ticket_state *first_of(const again_fair_queue *self, const again_flow *flow, again_ns now)
{
    return is_impatient(self, flow, now) ? flow->waiting.last : flow->waiting.first;
}

/* A shared flow stands for many callers, each with little at work. */
static int32_t load_of(const again_fair_queue *self, const again_flow *flow)
{
    return is_shared(self, flow) ? 0 : flow->at_work;
}

/* Whether even its newest request has used up much of the time that callers lately wait. */
static bool is_stale(const again_fair_queue *self, const again_flow *flow, again_ns now)
{
    return queue_is_impatient(self, now) &&
           time_between(flow->waiting.last->arrived, now) > self->patience / FRESH_PART;
}

static bool goes_before(const again_fair_queue *self, const again_flow *a, const again_flow *b,
                        again_ns now)
{
    if (a->priority != b->priority)
        return a->priority < b->priority;
    if (load_of(self, a) != load_of(self, b))
        return load_of(self, a) < load_of(self, b);
    if (is_stale(self, a, now) || is_stale(self, b, now))
        return a->waiting.last->arrived > b->waiting.last->arrived;
    if (a->last_served != b->last_served)
        return a->last_served < b->last_served;
    return a->waiting.first->arrived < b->waiting.first->arrived;
}

ticket_state *again_queue_next(const again_fair_queue *self, again_ns now)
{
    const again_flow *best = &self->flows[self->busy[0]];
    for (size_t i = 1; i < self->busy_count; i++)
        if (goes_before(self, &self->flows[self->busy[i]], best, now))
            best = &self->flows[self->busy[i]];
    return first_of(self, best, now);
}

/* The caller with the most requests waiting loses the one that would have gone last. */
ticket_state *again_queue_least_deserving(const again_fair_queue *self, again_ns now)
{
    const again_flow *worst = &self->flows[self->busy[0]];
    for (size_t i = 1; i < self->busy_count; i++)
        if (self->flows[self->busy[i]].waiting.count > worst->waiting.count)
            worst = &self->flows[self->busy[i]];
    return is_impatient(self, worst, now) ? worst->waiting.first : worst->waiting.last;
}

void again_queue_begin_work(again_fair_queue *self, ticket_state *ticket)
{
    ticket->flow = flow_for(self, ticket);
    ticket->flow->at_work++;
    ticket->flow->last_served = ticket->number;
}

void again_queue_end_work(ticket_state *ticket)
{
    if (ticket->flow)
        ticket->flow->at_work--;
    ticket->flow = NULL;
}

/* Each hang-up moves the patience by a ninth or so towards its own, which settles at the median. */
void again_queue_note_hang_up(again_fair_queue *self, const ticket_state *ticket, again_ns now)
{
    again_ns waited = max64(time_between(ticket->arrived, now), 1), known = self->patience;
    if (!queue_is_impatient(self, now))
        self->patience = waited;
    else if (waited > known)
        self->patience = min64(waited, saturating_add(known, known / 8 + 1));
    else
        self->patience = max64(waited, known - known / 9);
    self->impatient_until =
        saturating_add(now, saturating_multiply(self->patience, IMPATIENCE_IN_PATIENCES));
    if (ticket->flow)
        ticket->flow->impatient_until = self->impatient_until;
}
