/* The concurrency guard: one queue in front of a service. While the service is well, a request
 * passes and is only watched. outage.c says when the service is down, and which request may probe
 * it. latency_trend.c says when it is overloaded, and auto_limit.c then finds a limit. fair_queue.c
 * says whose turn is next.
 *
 * A ticket is overtaken when one that began later has been answered, so it cannot be in the
 * service's own queue any more. One whose caller gave up keeps its place until then, since the
 * service is still working on it. One that is overtaken and far slower than the rest, such as a
 * long poll, stops counting against the automatic limit.
 *
 * Each waiting ticket has its own time limits. They are checked in a review of the whole queue,
 * which is less frequent the longer the queue is, so that its cost stays a small share. */
#include "../outcome.h"
#include "../settings.h"
#include "../text/fields.h"
#include "auto_limit.h"
#include "fair_queue.h"
#include "latency_trend.h"
#include "outage.h"

#include <errno.h>
#include <string.h>

#define DEFAULT_QUEUE_TIMEOUT AGAIN_SECONDS(30)
#define DEFAULT_HOLD AGAIN_SECONDS(15)
/* With no waiting for this long, the overload is over. */
#define CALM_PERIOD AGAIN_SECONDS(10)
#define REVIEW_GAP_FOR_EACH_TICKET (AGAIN_MS(1) / 200)
/* A request that would probe this soon waits for that even in an old outage. */
#define SOON AGAIN_MS(50)

typedef struct __attribute__((may_alias)) concurrency_state {
    again_concurrency_settings settings;
    again_ns now;           /* the latest time seen */
    again_ns last_progress; /* when work last began or was answered */
    again_ns last_answered; /* the start of the latest work that was answered */
    again_ns last_waiting, last_review, next_review;
    uint64_t begun, newest_answered; /* numbers of tickets */
    int64_t in_flight, refused;
    bool is_after_outage; /* until the queue is next empty */
    ticket_list counted;  /* at work and counted against the automatic limit, by MAIN_LINKS */
    ticket_list given_up; /* by SECOND_LINKS */
    ticket_list refusals; /* by MAIN_LINKS */
    again_latency_trend trend;
    again_auto_limit automatic;
    again_outage outage;
    again_fair_queue queue;
} concurrency_state;

_Static_assert(sizeof(concurrency_state) <= sizeof(again_concurrency), "the guard is too small");

/* ---- Settings ---- */

static const again_field concurrency_fields[] = {
    {"limit", FIELD_COUNT_OR_AUTO, offsetof(again_concurrency_settings, limit), NULL},
    {"queue-timeout", FIELD_DURATION, offsetof(again_concurrency_settings, queue_timeout), NULL},
    {"max-queued", FIELD_COUNT, offsetof(again_concurrency_settings, max_queued), NULL},
    {NULL, FIELD_COUNT, 0, NULL},
};

static const char *concurrency_problem(const again_concurrency_settings *settings)
{
    if (settings->limit < 0)
        return "limit must be at least 1, or auto";
    if (settings->max_queued < 0)
        return "max-queued must be at least 1";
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
    resolved.max_queued = setting_or(settings->max_queued, AGAIN_UNLIMITED);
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
    guard->next_review = guard->now;
    if (guard->settings.limit != 0)
        guard->automatic.stage = LIMIT_OFF;
    return 0;
}

int again_concurrency_init(again_concurrency *handle, const again_concurrency_settings *settings)
{
    if (settings && concurrency_problem(settings))
        return -EINVAL;
    again_concurrency_settings chosen = settings ? *settings : (again_concurrency_settings){0};
    memset(handle, 0, sizeof *handle);
    return again_concurrency_configure(handle, &chosen);
}

/* ---- The state of the service ---- */

static bool is_down(const concurrency_state *guard)
{
    return guard->outage.run.is_outage;
}

static bool is_engaged(const concurrency_state *guard)
{
    return guard->automatic.stage != LIMIT_OFF;
}

