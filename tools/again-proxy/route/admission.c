/* One mutex covers the guard. Whichever worker changes it then lets the queue move, and sends each
 * decision to the loop of the request that it concerns. While the service is well, a request takes
 * the mutex once to enter and once to leave, and no message is sent.
 *
 * The queue must also move when nothing happens, as for the next probe of an outage. One waiting
 * request, the timekeeper, sets its timer for that. The others wake only when their own time to
 * wait is over. That time is kept here and not in the guard, since routes that share a guard may
 * differ in it. */
#include "route/admission.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A service that flaps must not flood stderr. For a while after trouble has ended, new trouble is
 * announced only once it has lasted. */
#define QUIET_PERIOD AGAIN_SECONDS(60)
#define LASTING_TROUBLE AGAIN_SECONDS(5)

/* What stderr has been told of one kind of trouble. */
typedef struct trouble {
    bool is_present, is_announced;
    again_ns began, quiet_until;
} trouble;

struct admission {
    uv_mutex_t lock;
    atomic_bool is_open, is_limiting;
    wait_cause cause; /* of any wait now */
    LIST_HEAD(, permit) queued;
    permit *timekeeper; /* or NULL */
    again_ns wake_at;   /* when the timekeeper will check */
    int64_t expired;    /* waits that were ended here, and not by the guard */
    trouble outage, overload;
    again_concurrency guard;
    char route_name[];
};

/* ---- Decisions ---- */

static void end_wait(permit *self, again_ns now)
{
    if (self->queued_at)
        self->waited += now - self->queued_at;
    self->queued_at = 0;
}

static void deliver_decision(task *message)
{
    permit *self = CONTAINER_OF(message, permit, message);
    uv_mutex_lock(&self->admission->lock);
    permit_decision decision = self->decision;
    self->decision = PERMIT_UNDECIDED;
    self->is_posted = self->awaits_message = false;
    self->cause = self->latest_cause;
    uv_mutex_unlock(&self->admission->lock);
    if (decision) {
        self->is_held = decision == PERMIT_GRANTED;
        end_wait(self, again_now());
    }
    self->on_decision(self, decision);
}

static void send_message(permit *to, const loop *from)
{
    if (to->is_posted)
        return;
    to->is_posted = true;
    to->message.run = deliver_decision;
    (to->loop == from ? loop_defer : loop_post)(to->loop, &to->message);
}

static void unqueue(admission *self, permit *one)
{
    if (!one->is_queued)
        return;
    one->is_queued = false;
    LIST_REMOVE(one, link);
    if (self->timekeeper == one)
        self->timekeeper = NULL;
    if (self->cause == WAIT_FOR_OUTAGE)
        one->latest_cause = WAIT_FOR_OUTAGE;
}

static void decide(admission *self, permit *to, permit_decision decision, const loop *from)
{
    unqueue(self, to);
    to->decision = decision;
    send_message(to, from);
}

/* ---- The state of the service ---- */

/* Returns what to say, or NULL. */
static const char *follow_trouble(trouble *self, bool is_present, const char *beginning,
                                  const char *end, again_ns now)
{
    if (is_present && !self->is_present)
        self->began = now;
    self->is_present = is_present;
    if (is_present == self->is_announced ||
        (is_present && now < self->quiet_until && now - self->began < LASTING_TROUBLE))
        return NULL;
    self->is_announced = is_present;
    self->quiet_until = now + QUIET_PERIOD;
    return is_present ? beginning : end;
}

/* Every worker reads these flags, so they are written only when they change. */
static void set_flag(atomic_bool *flag, bool value)
{
    if (atomic_load_explicit(flag, memory_order_relaxed) != value)
        atomic_store_explicit(flag, value, memory_order_relaxed);
}

