#include "server.h"

#define ANSWER_TIME AGAIN_MS(10)

/* Returns when the attempt is served. As in a real queue, it is served even if its client has
 * given up by then. */
static again_ns wait_in_queue(server *self, again_ns now)
{
    again_ns served = self->busy_until > now ? self->busy_until : now;
    self->busy_until = served + (again_ns)(1e9 / capacity_at(self->scene, served));
    return served;
}

static bool take_token(server *self, again_ns now)
{
    double capacity = capacity_at(self->scene, now);
    if (capacity == 0)
        return true;
    double size = self->scene->burst;
    self->tokens = fmin(self->tokens + capacity * in_seconds(now - self->tokens_counted), size);
    self->tokens_counted = now;
    if (self->tokens < 1)
        return false;
    self->tokens--;
    return true;
}

/* Headers give whole seconds, so the time to the next window is rounded up. */
static void answer_by_window(server *self, exchange *attempt, again_ns now)
{
    const scenario *scene = self->scene;
    if (now / scene->window != self->window) {
        self->window = now / scene->window;
        self->used = 0;
    }
    int64_t size = llround(burst_of(scene));
    again_ns left =
        AGAIN_SECONDS(1) * (again_ns)ceil(in_seconds(scene->window - now % scene->window));
    bool is_admitted = self->used < size;
    self->used += is_admitted;
    attempt->answer = is_admitted ? again_from_http(SERVED, 0) : again_from_http(THROTTLED, left);
    attempt->remaining = size - self->used;
    attempt->reset_after = scene->tells_quota ? left : 0;
}

static again_ns message_time(server *self)
{
    return (again_ns)(fabs(random_normal(&self->random, 10, 2)) * 1e6);
}

/* Four messages: a read, its reply, a write that needs the version unchanged, and its reply. */
static again_ns advance_update(server *self, exchange *attempt, again_ns now)
{
    int arrived = attempt->messages++;
    if (arrived == 1)
        attempt->version_read = self->version;
    if (arrived == 3) {
        bool current = attempt->version_read == self->version;
        self->version += current;
        attempt->answer = (again_outcome){.verdict = current ? AGAIN_OK : AGAIN_TRANSIENT};
    }
    return now + message_time(self);
}

static int random_status(server *self)
{
    return random_uniform(&self->random) < self->scene->errors ? UNAVAILABLE : SERVED;
}

static int status_for(server *self, again_ns now)
{
    switch (self->scene->server) {
    case SERVER_DOWN:
        return is_within(fault_period(self->scene), now) ? random_status(self) : SERVED;
    case SERVER_DEAD:
        return UNAVAILABLE;
    case SERVER_FLAKY:
        return random_status(self);
    default:
        return SERVED;
    }
}

static void answer(server *self, exchange *attempt, again_ns now)
{
    if (self->scene->server == SERVER_WINDOWED)
        answer_by_window(self, attempt, now);
    else if (self->scene->server == SERVER_THROTTLING && !take_token(self, now))
        attempt->answer = again_from_http(THROTTLED, self->scene->retry_after);
    else
        attempt->answer = again_from_http(status_for(self, now), 0);
}

/* The request and the reply each take half of the round trip, give or take a fifth. So attempts
 * that are sent together arrive in any order. */
static again_ns advance_round_trip(server *self, exchange *attempt, again_ns now)
{
    if (attempt->messages++ == 1)
        answer(self, attempt, now);
    return now + (again_ns)((double)BATCH_ROUND_TRIP * (0.4 + 0.2 * random_uniform(&self->random)));
}

again_ns server_advance(server *self, exchange *attempt, again_ns now)
{
    if (self->scene->server == SERVER_VERSIONED)
        return advance_update(self, attempt, now);
    if (is_batch(self->scene))
        return advance_round_trip(self, attempt, now);
    answer(self, attempt, now);
    return (self->scene->server == SERVER_QUEUE ? wait_in_queue(self, now) : now) + ANSWER_TIME;
}
