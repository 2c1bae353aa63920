/* The concurrency guard: a queue in front of a limit.
 *
 * A ticket whose caller gave up keeps its place, since the server is still working on it. It loses
 * the place when it is overtaken: a request that began after it was given up has been answered, so
 * it is no longer in the server's queue. patience.c says when callers are giving up, and
 * auto_limit.c then finds the limit. Their patience is the median time after which they do. */
#include "../settings.h"
#include "../text/fields.h"
#include "auto_limit.h"
#include "patience.h"

#include <again/guards.h>
#include <errno.h>
#include <string.h>

#define DEFAULT_QUEUE_TIMEOUT AGAIN_SECONDS(30)
/* With no waiting for this long, the overload is over. */
#define CALM_PERIOD AGAIN_SECONDS(60)

typedef enum ticket_phase {
    TICKET_FREE,
    TICKET_QUEUED,
    TICKET_AT_WORK,
    TICKET_GIVEN_UP
} ticket_phase;

typedef struct __attribute__((may_alias)) ticket_state {
    struct ticket_state *previous, *next;
    ticket_phase phase;
    again_ns arrived, began, given_up;
} ticket_state;

typedef struct ticket_list {
    ticket_state *first, *last;
    int64_t count;
} ticket_list;

typedef struct __attribute__((may_alias)) concurrency_state {
    again_concurrency_settings settings;
    ticket_list queue, given_up;
    int64_t in_flight, refused;
    again_ns now;           /* the latest time seen */
    again_ns last_began;    /* the start of the latest work */
    again_ns last_answered; /* the start of the latest work that was answered */
    again_ns last_waiting;
    bool is_overloaded; /* callers have been giving up, and there has been no calm since */
    bool is_shedding;   /* a ticket timed out, and none has found a free place since */
    bool is_engaged;    /* the automatic limit applies */
    again_auto_limit automatic;
    again_patience patience;
} concurrency_state;

_Static_assert(sizeof(concurrency_state) <= sizeof(again_concurrency), "the guard is too small");
_Static_assert(sizeof(ticket_state) <= sizeof(again_ticket), "again_ticket is too small");

static void list_append(ticket_list *list, ticket_state *ticket)
{
    ticket->previous = list->last;
    ticket->next = NULL;
    *(list->last ? &list->last->next : &list->first) = ticket;
    list->last = ticket;
    list->count++;
}

static void list_remove(ticket_list *list, ticket_state *ticket)
{
    *(ticket->previous ? &ticket->previous->next : &list->first) = ticket->next;
    *(ticket->next ? &ticket->next->previous : &list->last) = ticket->previous;
    list->count--;
}

static const again_field concurrency_fields[] = {
    {"limit", FIELD_COUNT_OR_AUTO, offsetof(again_concurrency_settings, limit), NULL},
    {"queue-timeout", FIELD_DURATION, offsetof(again_concurrency_settings, queue_timeout), NULL},
    {NULL, FIELD_COUNT, 0, NULL},
};

static const char *concurrency_problem(const again_concurrency_settings *settings)
{
    if (settings->limit < 0)
        return "limit must be at least 1, or auto";
    return is_wait_setting(settings->queue_timeout) ? NULL : NOT_A_WAIT("queue-timeout");
}

int again_concurrency_parse(again_concurrency_settings *settings, const char *text, char *why,
                            size_t why_size)
{
    again_concurrency_settings changed = *settings;
    again_writer writer = writer_into(why, why_size);
    if (!again_fields_parse(concurrency_fields, &changed, text, &writer) ||
        !is_without_problem(concurrency_problem(&changed), &writer))
        return -EINVAL;
    *settings = changed;
    return 0;
}

size_t again_concurrency_format(const again_concurrency_settings *settings, char *text, size_t size)
{
    again_concurrency_settings resolved = *settings;
    resolved.queue_timeout = setting_or(settings->queue_timeout, DEFAULT_QUEUE_TIMEOUT);
    again_writer writer = writer_into(text, size);
    again_fields_write(concurrency_fields, &resolved, &writer);
    return writer.length;
}

