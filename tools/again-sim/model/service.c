/* A request passes the guard, waits in the backlog for a worker, and runs. As in real servers, it
 * does so even if its caller has hung up.
 *
 * All running requests advance at one speed, which drops when they have to share processors. So
 * one number, `progress`, says how far all of them are. */
#include "service.h"

#include "say.h"

#include <again/again.h>
#include <errno.h>
#include <stdlib.h>

/* A request that is never answered stops counting against the limit after this long. */
#define LOST_TIMEOUT AGAIN_SECONDS(60)

typedef struct request {
    again_ticket ticket; /* first, so that a ticket's address is its request's */
    reply reply;         /* its verdict is 0 until it is made */
    again_ns work;
    bool fails;
    int references; /* one each for the hang-up timer, the server and the untaken reply */
} request;

static void release(service *self, request *one)
{
    if (--one->references > 0)
        return;
    self->requests--;
    free(one);
}

static void reply_once(service *self, request *one, again_outcome outcome)
{
    if (one->reply.outcome.verdict)
        return;
    one->reply.outcome = outcome;
    one->references++;
    event_heap_push(&self->replies, (event){self->replies_made++, one});
}

bool service_take_reply(service *self, reply *out)
{
    if (self->replies.count == 0)
        return false;
    request *one = event_heap_pop(&self->replies).subject;
    *out = one->reply;
    release(self, one);
    return true;
}

/* A multiple of the mean time. */
static double draw_multiple(random_source *random, time_spread spread)
{
    switch (spread) {
    case SPREAD_NARROW:
        return 0.75 + 0.5 * random_uniform(random);
    case SPREAD_UNIFORM:
        return 0.5 + random_uniform(random);
    case SPREAD_EXPONENTIAL:
        return random_exponential(random, 1);
    case SPREAD_LOGNORMAL:
        return exp(random_normal(random, -0.5, 1));
    case SPREAD_MIXED: /* a tenth take 31 times as long as the others */
        return (random_uniform(random) < 0.1 ? 31 : 1) / 4.0;
    default:
        return 1;
    }
}

/* How many times longer work takes because processors are shared. */
static double slowdown(const service *self)
{
    return fmax((double)self->running.count / (double)self->scene->workers, 1);
}

/* The part of the time from now until `end` in which all work stands still. */
static again_ns paused_until(const service *self, again_ns end)
{
    period pause = fault_period(self->scene);
    again_ns from = self->now > pause.from ? self->now : pause.from, to = earlier(end, pause.to);
    return self->scene->shape == SHAPE_PAUSE && to > from ? to - from : 0;
}

static void move_clock(service *self, again_ns now)
{
    self->progress += llround((double)(now - self->now - paused_until(self, now)) / slowdown(self));
    self->now = now;
}

static bool happens_in_fault(service *self, double share)
{
    return share > 0 && is_within(fault_period(self->scene), self->now) &&
           random_uniform(&self->random) < share;
}

static again_ns draw_work(service *self)
{
    const scenario *scene = self->scene;
    if (happens_in_fault(self, scene->tail))
        return scene->tail_time;
    return (again_ns)((double)request_time_at(scene, self->now) *
                      draw_multiple(&self->random, scene->spread));
}

static void start_backlog(service *self)
{
    const scenario *scene = self->scene;
    while (self->backlog.count > 0 &&
           (scene->shares_workers || (int64_t)self->running.count < scene->workers)) {
        request *one = event_heap_pop(&self->backlog).subject;
        one->work = draw_work(self);
        event_heap_push(&self->running, (event){self->progress + one->work, one});
    }
}

static void admit(service *self, request *one)
{
    one->references++;
    one->fails = one->reply.to.meets_errors && happens_in_fault(self, self->scene->errors);
    if (self->load)
        tally_attempt(self->load, self->now, one->reply.to.attempt > 1);
    if (happens_in_fault(self, self->scene->lost))
        event_heap_push(&self->lost, (event){self->now + LOST_TIMEOUT, one});
    else
        event_heap_push(&self->backlog, (event){self->arrivals++, one});
    start_backlog(self);
}

/* AGAIN_STOP also comes for a request whose caller has hung up. That one has had its reply. */
static void apply_guard_action(service *self, request *one, again_action action)
{
    if (action == AGAIN_GO)
        admit(self, one);
    if (action != AGAIN_STOP)
        return;
    again_outcome refusal = again_from_http(UNAVAILABLE, 0);
    if (self->scene->is_proxied)
        refusal.flags |= AGAIN_NO_RETRY | AGAIN_HEALTH_UNKNOWN;
    reply_once(self, one, refusal);
}