static int64_t limit_of(const concurrency_state *guard)
{
    return setting_or(guard->settings.limit, again_limit_value(&guard->automatic));
}

static int64_t waiting(const concurrency_state *guard)
{
    return guard->queue.all.count;
}

/* Requests that never end could hold every place under the automatic limit. So when nothing has
 * happened for long, one more may go. Its answer overtakes them. */
static again_ns escape_time(const concurrency_state *guard)
{
    return is_engaged(guard)
               ? saturating_add(guard->last_progress, again_limit_horizon(&guard->automatic))
               : AGAIN_UNLIMITED;
}

static bool has_room(const concurrency_state *guard)
{
    if (!is_engaged(guard))
        return guard->in_flight < limit_of(guard);
    return guard->counted.count < limit_of(guard) || guard->now >= escape_time(guard);
}

/* The latency that the limit knew becomes the usual one, so only a further rise brings it back. */
static void end_limit(concurrency_state *guard)
{
    guard->automatic.stage = LIMIT_OFF;
    again_trend_accept(&guard->trend, guard->automatic.latency);
}

static void stop_counting(concurrency_state *guard, ticket_state *ticket, bool was_answered)
{
    if (!ticket->is_counted)
        return;
    ticket->is_counted = false;
    tickets_remove(&guard->counted, MAIN_LINKS, ticket);
    if (!is_engaged(guard))
        return;
    again_limit_end_work(&guard->automatic, ticket, was_answered, guard->now);
    if (!is_engaged(guard))
        end_limit(guard);
}

/* What has waited is let in gradually, so that it does not knock the service over again. */
static void after_outage(concurrency_state *guard)
{
    again_latency_trend *trend = &guard->trend;
    bool was_overloaded = trend->rise.steps > 1;
    guard->next_review = guard->now;
    guard->is_after_outage = true;
    again_trend_accept(trend, trend->usual);
    /* After a very brief outage, the requests at work say more about the load than the past. */
    double load = (double)max64(was_overloaded ? 0 : (int64_t)trend->usual_load, guard->in_flight);
    if (guard->settings.limit == 0 && !is_engaged(guard))
        again_limit_begin_drain(&guard->automatic, 2 * load, trend->usual);
}

static bool is_limit_needless(const concurrency_state *guard)
{
    limit_stage stage = guard->automatic.stage;
    if (guard->now >= again_limit_verdict_time(&guard->automatic))
        return true;
    if (waiting(guard) > 0)
        return false;
    return stage == LIMIT_DRAINING ||
           (stage == LIMIT_TESTING && 2 * guard->counted.count < limit_of(guard)) ||
           time_between(guard->last_waiting, guard->now) >= CALM_PERIOD;
}

static void release_slow_tickets(concurrency_state *guard)
{
    for (ticket_state *oldest; (oldest = guard->counted.first);) {
        if (oldest->began >= guard->last_answered ||
            !again_limit_is_too_slow(&guard->automatic, oldest, guard->now))
            break;
        stop_counting(guard, oldest, false);
    }
}

static void advance_limit(concurrency_state *guard)
{
    release_slow_tickets(guard);
    if (is_limit_needless(guard))
        end_limit(guard);
}

/* Brings the guard up to `now`. */
static concurrency_state *guard_at(again_concurrency *handle, again_ns now)
{
    concurrency_state *guard = (concurrency_state *)(void *)handle;
    guard->now = max64(now, guard->now);
    if (waiting(guard) > 0)
        guard->last_waiting = guard->now;
    else
        guard->is_after_outage = false;
    if (guard->outage.run.exists &&
        guard->now >= again_outage_lapse_time(&guard->outage, waiting(guard) > 0)) {
        if (is_down(guard))
            after_outage(guard);
        again_outage_forget(&guard->outage, guard->begun);
    }
    if (is_engaged(guard))
        advance_limit(guard);
    return guard;
}

/* ---- A ticket's way ---- */