int again_concurrency_configure(again_concurrency *handle,
                                const again_concurrency_settings *settings)
{
    concurrency_state *guard = (concurrency_state *)(void *)handle;
    if (settings && concurrency_problem(settings))
        return -EINVAL;
    guard->settings = settings ? *settings : (again_concurrency_settings){0};
    guard->is_engaged = guard->is_engaged && guard->settings.limit == 0;
    return 0;
}

int again_concurrency_init(again_concurrency *handle, const again_concurrency_settings *settings)
{
    again_concurrency fresh = {0};
    int error = again_concurrency_configure(&fresh, settings);
    if (!error)
        memcpy(handle, &fresh, sizeof fresh);
    return error;
}

static int64_t limit_of(const concurrency_state *guard)
{
    return setting_or(guard->settings.limit,
                      guard->is_engaged ? guard->automatic.limit : AGAIN_UNLIMITED);
}

/* How long a ticket may stay in the queue. Once callers are giving up, an answer after a long
 * wait would be wasted, so the wait is at most half their patience. That absorbs a short burst.
 * If a ticket still times out, the overload is lasting and any queue would fill, so the wait
 * becomes very short. That leaves the callers' time for the work itself. */
static again_ns longest_wait(const concurrency_state *guard)
{
    again_ns timeout =
        setting_value(setting_or(guard->settings.queue_timeout, DEFAULT_QUEUE_TIMEOUT));
    if (!guard->is_overloaded)
        return timeout;
    return min64(timeout, guard->patience.median / (guard->is_shedding ? 32 : 2));
}

/* Brings the guard up to `now`. */
static concurrency_state *guard_at(again_concurrency *handle, again_ns now)
{
    concurrency_state *guard = (concurrency_state *)(void *)handle;
    now = max64(now, guard->now);
    if (guard->is_engaged)
        again_auto_limit_advance(&guard->automatic, guard->now, now, guard->in_flight,
                                 guard->queue.count > 0);
    guard->now = now;
    if (guard->queue.count > 0)
        guard->last_waiting = now;
    if (time_between(guard->last_waiting, now) >= CALM_PERIOD)
        guard->is_overloaded = guard->is_engaged = false;
    return guard;
}

/* Tickets that were given up might never end, and could hold every place. So once in each
 * patience, one request may exceed an automatic limit. Its answer overtakes them and frees their
 * places. */
static again_ns next_probe(const concurrency_state *guard)
{
    return guard->is_overloaded && guard->given_up.count > 0
               ? saturating_add(guard->last_began, guard->patience.median)
               : AGAIN_UNLIMITED;
}

static bool has_room(const concurrency_state *guard)
{
    return guard->in_flight < limit_of(guard) ||
           (guard->is_engaged && guard->now >= next_probe(guard));
}

static again_action begin_work(concurrency_state *guard, ticket_state *ticket)
{
    ticket->phase = TICKET_AT_WORK;
    ticket->began = guard->last_began = guard->now;
    guard->in_flight++;
    return AGAIN_GO;
}

static void free_ticket(concurrency_state *guard, ticket_state *ticket)
{
    if (ticket->phase == TICKET_QUEUED)
        list_remove(&guard->queue, ticket);
    if (ticket->phase == TICKET_GIVEN_UP)
        list_remove(&guard->given_up, ticket);
    guard->in_flight -= ticket->phase == TICKET_AT_WORK || ticket->phase == TICKET_GIVEN_UP;
    ticket->phase = TICKET_FREE;
}

again_action again_concurrency_enter(again_concurrency *handle, again_ticket *given, again_ns now)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = (ticket_state *)(void *)given;
    free_ticket(guard, ticket);
    ticket->arrived = guard->now;
    if (guard->queue.count == 0 && has_room(guard)) {
        guard->is_shedding = false;
        return begin_work(guard, ticket);
    }
    guard->last_waiting = guard->now;
    if (longest_wait(guard) == 0) {
        guard->automatic.had_queue = true;
        guard->refused++;
        return AGAIN_STOP;
    }
    ticket->phase = TICKET_QUEUED;
    list_append(&guard->queue, ticket);
    return AGAIN_WAIT;
}