static void consult_guard(service *self)
{
    again_ticket *ticket;
    again_action action;
    while ((action = again_concurrency_next(&self->guard, self->now, &ticket, &self->guard_due)) !=
           AGAIN_WAIT)
        apply_guard_action(self, (request *)(void *)ticket, action);
}

void service_send(service *self, sender from, again_ns hangs_up_at, again_ns now)
{
    move_clock(self, now);
    request *one = allocated(calloc(1, sizeof *one));
    one->reply.to = from;
    one->references = 1;
    self->requests++;
    event_heap_push(&self->hang_ups, (event){hangs_up_at, one});
    apply_guard_action(self, one,
                       self->has_guard
                           ? again_concurrency_request(&self->guard, &one->ticket, &from.work, now)
                           : AGAIN_GO);
    consult_guard(self);
}

bool service_has_queue(const service *self)
{
    again_concurrency_status status;
    again_concurrency_read(&self->guard, &status);
    return status.queued > 0;
}

static void finish(service *self, request *one)
{
    if (is_within(fault_period(self->scene), self->now)) {
        self->fault_answers++;
        self->fault_work += in_seconds(one->work);
    }
    again_outcome outcome = again_from_http(one->fails ? UNAVAILABLE : SERVED, 0);
    again_concurrency_report(&self->guard, &one->ticket, outcome, self->now);
    reply_once(self, one, outcome);
    release(self, one);
    start_backlog(self);
}

static void drop_lost(service *self, request *one)
{
    again_concurrency_leave(&self->guard, &one->ticket, false, self->now);
    reply_once(self, one, again_from_errno(ETIMEDOUT));
    release(self, one);
}

/* Without a limit the proxy passes a hang-up on, so its guard never sees how that work ends. */
static void hang_up(service *self, request *one)
{
    if (!one->reply.outcome.verdict) {
        again_concurrency_status status;
        again_concurrency_give_up(&self->guard, &one->ticket, self->now);
        again_concurrency_read(&self->guard, &status);
        if (status.limit == AGAIN_UNLIMITED)
            again_concurrency_leave(&self->guard, &one->ticket, false, self->now);
    }
    reply_once(self, one, again_from_errno(ETIMEDOUT));
    release(self, one);
}

static again_ns next_finish(const service *self)
{
    if (self->running.count == 0)
        return AGAIN_UNLIMITED;
    double left = fmax((double)(event_heap_first(&self->running) - self->progress), 0);
    again_ns end = self->now + (again_ns)(left * slowdown(self));
    return paused_until(self, end) > 0 ? end + paused_until(self, AGAIN_UNLIMITED) : end;
}

again_ns service_due(const service *self)
{
    if (self->requests == 0)
        return AGAIN_UNLIMITED;
    if (self->replies.count > 0)
        return self->now;
    return earlier(earlier(next_finish(self), self->guard_due),
                   earlier(event_heap_first(&self->hang_ups), event_heap_first(&self->lost)));
}

void service_advance(service *self)
{
    again_ns due = service_due(self);
    bool is_finishing = due == next_finish(self);
    move_clock(self, due);
    if (is_finishing)
        finish(self, event_heap_pop(&self->running).subject);
    else if (due == event_heap_first(&self->hang_ups))
        hang_up(self, event_heap_pop(&self->hang_ups).subject);
    else if (due == event_heap_first(&self->lost))
        drop_lost(self, event_heap_pop(&self->lost).subject);
    consult_guard(self);
}

/* Times are drawn at random, so the workers may finish more than their mean capacity. Count what
 * they did finish, and use the mean only for the rest of their time. */
double service_possible_answers(const service *self)
{
    const scenario *scene = self->scene;
    double seconds_left = in_seconds(scene->fault) - self->fault_work / (double)scene->workers;
    return (double)self->fault_answers + fmax(seconds_left, 0) * capacity_at(scene, FAULT_BEGINS);
}

void service_close(service *self)
{
    while (self->hang_ups.count > 0) /* left by callers with no timeout */
        release(self, event_heap_pop(&self->hang_ups).subject);
    free(self->running.events);
    free(self->backlog.events);
    free(self->hang_ups.events);
    free(self->lost.events);
    free(self->replies.events);
}