static again_action begin_work(concurrency_state *guard, ticket_state *ticket)
{
    ticket->phase = TICKET_AT_WORK;
    ticket->began = guard->last_progress = guard->now;
    ticket->number = ++guard->begun;
    ticket->is_counted = true;
    tickets_append(&guard->counted, MAIN_LINKS, ticket);
    guard->in_flight++;
    again_trend_note_begin(&guard->trend, guard->now);
    if (limit_of(guard) != AGAIN_UNLIMITED)
        again_queue_begin_work(&guard->queue, ticket);
    if (is_engaged(guard) && guard->counted.count >= limit_of(guard))
        again_limit_measure(&guard->automatic, ticket, guard->now);
    return AGAIN_GO;
}

static void free_ticket(concurrency_state *guard, ticket_state *ticket)
{
    if (ticket->phase == TICKET_QUEUED)
        again_queue_remove(&guard->queue, ticket);
    if (ticket->phase == TICKET_REFUSED)
        tickets_remove(&guard->refusals, MAIN_LINKS, ticket);
    if (ticket->phase == TICKET_GIVEN_UP)
        tickets_remove(&guard->given_up, SECOND_LINKS, ticket);
    if (ticket->phase >= TICKET_AT_WORK) {
        stop_counting(guard, ticket, false);
        again_queue_end_work(ticket);
        again_outage_end_work(&guard->outage, ticket, ticket->phase == TICKET_GIVEN_UP);
        guard->outage.ended += ticket->number > guard->outage.answered_at;
        guard->in_flight--;
        if (is_down(guard))
            guard->next_review = guard->now;
    }
    ticket->phase = TICKET_FREE;
}

static void refuse_later(concurrency_state *guard, ticket_state *ticket)
{
    free_ticket(guard, ticket);
    ticket->phase = TICKET_REFUSED;
    tickets_append(&guard->refusals, MAIN_LINKS, ticket);
    guard->refused++;
}

/* ---- Waiting ---- */

static again_ns queue_timeout_of(const concurrency_state *guard)
{
    return setting_value(setting_or(guard->settings.queue_timeout, DEFAULT_QUEUE_TIMEOUT));
}

/* A request that may not wait is sent into an outage, as it would be without the guard. */
static bool is_held(const concurrency_state *guard, const ticket_state *ticket)
{
    return is_down(guard) && ticket->work.hold > 0 && queue_timeout_of(guard) > 0;
}

static again_ns expiry_of(const concurrency_state *guard, const ticket_state *ticket)
{
    again_ns longest = queue_timeout_of(guard);
    if (is_held(guard, ticket))
        longest = min64(longest, ticket->work.hold);
    return min64(saturating_add(ticket->arrived, longest), ticket->work.deadline);
}

/* When a ticket may go although the service is down. One that is alone is never refused untried. */
static again_ns probe_time_of(const concurrency_state *guard, const ticket_state *ticket,
                              bool is_alone, probe_kind *as)
{
    again_ns due = again_outage_probe_time(&guard->outage, &ticket->work, as);
    if (!is_held(guard, ticket))
        return guard->now;
    if (!is_alone || guard->outage.run.probe)
        return due;
    again_ns longest = time_between(ticket->arrived, expiry_of(guard, ticket));
    return min64(due, saturating_add(ticket->arrived, longest / 2));
}

static bool has_room_for_probe(const concurrency_state *guard)
{
    return guard->in_flight < setting_or(guard->settings.limit, AGAIN_UNLIMITED);
}

static again_action begin_probe(concurrency_state *guard, ticket_state *ticket, probe_kind as)
{
    if (is_held(guard, ticket))
        again_outage_send_probe(&guard->outage, ticket, as, guard->now);
    return begin_work(guard, ticket);
}

