/* An endpoint is judged only by comparison with the others. If all fail or all are slow, the fault
 * is the service's or the requests', and moving the load to a few endpoints would make it worse. */
#include "upstream/health.h"

#include <math.h>
#include <string.h>

enum { FAILURES_TO_EJECT = 5, PROBES_TO_EJECT = 2 };
/* A run of failures counts as the endpoint's fault if the chance of such a run, at another
 * endpoint's rate of failure, is below this. */
#define CHANCE_OF_COINCIDENCE 1e-6
/* The share of failures and the peak latency reflect about this many attempts. */
enum { AVERAGING_WINDOW = 32 };
/* For this long, each failure in a row weighs as much as a request in flight. */
#define FAILURE_WEIGHS_FOR AGAIN_SECONDS(1)

/* Jitter adds up to a half, so a trial comes after 1 to 30 s. */
#define FIRST_TRIAL_WAIT AGAIN_SECONDS(1)
#define LONGEST_TRIAL_WAIT AGAIN_SECONDS(20)
/* A read that fails can be retried, so a write is the trial only if no read comes for this long. */
#define WAIT_FOR_A_READ AGAIN_SECONDS(1)
/* Probes can stop, as after a reload, and their verdict must not outlast them. */
#define PROBE_COUNTS_FOR AGAIN_SECONDS(5)

enum { SLOW_FACTOR = 4, AVOID_FACTOR = 20 };
#define SLOW_MARGIN AGAIN_MS(20)
#define LONGEST_AVOIDANCE AGAIN_SECONDS(30)

enum { GIVE_UPS_TO_AVOID = 3, FIRST_AVOIDANCE_FACTOR = 5 };
#define SHORTEST_AVOIDANCE AGAIN_SECONDS(1)

/* The slowest answer is remembered for long, since a slow kind of request may be rare. */
enum { REJECTION_WINDOW = 16, SLOWEST_ANSWER_WINDOW = 256 };
/* Chance alone gives two endpoints shares of rejections that differ by about this much. */
#define REJECTION_MARGIN 0.1
#define OVERDUE_MARGIN AGAIN_MS(100)
#define OVERDUE_WITH_NO_HISTORY AGAIN_SECONDS(5)

#define LONGEST_CONNECT AGAIN_SECONDS(1)
/* A mistaken Retry-After must not cost the service a replica for a day. */
#define LONGEST_PAUSE AGAIN_SECONDS(300)

static again_ns longer(again_ns one, again_ns other)
{
    return one > other ? one : other;
}

static again_ns shorter(again_ns one, again_ns other)
{
    return one < other ? one : other;
}

/* A rejection often takes no work, so it does not show how quickly the endpoint serves. */
static void note_kind_of_answer(health *self, bool is_rejection, again_ns latency, again_ns now)
{
    self->rejected_at = is_rejection ? now : 0;
    self->rejection_share += (is_rejection - self->rejection_share) / REJECTION_WINDOW;
    if (self->rejection_share < CHANCE_OF_COINCIDENCE)
        self->rejection_share = 0;
    if (is_rejection)
        return;
    health_note_latency(self, latency, false, now);
    self->usual_answer +=
        (latency - self->usual_answer) / (self->usual_answer ? AVERAGING_WINDOW : 1);
    self->slowest_answer =
        longer(latency, self->slowest_answer - self->slowest_answer / SLOWEST_ANSWER_WINDOW);
}

void health_note_answer(health *self, bool is_rejection, again_ns began, again_ns now)
{
    note_kind_of_answer(self, is_rejection, now - began, now);
    if (began > self->paused_at)
        self->paused_until = 0;
    self->silence = (struct silence){0};
    self->connect_wait = 0;
    self->answered_at = now;
    self->failures = 0;
    self->failure_share -= self->failure_share / AVERAGING_WINDOW;
    if (self->failure_share < CHANCE_OF_COINCIDENCE) /* tiny numbers are slow to compute with */
        self->failure_share = 0;
    self->trial_wait = self->is_ejected ? self->trial_wait : 0;
}

void health_note_failure(health *self, again_ns now)
{
    if (self->failures++ == 0)
        self->first_failed_at = now;
    self->last_failed_at = now;
    self->failure_share += (1 - self->failure_share) / AVERAGING_WINDOW;
}

/* An answer to another request in the meantime shows that only this one was slow. The time for
 * which a silent endpoint is avoided doubles with each further chance that it misses. */
void health_note_give_up(health *self, again_ns began, again_ns now)
{
    struct silence *run = &self->silence;
    if (self->answered_at > began)
        return;
    if (run->give_ups++ == 0)
        run->began = began;
    run->longest_wait = longer(run->longest_wait, now - began);
    if (run->give_ups <= GIVE_UPS_TO_AVOID)
        run->avoided_for = longer(SHORTEST_AVOIDANCE, FIRST_AVOIDANCE_FACTOR * run->longest_wait);
    else if (began >= run->last_give_up)
        run->avoided_for *= 2;
    run->avoided_for = shorter(run->avoided_for, LONGEST_AVOIDANCE);
    run->last_give_up = now;
}

/* Attempts that wait side by side count that time once. */
bool health_note_connect_timeout(health *self, again_ns began, again_ns now)
{
    self->connect_wait += longer(0, now - longer(began, self->connect_waited_until));
    self->connect_waited_until = longer(self->connect_waited_until, now);
    return self->connect_wait >= LONGEST_CONNECT;
}

