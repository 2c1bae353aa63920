/* Each worker has endpoints of its own, with their connections. Their health is kept here, once for
 * all workers, under one mutex.
 *
 * An endpoint that cannot be reached, or that keeps failing while others answer, is ejected: it is
 * taken out of service. Now and then it gets one real request, a trial, to see if it has recovered.
 *
 * A choice has three steps. An ejected endpoint that is due a trial gets the request. Otherwise the
 * candidates are ranked by whether they are in service, whether they have asked for a pause, and
 * whether this call has tried them. Of the best rank two are drawn at random, and the healthier one
 * wins.
 *
 * An endpoint is judged only by comparison with the others. If all fail or all are slow, the fault
 * is the service's or the requests', and moving the load to a few endpoints would make it worse. */
#include "upstream/balancer.h"

#include "net/loop.h"

#include <math.h>
#include <stdlib.h>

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

enum { RECENT_LATENCIES = 3, SLOW_FACTOR = 4, AVOID_FACTOR = 20 };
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

/* An endpoint that comes and goes must not flood stderr. */
#define ANNOUNCEMENT_INTERVAL AGAIN_SECONDS(10)

struct endpoint_health {
    balancer *balancer;
    LIST_ENTRY(endpoint_health) link;
    unsigned holders;
    uint64_t id;
    address_text name;
    origin_text upstream;

    int64_t attempts, all_failures, ejections;
    bool is_out, was_announced_out;
    again_ns may_announce_at;

    uint64_t last_refusal; /* the balancer's count when a connection to it last failed */
    int64_t in_flight, tunnels;
    again_ns answered_at;

    int64_t failures; /* in a row */
    again_ns first_failed_at, last_failed_at;
    double failure_share; /* of its recent attempts */

    again_ns latencies[RECENT_LATENCIES]; /* the latest first */
    again_ns peak_latency, measured_at;
    again_ns usual_answer, slowest_answer; /* these leave out attempts that were given up */

    double rejection_share; /* of its recent answers */
    again_ns rejected_at;   /* 0 unless its latest answer was a rejection */

    /* Attempts that were given up, and during which it answered nothing at all. */
    struct silence {
        int64_t give_ups;
        again_ns began, last_give_up, longest_wait, avoided_for;
    } silence;

    again_ns paused_at, paused_until; /* as its Retry-After asked */

    /* How long connecting has gone on in vain since it was last reached, and until when. */
    again_ns connect_wait, connect_waited_until;

    bool is_ejected;
    bool is_unreachable; /* its last attempt could not connect */
    again_ns ejected_at, trial_at;
    again_ns trial_wait; /* before jitter */

    int probe_failures; /* in a row */
    again_ns probed_at;
};

struct balancer {
    atomic_int holders; /* its owner and its endpoints, whose connections may close later */
    uv_mutex_t lock;
    LIST_HEAD(, endpoint_health) endpoints;
    uint64_t last_id, refusals;
    unsigned short random[3];
};

balancer *balancer_new(uint64_t seed)
{
    balancer *self = calloc(1, sizeof *self);
    if (!self || uv_mutex_init(&self->lock) != 0) {
        free(self);
        return NULL;
    }
    self->holders = 1;
    memcpy(self->random, &seed, sizeof self->random);
    return self;
}

void balancer_free(balancer *self)
{
    if (!self || --self->holders > 0)
        return;
    uv_mutex_destroy(&self->lock);
    free(self);
}

endpoint_health *balancer_join(balancer *self, const origin *name, const address *at)
{
    endpoint_health wanted = {
        .balancer = self, .name = address_format(at), .upstream = origin_format(name)};
    uv_mutex_lock(&self->lock);
    endpoint_health *one = LIST_FIRST(&self->endpoints);
    while (one && (strcmp(one->name.text, wanted.name.text) != 0 ||
                   strcmp(one->upstream.text, wanted.upstream.text) != 0))
        one = LIST_NEXT(one, link);
    if (!one && (one = malloc(sizeof *one))) {
        *one = wanted;
        one->id = ++self->last_id;
        LIST_INSERT_HEAD(&self->endpoints, one, link);
    }
    if (one) {
        one->holders++;
        self->holders++;
    }
    uv_mutex_unlock(&self->lock);
    return one;
}