/* Refuses the tickets whose time is over. In an outage it may also begin a probe and return it. */
static ticket_state *review_queue(concurrency_state *guard)
{
    ticket_state *probe = NULL;
    probe_kind as = NO_PROBE;
    bool may_probe = is_down(guard) && has_room_for_probe(guard), is_alone = waiting(guard) == 1;
    bool prefers_newest = queue_is_impatient(&guard->queue, guard->now);
    again_ns probe_at = AGAIN_UNLIMITED, next = AGAIN_UNLIMITED;
    for (ticket_state *ticket = guard->queue.all.first, *after; ticket; ticket = after) {
        after = ticket->links[MAIN_LINKS].next;
        probe_kind kind = NO_PROBE;
        again_ns due = may_probe ? probe_time_of(guard, ticket, is_alone, &kind) : AGAIN_UNLIMITED;
        again_ns expiry = expiry_of(guard, ticket);
        if (guard->now >= (is_alone && due < expiry ? ticket->work.deadline : expiry)) {
            refuse_later(guard, ticket);
            continue;
        }
        next = min64(next, min64(expiry, due));
        if (due <= guard->now && (due < probe_at || (due == probe_at && prefers_newest))) {
            probe = ticket;
            probe_at = due;
            as = kind;
        }
    }
    guard->last_review = guard->now;
    guard->next_review = next;
    if (probe) {
        free_ticket(guard, probe);
        begin_probe(guard, probe, as);
    }
    return probe;
}

static again_ns review_time(const concurrency_state *guard)
{
    again_ns gap = (waiting(guard) - 1) * REVIEW_GAP_FOR_EACH_TICKET;
    return max64(guard->next_review, saturating_add(guard->last_review, gap));
}

static again_action wait_in_queue(concurrency_state *guard, ticket_state *ticket, again_ns due)
{
    again_ns expiry = expiry_of(guard, ticket);
    guard->last_waiting = guard->now;
    if (expiry <= guard->now) {
        guard->refused++;
        return AGAIN_STOP;
    }
    guard->next_review =
        min64(waiting(guard) > 0 ? guard->next_review : AGAIN_UNLIMITED, min64(expiry, due));
    ticket->phase = TICKET_QUEUED;
    again_queue_add(&guard->queue, ticket);
    if (waiting(guard) > setting_or(guard->settings.max_queued, AGAIN_UNLIMITED)) {
        ticket_state *loser = again_queue_least_deserving(&guard->queue, guard->now);
        /* A request that is about to probe may be the one that ends the outage. */
        if (loser == ticket && time_between(guard->now, due) <= SOON)
            loser = guard->queue.all.first;
        refuse_later(guard, loser);
    }
    if (ticket->phase == TICKET_QUEUED)
        return AGAIN_WAIT;
    free_ticket(guard, ticket);
    return AGAIN_STOP;
}

/* An outage that has lasted longer than a request may wait will probably outlast its wait too. */
static again_action enter_in_outage(concurrency_state *guard, ticket_state *ticket)
{
    probe_kind as;
    again_ns due = probe_time_of(guard, ticket, waiting(guard) == 0, &as);
    if (due <= guard->now && has_room_for_probe(guard))
        return begin_probe(guard, ticket, as);
    bool is_old = is_held(guard, ticket) &&
                  time_between(guard->outage.run.began, guard->now) > ticket->work.hold;
    bool probes_soon = as >= PROBE_NEW_KIND && time_between(guard->now, due) <= SOON;
    if (is_old && waiting(guard) > 0 && !probes_soon) {
        guard->refused++;
        return AGAIN_STOP;
    }
    return wait_in_queue(guard, ticket, due);
}

/* During and after an outage, the kinds that failed take their turns as if from another caller. So
 * the backlog of one broken path does not hold up the same caller's other requests. */
static uint64_t owner_of(const concurrency_state *guard, const again_work *work)
{
    bool is_apart = (is_down(guard) || guard->is_after_outage) &&
                    again_outage_suspects(&guard->outage, work->kind);
    return is_apart ? ~work->caller : work->caller;
}