void health_note_latency(health *self, again_ns latency, bool was_given_up, again_ns now)
{
    if (was_given_up && latency < self->latencies[0])
        return;
    memmove(self->latencies + 1, self->latencies, (RECENT_LATENCIES - 1) * sizeof(again_ns));
    self->latencies[0] = latency;
    self->measured_at = now;
    self->peak_latency -= self->peak_latency / AVERAGING_WINDOW;
    if (latency > self->peak_latency)
        self->peak_latency = latency;
}

void health_note_probe(health *self, bool is_healthy, again_ns now)
{
    if (is_healthy)
        self->probe_failures = 0;
    else if (self->probed_at == 0) /* it is new, and probably still starting */
        self->probe_failures = PROBES_TO_EJECT;
    else if (self->probe_failures < PROBES_TO_EJECT)
        self->probe_failures++;
    self->probed_at = now;
}

bool health_is_overdue(const health *self, again_ns waited)
{
    return waited > (self->slowest_answer ? 2 * self->slowest_answer + OVERDUE_MARGIN
                                          : OVERDUE_WITH_NO_HISTORY);
}

bool health_fails_alone(const health *self, const health *other)
{
    return self->failures >= FAILURES_TO_EJECT && !other->is_ejected && other->failures == 0 &&
           other->answered_at >= self->first_failed_at &&
           pow(other->failure_share, (double)self->failures) < CHANCE_OF_COINCIDENCE;
}

/* Counting requests in flight finds a slow endpoint only under load. So one whose quickest recent
 * answer took far longer than another's slowest is avoided for a while, and then measured anew. */
static bool is_much_slower(const health *self, const health *other, again_ns now)
{
    again_ns quickest = self->latencies[0];
    for (int i = 1; i < RECENT_LATENCIES; i++)
        quickest = self->latencies[i] < quickest ? self->latencies[i] : quickest;
    again_ns age = now - self->measured_at;
    return other->peak_latency > 0 && other->failures == 0 &&
           quickest > SLOW_FACTOR * other->peak_latency + SLOW_MARGIN && age < LONGEST_AVOIDANCE &&
           age / AVOID_FACTOR < quickest;
}

/* An endpoint that fails at once has nothing in flight, and would otherwise look the best. */
static int64_t load_of(const health *self, again_ns now)
{
    return self->in_flight + (now - self->last_failed_at < FAILURE_WEIGHS_FOR ? self->failures : 0);
}

/* Clients that leave before the timeout turn a hang into no failure at all. */
static bool hangs_alone(const health *self, const health *other, again_ns now)
{
    const struct silence *run = &self->silence;
    return run->give_ups >= GIVE_UPS_TO_AVOID && now - run->last_give_up < run->avoided_for &&
           other->silence.give_ups < GIVE_UPS_TO_AVOID && other->failures == 0 &&
           other->answered_at >= run->began && run->longest_wait > 2 * other->usual_answer;
}

/* A replica with a broken deployment says 404 or 401 at once, and so looks idle. It is passed over
 * if it accepts less than half the share of its requests that the other does. */
static bool rejects_alone(const health *self, const health *other, again_ns now)
{
    return self->rejected_at && now - self->rejected_at < FAILURE_WEIGHS_FOR &&
           other->failures == 0 && other->silence.give_ups < GIVE_UPS_TO_AVOID &&
           1 - self->rejection_share + REJECTION_MARGIN < (1 - other->rejection_share) / 2;
}

static bool seems_broken(const health *self, const health *other, again_ns now)
{
    return hangs_alone(self, other, now) || rejects_alone(self, other, now);
}

bool health_is_better(const health *self, const health *other, again_ns now)
{
    if (seems_broken(self, other, now))
        return false;
    if (seems_broken(other, self, now))
        return true;
    if (is_much_slower(self, other, now))
        return false;
    return is_much_slower(other, self, now) || load_of(self, now) < load_of(other, now);
}

void health_pause(health *self, again_ns wait, again_ns now)
{
    self->paused_at = now;
    self->paused_until = now + shorter(wait, LONGEST_PAUSE);
}

bool health_is_paused(const health *self, again_ns now)
{
    return self->paused_until && now < self->paused_until;
}

void health_begin_trial(health *self, double jitter, again_ns now)
{
    again_ns wait = self->trial_wait ? 2 * self->trial_wait : FIRST_TRIAL_WAIT;
    self->trial_wait = wait < LONGEST_TRIAL_WAIT ? wait : LONGEST_TRIAL_WAIT;
    self->trial_at = now + (again_ns)((double)self->trial_wait * (1 + jitter / 2));
}

void health_eject(health *self, double jitter, again_ns now)
{
    self->is_ejected = true;
    self->ejected_at = now;
    health_begin_trial(self, jitter, now);
}

void health_restore(health *self)
{
    self->is_ejected = self->is_unreachable = false;
    self->failures = self->trial_wait = self->connect_wait = 0;
}

static bool fails_probes(const health *self, again_ns now)
{
    return self->probe_failures >= PROBES_TO_EJECT && now - self->probed_at < PROBE_COUNTS_FOR;
}

bool health_is_in_service(const health *self, again_ns now)
{
    return !self->is_ejected && !fails_probes(self, now);
}

bool health_is_due_trial(const health *self, bool is_write, again_ns now)
{
    return self->is_ejected && !fails_probes(self, now) && !health_is_paused(self, now) &&
           now >= self->trial_at + (is_write ? WAIT_FOR_A_READ : 0);
}