void health_leave(endpoint_health *self)
{
    balancer *all = self->balancer;
    uv_mutex_lock(&all->lock);
    if (--self->holders == 0) {
        LIST_REMOVE(self, link);
        free(self);
    }
    uv_mutex_unlock(&all->lock);
    balancer_free(all);
}

const char *health_name(const endpoint_health *self)
{
    return self->name.text;
}

static again_ns longer(again_ns one, again_ns other)
{
    return one > other ? one : other;
}

/* ---- Remembering ---- */

/* The time to an answer's head. For an attempt that was given up, the true time is longer. */
static void note_latency(endpoint_health *self, again_ns latency, bool was_given_up, again_ns now)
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

/* A rejection often takes no work, so it does not show how quickly the endpoint serves. */
static void note_kind_of_answer(endpoint_health *self, bool is_rejection, again_ns latency,
                                again_ns now)
{
    self->rejected_at = is_rejection ? now : 0;
    self->rejection_share += (is_rejection - self->rejection_share) / REJECTION_WINDOW;
    if (self->rejection_share < CHANCE_OF_COINCIDENCE)
        self->rejection_share = 0;
    if (is_rejection)
        return;
    note_latency(self, latency, false, now);
    self->usual_answer +=
        (latency - self->usual_answer) / (self->usual_answer ? AVERAGING_WINDOW : 1);
    self->slowest_answer =
        longer(latency, self->slowest_answer - self->slowest_answer / SLOWEST_ANSWER_WINDOW);
}

static void note_answer(endpoint_health *self, bool is_rejection, again_ns began, again_ns now)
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

static void note_failure(endpoint_health *self, again_ns now)
{
    if (self->failures++ == 0)
        self->first_failed_at = now;
    self->last_failed_at = now;
    self->failure_share += (1 - self->failure_share) / AVERAGING_WINDOW;
}

/* An answer to another request in the meantime shows that only this one was slow. The time for
 * which a silent endpoint is avoided doubles with each further chance that it misses. */
static void note_give_up(endpoint_health *self, again_ns began, again_ns now)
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
    run->avoided_for = earlier(run->avoided_for, LONGEST_AVOIDANCE);
    run->last_give_up = now;
}

/* Attempts that wait side by side count that time once. True if the endpoint has by now had long
 * enough to count as unreachable. */
static bool note_connect_timeout(endpoint_health *self, again_ns began, again_ns now)
{
    self->connect_wait += longer(0, now - longer(began, self->connect_waited_until));
    self->connect_waited_until = longer(self->connect_waited_until, now);
    return self->connect_wait >= LONGEST_CONNECT;
}

/* ---- Comparing ---- */

/* Whether it keeps failing while `other` answers, so that the fault is its own. */
static bool fails_unlike(const endpoint_health *self, const endpoint_health *other)
{
    return self->failures >= FAILURES_TO_EJECT && !other->is_ejected && other->failures == 0 &&
           other->answered_at >= self->first_failed_at &&
           pow(other->failure_share, (double)self->failures) < CHANCE_OF_COINCIDENCE;
}

/* Counting requests in flight finds a slow endpoint only under load. So one whose quickest recent
 * answer took far longer than another's slowest is avoided for a while, and then measured anew. */
static bool is_much_slower(const endpoint_health *self, const endpoint_health *other, again_ns now)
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
static int64_t load_of(const endpoint_health *self, again_ns now)
{
    return self->in_flight + self->tunnels +
           (now - self->last_failed_at < FAILURE_WEIGHS_FOR ? self->failures : 0);
}

/* Clients that leave before the timeout turn a hang into no failure at all. */
static bool hangs_alone(const endpoint_health *self, const endpoint_health *other, again_ns now)
{
    const struct silence *run = &self->silence;
    return run->give_ups >= GIVE_UPS_TO_AVOID && now - run->last_give_up < run->avoided_for &&
           other->silence.give_ups < GIVE_UPS_TO_AVOID && other->failures == 0 &&
           other->answered_at >= run->began && run->longest_wait > 2 * other->usual_answer;
}