static ticket_state *prepare(concurrency_state *guard, again_ticket *given, const again_work *work)
{
    ticket_state *ticket = (ticket_state *)(void *)given;
    free_ticket(guard, ticket);
    ticket->work = work ? *work : (again_work){0};
    int64_t priority = setting_value(setting_or(ticket->work.priority, AGAIN_USUAL_PRIORITY));
    ticket->work.priority = min64(max64(priority, 0), AGAIN_LEAST_URGENT);
    ticket->work.deadline = setting_or(ticket->work.deadline, AGAIN_UNLIMITED);
    ticket->work.hold = setting_value(setting_or(ticket->work.hold, DEFAULT_HOLD));
    ticket->owner = owner_of(guard, &ticket->work);
    ticket->arrived = guard->now;
    ticket->round = 0;
    return ticket;
}

static bool has_free_place(const concurrency_state *guard)
{
    return !is_down(guard) && waiting(guard) == 0 && has_room(guard);
}

again_action again_concurrency_request(again_concurrency *handle, again_ticket *given,
                                       const again_work *work, again_ns now)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = prepare(guard, given, work);
    if (has_free_place(guard))
        return begin_work(guard, ticket);
    return is_down(guard) ? enter_in_outage(guard, ticket)
                          : wait_in_queue(guard, ticket, AGAIN_UNLIMITED);
}

again_action again_concurrency_enter(again_concurrency *handle, again_ticket *given, again_ns now)
{
    return again_concurrency_request(handle, given, NULL, now);
}

bool again_concurrency_try(again_concurrency *handle, again_ticket *given, const again_work *work,
                           again_ns now)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = prepare(guard, given, work);
    return has_free_place(guard) && begin_work(guard, ticket) == AGAIN_GO;
}

/* NULL if there is no room. A request that not even the quickest answer of late would reach in
 * time is refused. */
static ticket_state *begin_next(concurrency_state *guard)
{
    while (!is_down(guard) && waiting(guard) > 0 && has_room(guard)) {
        ticket_state *ticket = again_queue_next(&guard->queue, guard->now);
        if (saturating_add(guard->now, guard->trend.quickest) >= ticket->work.deadline ||
            guard->now >= expiry_of(guard, ticket)) {
            refuse_later(guard, ticket);
            continue;
        }
        free_ticket(guard, ticket);
        begin_work(guard, ticket);
        return ticket;
    }
    return NULL;
}

static again_ns due_time(const concurrency_state *guard)
{
    if (waiting(guard) == 0)
        return AGAIN_UNLIMITED;
    again_ns due = min64(review_time(guard), again_limit_verdict_time(&guard->automatic));
    return min64(due, is_down(guard) ? again_outage_lapse_time(&guard->outage, true)
                                     : escape_time(guard));
}

again_action again_concurrency_next(again_concurrency *handle, again_ns now, again_ticket **out,
                                    again_ns *until)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = guard->given_up.first;
    again_action action = AGAIN_STOP;
    if (!ticket || ticket->given_up >= guard->last_answered) {
        ticket = begin_next(guard);
        if (!ticket && waiting(guard) > 0 && guard->now >= review_time(guard))
            ticket = review_queue(guard);
        if (ticket)
            action = AGAIN_GO;
        else
            ticket = guard->refusals.first;
    }
    if (ticket && action == AGAIN_STOP)
        free_ticket(guard, ticket);
    *out = (again_ticket *)(void *)ticket;
    *until = due_time(guard);
    return ticket ? action : AGAIN_WAIT;
}

/* ---- How the work went ---- */

static void test_for_queue(concurrency_state *guard)
{
    if (guard->settings.limit != 0 || is_engaged(guard) || is_down(guard))
        return;
    /* In a queue the newest requests would all be waiting. If only the slow ones among them are
     * left, as after a burst, they would make any trial look quick. */
    if (guard->begun - guard->newest_answered < CONTROL_GROUP)
        return;
    again_limit_begin_test(&guard->automatic, &guard->trend, guard->counted.count, guard->begun,
                           guard->now);
    guard->last_waiting = guard->now;
}