again_action again_concurrency_next(again_concurrency *handle, again_ns now, again_ticket **out,
                                    again_ns *until)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = guard->given_up.first;
    if (ticket && ticket->given_up < guard->last_answered) {
        free_ticket(guard, ticket);
        *out = (again_ticket *)(void *)ticket;
        return AGAIN_STOP;
    }
    ticket = guard->queue.first;
    *out = NULL;
    *until = ticket ? saturating_add(ticket->arrived, longest_wait(guard)) : AGAIN_UNLIMITED;
    bool is_late = guard->now >= *until;
    if (!ticket || (!is_late && !has_room(guard))) {
        if (ticket && guard->is_engaged)
            *until = min64(*until, next_probe(guard));
        return AGAIN_WAIT;
    }
    free_ticket(guard, ticket);
    *out = (again_ticket *)(void *)ticket;
    guard->refused += is_late;
    guard->is_shedding |= is_late;
    return is_late ? AGAIN_STOP : begin_work(guard, ticket);
}

void again_concurrency_give_up(again_concurrency *handle, again_ticket *given, again_ns now)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = (ticket_state *)(void *)given;
    if (ticket->phase == TICKET_FREE || ticket->phase == TICKET_GIVEN_UP)
        return;
    if (ticket->phase == TICKET_QUEUED) {
        free_ticket(guard, ticket);
    } else {
        ticket->phase = TICKET_GIVEN_UP;
        ticket->given_up = guard->now;
        list_append(&guard->given_up, ticket);
    }
    again_overload_signs seen = again_patience_note_give_up(
        &guard->patience, time_between(ticket->arrived, guard->now), guard->now);
    if (seen.is_queue_standing && guard->settings.limit == 0 && !guard->is_engaged) {
        again_auto_limit_start(&guard->automatic, seen.throughput, guard->patience.median,
                               guard->now);
        guard->is_engaged = true;
        guard->last_waiting = guard->now;
    }
    if (seen.are_giving_up && (guard->is_engaged || guard->queue.count > 0))
        guard->is_overloaded = true;
}

/* By chance, a few slow requests can look like a queue and start the automatic limit. The
 * requests that were at work then decide it: if they are answered quickly, there was no queue. */
static bool was_false_alarm(const concurrency_state *guard, const ticket_state *answered)
{
    return answered->began < guard->automatic.started &&
           !again_patience_still_sees_queue(&guard->patience, guard->now);
}

void again_concurrency_leave(again_concurrency *handle, again_ticket *given, bool was_answered,
                             again_ns now)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = (ticket_state *)(void *)given;
    ticket_phase phase = ticket->phase;
    free_ticket(guard, ticket);
    if (!was_answered || phase == TICKET_FREE || phase == TICKET_QUEUED)
        return;
    guard->last_answered = max64(guard->last_answered, ticket->began);
    if (phase == TICKET_AT_WORK)
        again_patience_note_answer(&guard->patience, time_between(ticket->arrived, guard->now),
                                   guard->now);
    if (!guard->is_engaged)
        return;
    bool can_help = again_auto_limit_note_answer(&guard->automatic, ticket->began,
                                                 guard->patience.median, guard->now);
    if (!can_help || (phase == TICKET_AT_WORK && was_false_alarm(guard, ticket)))
        guard->is_engaged = guard->is_overloaded = false;
}

void again_concurrency_read(const again_concurrency *handle, again_concurrency_status *out)
{
    const concurrency_state *guard = (const concurrency_state *)(const void *)handle;
    *out = (again_concurrency_status){.settings = guard->settings,
                                      .limit = limit_of(guard),
                                      .in_flight = guard->in_flight,
                                      .queued = guard->queue.count,
                                      .refused = guard->refused,
                                      .patience = guard->patience.median};
}