/* A replica with a broken deployment says 404, 401 or 429 at once, and so looks idle. It is passed
 * over if it accepts less than half the share of its requests that the other does. */
static bool rejects_alone(const endpoint_health *self, const endpoint_health *other, again_ns now)
{
    return self->rejected_at && now - self->rejected_at < FAILURE_WEIGHS_FOR &&
           other->failures == 0 && other->silence.give_ups < GIVE_UPS_TO_AVOID &&
           1 - self->rejection_share + REJECTION_MARGIN < (1 - other->rejection_share) / 2;
}

static bool seems_broken(const endpoint_health *self, const endpoint_health *other, again_ns now)
{
    return hangs_alone(self, other, now) || rejects_alone(self, other, now);
}

/* Whether a request is better off at `self` than at `other`. */
static bool is_better(const endpoint_health *self, const endpoint_health *other, again_ns now)
{
    if (seems_broken(self, other, now))
        return false;
    if (seems_broken(other, self, now))
        return true;
    if (is_much_slower(self, other, now))
        return false;
    return is_much_slower(other, self, now) || load_of(self, now) < load_of(other, now);
}

/* ---- In and out of service ---- */

static bool is_paused(const endpoint_health *self, again_ns now)
{
    return self->paused_until && now < self->paused_until;
}

/* It also schedules the next trial, so a trial that fails or hangs needs no report. */
static void begin_trial(endpoint_health *self, again_ns now)
{
    double jitter = erand48(self->balancer->random);
    again_ns wait = self->trial_wait ? 2 * self->trial_wait : FIRST_TRIAL_WAIT;
    self->trial_wait = wait < LONGEST_TRIAL_WAIT ? wait : LONGEST_TRIAL_WAIT;
    self->trial_at = now + (again_ns)((double)self->trial_wait * (1 + jitter / 2));
}

/* Ends an ejection, and forgets the failures that led to it. */
static void end_ejection(endpoint_health *self)
{
    self->is_ejected = self->is_unreachable = false;
    self->failures = self->trial_wait = self->connect_wait = 0;
}

static bool fails_probes(const endpoint_health *self, again_ns now)
{
    return self->probe_failures >= PROBES_TO_EJECT && now - self->probed_at < PROBE_COUNTS_FOR;
}

static bool is_in_service(const endpoint_health *self, again_ns now)
{
    return !self->is_ejected && !fails_probes(self, now);
}

/* Whether it is ejected, and this request should find out if it has recovered. */
static bool is_due_trial(const endpoint_health *self, bool is_write, again_ns now)
{
    return self->is_ejected && !fails_probes(self, now) && !is_paused(self, now) &&
           now >= self->trial_at + (is_write ? WAIT_FOR_A_READ : 0);
}

/* ---- Choosing ---- */

/* A lower rank is better. A pause adds RANK_PAUSED, and being out of service adds RANK_OUT. */
enum {
    RANK_UNTRIED,
    RANK_TRIED,
    RANK_TRIED_LAST,
    RANK_PAUSED,
    RANK_OUT = 2 * RANK_PAUSED,
    RANK_NONE = 2 * RANK_OUT
};

/* If most endpoints ask for a pause, the cause is the service or one kind of request. Sending all
 * new calls to the few that are left would overload those. */
static bool are_most_paused(endpoint_health *const *candidates, size_t count, again_ns now)
{
    size_t paused = 0;
    for (size_t i = 0; i < count; i++)
        paused += is_paused(candidates[i], now);
    return 2 * paused > count;
}