static void note_state_and_unlock(admission *self, again_ns now)
{
    static const wait_cause causes[] = {[AGAIN_SERVICE_WELL] = WAIT_FOR_LIMIT,
                                        [AGAIN_SERVICE_OVERLOADED] = WAIT_FOR_OVERLOAD,
                                        [AGAIN_SERVICE_DOWN] = WAIT_FOR_OUTAGE,
                                        [AGAIN_SERVICE_RECOVERING] = WAIT_FOR_OUTAGE};
    again_concurrency_status status;
    again_concurrency_read(&self->guard, &status);
    bool is_limiting = status.limit != AGAIN_UNLIMITED;
    self->cause = causes[status.state];
    set_flag(&self->is_limiting, is_limiting);
    set_flag(&self->is_open, !is_limiting && status.state == AGAIN_SERVICE_WELL);
    const char *news[] = {
        follow_trouble(&self->outage, status.state == AGAIN_SERVICE_DOWN,
                       "an outage has begun, so requests may wait while one at a time probes the "
                       "upstream",
                       "the outage seems over, so requests are sent again", now),
        follow_trouble(&self->overload, status.state == AGAIN_SERVICE_OVERLOADED,
                       "an overload has begun, so concurrency is limited and callers take turns",
                       "the overload is over", now)};
    uv_mutex_unlock(&self->lock);
    for (size_t i = 0; i < COUNT_OF(news); i++)
        if (news[i])
            say("route %s: %s", self->route_name, news[i]);
}

/* ---- Moving the queue ---- */

/* Sends the guard's decisions, and sees to it that someone will check again in time. `asker` is
 * about to set its timer anyway, and may be NULL. Returns when the asker should check. */
static again_ns move_queue(admission *self, permit *asker, const loop *from, again_ns now)
{
    again_ticket *ticket;
    again_ns until;
    for (again_action action;
         (action = again_concurrency_next(&self->guard, now, &ticket, &until)) != AGAIN_WAIT;)
        decide(self, CONTAINER_OF(ticket, permit, ticket),
               action == AGAIN_GO ? PERMIT_GRANTED : PERMIT_REFUSED, from);
    if (LIST_EMPTY(&self->queued) ||
        (self->timekeeper && self->timekeeper != asker && self->wake_at <= until))
        return AGAIN_UNLIMITED;
    self->wake_at = until;
    self->timekeeper = asker && asker->is_queued ? asker : LIST_FIRST(&self->queued);
    if (self->timekeeper == asker)
        return until;
    if (until != AGAIN_UNLIMITED)
        send_message(self->timekeeper, from);
    return AGAIN_UNLIMITED;
}

static void move_queue_and_unlock(admission *self, const loop *from, again_ns now)
{
    move_queue(self, NULL, from, now);
    note_state_and_unlock(self, now);
}

/* ---- The guard ---- */

admission *admission_new(const char *route_name)
{
    size_t name_size = strlen(route_name) + 1;
    admission *self = calloc(1, sizeof *self + name_size);
    if (!self || uv_mutex_init(&self->lock) != 0) {
        free(self);
        return NULL;
    }
    memcpy(self->route_name, route_name, name_size);
    again_concurrency_init(&self->guard, NULL);
    return self;
}

void admission_configure(admission *self, const again_concurrency_settings *chosen)
{
    again_concurrency_settings own = *chosen;
    own.queue_timeout = AGAIN_UNLIMITED;
    uv_mutex_lock(&self->lock);
    again_concurrency_configure(&self->guard, &own);
    move_queue_and_unlock(self, NULL, again_now());
}

void admission_free(admission *self)
{
    uv_mutex_destroy(&self->lock);
    free(self);
}

again_concurrency_status admission_read(admission *self)
{
    again_concurrency_status status;
    again_ns now = again_now();
    uv_mutex_lock(&self->lock);
    move_queue(self, NULL, NULL, now);
    again_concurrency_read(&self->guard, &status);
    status.refused += self->expired;
    note_state_and_unlock(self, now);
    return status;
}