/* Whether it would be at the front of a queue in the service. One who cancels early is not. */
static bool is_next_to_be_answered(const concurrency_state *guard, const ticket_state *ticket)
{
    const ticket_state *before = ticket->links[MAIN_LINKS].previous;
    return ticket->is_counted && ticket->number > guard->newest_answered &&
           (!before || before->number < guard->newest_answered || before->phase == TICKET_GIVEN_UP);
}

void again_concurrency_give_up(again_concurrency *handle, again_ticket *given, again_ns now)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = (ticket_state *)(void *)given;
    if (ticket->phase == TICKET_FREE || ticket->phase == TICKET_GIVEN_UP)
        return;
    again_queue_note_hang_up(&guard->queue, ticket, guard->now);
    if (ticket->phase != TICKET_AT_WORK) {
        free_ticket(guard, ticket);
        return;
    }
    ticket->phase = TICKET_GIVEN_UP;
    ticket->given_up = guard->now;
    tickets_append(&guard->given_up, SECOND_LINKS, ticket);
    if (is_next_to_be_answered(guard, ticket) &&
        again_trend_note_hang_up(&guard->trend, time_between(ticket->began, guard->now)))
        test_for_queue(guard);
    again_outage_note_hang_up(&guard->outage, ticket, guard->now);
    again_outage_end_work(&guard->outage, ticket, true);
    if (is_down(guard))
        guard->next_review = guard->now;
}

static void note_answer(concurrency_state *guard, ticket_state *ticket)
{
    guard->last_progress = guard->now;
    guard->last_answered = max64(guard->last_answered, ticket->began);
    if (ticket->number > guard->newest_answered)
        guard->newest_answered = ticket->number;
    stop_counting(guard, ticket, true);
    if (is_down(guard))
        after_outage(guard);
    again_outage_note_answer(&guard->outage, guard->begun);
    again_ns latency = time_between(ticket->began, guard->now);
    if (again_trend_note_answer(&guard->trend, latency, guard->in_flight, guard->now))
        test_for_queue(guard);
}

void again_concurrency_leave(again_concurrency *handle, again_ticket *given, bool was_answered,
                             again_ns now)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = (ticket_state *)(void *)given;
    if (was_answered && ticket->phase >= TICKET_AT_WORK)
        note_answer(guard, ticket);
    free_ticket(guard, ticket);
}

/* A throttle is about one caller's quota, and says nothing about the service's health. A 503 that
 * asks for a wait does. */
void again_concurrency_report(again_concurrency *handle, again_ticket *given, again_outcome outcome,
                              again_ns now)
{
    concurrency_state *guard = guard_at(handle, now);
    ticket_state *ticket = (ticket_state *)(void *)given;
    enum again_outcome_flag health =
        outcome.flags & AGAIN_THROTTLED ? AGAIN_HEALTH_UNKNOWN : health_of(outcome);
    if (ticket->phase >= TICKET_AT_WORK) {
        again_outage_end_work(&guard->outage, ticket, true);
        if (health == AGAIN_UNHEALTHY)
            again_outage_note_failure(&guard->outage, ticket, guard->now);
    }
    again_concurrency_leave(handle, given, health == AGAIN_HEALTHY, now);
}

static again_service_state state_of_service(const concurrency_state *guard)
{
    if (is_down(guard))
        return AGAIN_SERVICE_DOWN;
    if (guard->automatic.stage == LIMIT_DRAINING)
        return AGAIN_SERVICE_RECOVERING;
    return is_engaged(guard) ? AGAIN_SERVICE_OVERLOADED : AGAIN_SERVICE_WELL;
}

void again_concurrency_read(const again_concurrency *handle, again_concurrency_status *out)
{
    const concurrency_state *guard = (const concurrency_state *)(const void *)handle;
    *out = (again_concurrency_status){.settings = guard->settings,
                                      .limit = limit_of(guard),
                                      .in_flight = guard->in_flight,
                                      .queued = waiting(guard),
                                      .refused = guard->refused,
                                      .patience = guard->queue.patience,
                                      .state = state_of_service(guard)};
}