static int rank_of(const endpoint_health *one, const endpoint_search *search, bool heeds_pauses,
                   again_ns now)
{
    if (one->last_refusal > search->refusals_before)
        return RANK_NONE;
    int rank = is_in_service(one, now) ? 0 : RANK_OUT;
    if (heeds_pauses && is_paused(one, now))
        rank += RANK_PAUSED;
    const uint64_t *ids = search->tried->ids;
    for (size_t i = 0; i < REMEMBERED_ENDPOINTS && ids[i]; i++)
        if (ids[i] == one->id)
            return rank + (i == 0 ? RANK_TRIED_LAST : RANK_TRIED);
    return rank + RANK_UNTRIED;
}

static size_t draw(balancer *self, size_t count)
{
    return (size_t)(erand48(self->random) * (double)count);
}

static size_t choose(balancer *self, endpoint_health *const *candidates, size_t count,
                     const endpoint_search *search, again_ns now)
{
    size_t best[MOST_ENDPOINTS], best_count = 0, due_trial = count;
    int best_rank = RANK_NONE - 1;
    bool heeds_pauses = search->tried->ids[0] || !are_most_paused(candidates, count, now);
    for (size_t i = 0; i < count; i++) {
        int rank = rank_of(candidates[i], search, heeds_pauses, now);
        if (rank < best_rank) {
            best_rank = rank;
            best_count = 0;
        }
        if (rank == best_rank)
            best[best_count++] = i;
        if (is_due_trial(candidates[i], search->is_write, now))
            due_trial = i;
    }
    /* A retry or a hedge is never the trial. And if all are out, all are used anyway. */
    if (due_trial < count && !search->tried->ids[0] && best_rank < RANK_OUT) {
        begin_trial(candidates[due_trial], now);
        return due_trial;
    }
    if (best_count < 2)
        return best_count ? best[0] : count;
    size_t first = draw(self, best_count);
    size_t one = best[first], other = best[(first + 1 + draw(self, best_count - 1)) % best_count];
    return is_better(candidates[other], candidates[one], now) ? other : one;
}

size_t balancer_choose(balancer *self, endpoint_health *const *candidates, size_t count,
                       endpoint_search *search, again_ns now)
{
    uv_mutex_lock(&self->lock);
    if (!search->has_begun)
        search->refusals_before = self->refusals;
    search->has_begun = true;
    search->chosen_at = now;
    size_t index = choose(self, candidates, count, search, now);
    if (index < count) {
        endpoint_health *chosen = candidates[index];
        uint64_t *ids = search->tried->ids;
        memmove(ids + 1, ids, (REMEMBERED_ENDPOINTS - 1) * sizeof *ids);
        ids[0] = chosen->id;
        chosen->in_flight++;
        chosen->attempts++;
    }
    uv_mutex_unlock(&self->lock);
    return index;
}

/* ---- Reports ---- */

/* Unlocks, and prints a line if the endpoint has left service or come back. A lone endpoint is used
 * either way, so nothing is printed for it. */
static void unlock_and_announce(endpoint_health *self, const char *cause, again_ns now)
{
    bool is_out = !is_in_service(self, now);
    bool has_others = LIST_NEXT(LIST_FIRST(&self->balancer->endpoints), link) != NULL;
    bool has_left = is_out && !self->is_out;
    bool says_out = has_left && has_others && now >= self->may_announce_at;
    bool says_back = !is_out && self->was_announced_out;
    self->is_out = is_out;
    self->ejections += has_left;
    if (says_out || says_back)
        self->was_announced_out = says_out;
    if (says_out)
        self->may_announce_at = now + ANNOUNCEMENT_INTERVAL;
    uv_mutex_unlock(&self->balancer->lock);
    if (says_out)
        say("endpoint %s is out of service: %s", self->name.text, cause);
    else if (says_back)
        say("endpoint %s is back in service", self->name.text);
}

static bool fails_alone(const endpoint_health *self)
{
    for (const endpoint_health *other = LIST_FIRST(&self->balancer->endpoints); other;
         other = LIST_NEXT(other, link))
        if (fails_unlike(self, other))
            return true;
    return false;
}

static bool is_answer(endpoint_report report)
{
    return report == REPORT_ANSWERED || report == REPORT_REJECTED;
}