bool admission_is_open(const admission *self)
{
    return !self || atomic_load_explicit(&self->is_open, memory_order_relaxed);
}

bool admission_is_limiting(const admission *self)
{
    return self && atomic_load_explicit(&self->is_limiting, memory_order_relaxed);
}

/* ---- A permit ---- */

static again_concurrency *lock_guard(const permit *self)
{
    uv_mutex_lock(&self->admission->lock);
    return &self->admission->guard;
}

/* Refuses the permit if its time to wait is over. Returns when it should check again. */
static again_ns check_and_unlock(permit *self, again_ns now)
{
    admission *all = self->admission;
    again_ns expiry = earlier(time_after(self->queued_at, self->longest_wait), self->work.deadline);
    again_ns due = move_queue(all, self, self->loop, now);
    if (self->is_queued && now >= expiry) {
        again_concurrency_leave(&all->guard, &self->ticket, false, now);
        all->expired++;
        decide(all, self, PERMIT_REFUSED, self->loop);
        move_queue(all, NULL, self->loop, now);
    }
    due = self->is_queued ? earlier(due, expiry) : AGAIN_UNLIMITED;
    note_state_and_unlock(all, now);
    return due;
}

bool permit_request(permit *self, again_ns now, again_ns *check_at)
{
    admission *all = self->admission;
    if (!all || self->is_held)
        return true;
    again_action action =
        again_concurrency_request(lock_guard(self), &self->ticket, &self->work, now);
    self->has_entered = true;
    self->is_held = action == AGAIN_GO;
    self->decision = PERMIT_UNDECIDED;
    if (action != AGAIN_GO)
        self->cause = self->latest_cause = all->cause;
    if (action == AGAIN_STOP) {
        decide(all, self, PERMIT_REFUSED, self->loop);
    } else if (action == AGAIN_WAIT) {
        self->queued_at = now;
        self->is_queued = true;
        LIST_INSERT_HEAD(&all->queued, self, link);
    }
    *check_at = check_and_unlock(self, now);
    return self->is_held;
}

bool permit_take_if_free(permit *self, again_ns now)
{
    if (!self->admission)
        return true;
    self->is_held = again_concurrency_try(lock_guard(self), &self->ticket, &self->work, now);
    self->has_entered = self->is_held;
    move_queue_and_unlock(self->admission, self->loop, now);
    return self->is_held;
}

again_ns permit_check(permit *self, again_ns now)
{
    lock_guard(self);
    return check_and_unlock(self, now);
}

void permit_give_up(permit *self)
{
    if (!self->has_entered)
        return;
    again_ns now = again_now();
    again_concurrency_give_up(lock_guard(self), &self->ticket, now);
    unqueue(self->admission, self);
    move_queue_and_unlock(self->admission, self->loop, now);
}

/* After its ticket is free, no further message can be sent to it. */
static void forget_and_unlock(permit *self, again_ns now)
{
    unqueue(self->admission, self);
    self->decision = PERMIT_UNDECIDED;
    self->awaits_message = self->is_posted;
    self->has_entered = self->is_held = false;
    end_wait(self, now);
    move_queue_and_unlock(self->admission, self->loop, now);
}

void permit_report(permit *self, again_outcome outcome, again_ns now)
{
    if (!self->has_entered)
        return;
    again_concurrency_report(lock_guard(self), &self->ticket, outcome, now);
    forget_and_unlock(self, now);
    /* A call that goes on after this has failed, and it counts towards an outage only once. */
    self->work.has_failed |=
        !(outcome.flags & (AGAIN_HEALTHY | AGAIN_HEALTH_UNKNOWN | AGAIN_THROTTLED));
}

void permit_leave(permit *self)
{
    if (!self->has_entered)
        return;
    again_ns now = again_now();
    again_concurrency_leave(lock_guard(self), &self->ticket, false, now);
    forget_and_unlock(self, now);
}

bool permit_has_pending_decision(const permit *self)
{
    return self->awaits_message;
}