/* Ejects the endpoint or puts it back. One that fails no more than the others is put back, even
 * after a failed trial. An attempt that began before the ejection says nothing about recovery, and
 * is ignored. */
static void update_ejection(endpoint_health *self, endpoint_report report, again_ns began,
                            again_ns now)
{
    if (self->is_ejected && began < self->ejected_at)
        return;
    self->is_unreachable = report == REPORT_UNREACHABLE;
    bool is_bad = self->is_unreachable || (!is_answer(report) && fails_alone(self));
    if (is_bad && !self->is_ejected) {
        self->ejected_at = now;
        begin_trial(self, now);
    }
    self->is_ejected = is_bad;
}

void health_report(endpoint_health *self, const endpoint_search *search, endpoint_report report,
                   const char *cause, again_ns now)
{
    again_ns began = search->chosen_at;
    uv_mutex_lock(&self->balancer->lock);
    self->in_flight--;
    if (report == REPORT_CONNECT_TIMED_OUT)
        report = note_connect_timeout(self, began, now) ? REPORT_UNREACHABLE : REPORT_ABANDONED;
    if (report == REPORT_TIMED_OUT || report == REPORT_ABANDONED)
        note_latency(self, now - began, true, now);
    if (report == REPORT_ABANDONED)
        note_give_up(self, began, now);
    if (report == REPORT_UNREACHABLE)
        self->last_refusal = ++self->balancer->refusals;
    if (!is_answer(report) && report != REPORT_ABANDONED) {
        note_failure(self, now);
        self->all_failures++;
    }
    if (report != REPORT_ABANDONED)
        update_ejection(self, report, began, now);
    if (is_answer(report))
        note_answer(self, report == REPORT_REJECTED, began, now);
    unlock_and_announce(self, cause, now);
}

void health_pause(endpoint_health *self, again_ns wait, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    self->paused_at = now;
    self->paused_until = now + earlier(wait, LONGEST_PAUSE);
    uv_mutex_unlock(&self->balancer->lock);
}

bool health_is_available(endpoint_health *self, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    bool is_available = is_in_service(self, now) && !is_paused(self, now);
    uv_mutex_unlock(&self->balancer->lock);
    return is_available;
}

bool health_is_good(endpoint_health *self, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    bool is_good = self->failures == 0 && is_in_service(self, now) && !is_paused(self, now);
    uv_mutex_unlock(&self->balancer->lock);
    return is_good;
}

bool health_is_overdue(endpoint_health *self, const endpoint_search *search, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    again_ns slowest = self->slowest_answer;
    uv_mutex_unlock(&self->balancer->lock);
    return now - search->chosen_at >
           (slowest ? 2 * slowest + OVERDUE_MARGIN : OVERDUE_WITH_NO_HISTORY);
}

endpoint_status health_read(endpoint_health *self, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    endpoint_status status = {.upstream = self->upstream.text,
                              .name = self->name.text,
                              .is_in_service = is_in_service(self, now),
                              .in_flight = self->in_flight,
                              .attempts = self->attempts,
                              .failures = self->all_failures,
                              .ejections = self->ejections};
    uv_mutex_unlock(&self->balancer->lock);
    return status;
}

/* The health page can work while real requests fail. So a good probe ends an ejection only if that
 * was for a failure to connect. */
void health_note_probe(endpoint_health *self, bool is_healthy, const char *cause, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    if (is_healthy)
        self->probe_failures = 0;
    else if (self->probed_at == 0) /* it is new, and probably still starting */
        self->probe_failures = PROBES_TO_EJECT;
    else if (self->probe_failures < PROBES_TO_EJECT)
        self->probe_failures++;
    self->probed_at = now;
    if (is_healthy && self->is_unreachable)
        end_ejection(self);
    unlock_and_announce(self, cause, now);
}

void health_restore(endpoint_health *self, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    end_ejection(self);
    unlock_and_announce(self, "", now);
}

void health_count_tunnels(endpoint_health *self, int change)
{
    uv_mutex_lock(&self->balancer->lock);
    self->tunnels += change;
    uv_mutex_unlock(&self->balancer->lock);
}
