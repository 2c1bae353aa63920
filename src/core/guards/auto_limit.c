/* Once all of a service's workers are busy, more requests only add latency, in proportion. So the
 * limit is steered to where latency is 1.5 times what it is without a queue. It works in rounds.
 * Each measures the next requests that take the last free place, and then scales the limit.
 *
 * The first round is a test, since rising latency may be the work's own, and then a limit only does
 * harm. It lets in as many requests as would cut the latency of a queue to a third, and
 * queue_test.c judges the result.
 *
 * The latency without a queue changes with the work. So now and then a round dips to half the
 * limit, and measures it anew. So does the next round when latency has clearly fallen. */
#include "auto_limit.h"

#include "../arithmetic.h"

enum { LEAST_LIMIT = 4, FIRST_DRAIN_LIMIT = 8, LARGEST_LIMIT = 1000000 };
enum { SMALLEST_ROUND = 16, LARGEST_ROUND = 64, ROUNDS_BETWEEN_DIPS = 12 };
enum { FLAT_ROUNDS_TO_TRIPLE = 2, HORIZON_IN_LATENCIES = 4 };

#define TARGET 1.5
#define FLAT 1.2    /* latency within this of the unloaded one has not risen */
#define FALLEN 0.85 /* latency below this share of the earlier one has fallen */
#define FAR_FALLEN 0.6
#define LEAST_HORIZON AGAIN_MS(50)

static void begin_round(again_auto_limit *self, limit_stage stage, double limit)
{
    self->stage = stage;
    self->limit = within(limit, LEAST_LIMIT, LARGEST_LIMIT);
    self->round.number = self->round.number % UINT32_MAX + 1;
    self->round.begun = self->round.ended = self->round.answers = self->round.timed = 0;
    self->round.total = self->round.squares = 0;
    self->round.has_slow_end = false;
}

void again_limit_begin_test(again_auto_limit *self, const again_latency_trend *seen,
                            int64_t at_work, uint64_t last_ticket, again_ns now)
{
    *self = (again_auto_limit){.latency = seen->mean, .round.number = self->round.number};
    again_test_begin(&self->test, last_ticket, seen->quickest, seen->throughput, now);
    /* A sudden flood has far more at work than the answers so far can tell of. */
    double explained = seen->throughput * seen->mean;
    begin_round(self, LIMIT_TESTING, within((double)at_work / 3, 0, explained / 2));
}

void again_limit_begin_drain(again_auto_limit *self, double load, double latency)
{
    *self = (again_auto_limit){.latency = latency,
                               .flat_rounds = FLAT_ROUNDS_TO_TRIPLE,
                               .round.number = self->round.number};
    begin_round(self, LIMIT_DRAINING, within(load, FIRST_DRAIN_LIMIT, LARGEST_LIMIT));
}

int64_t again_limit_value(const again_auto_limit *self)
{
    if (self->stage == LIMIT_OFF)
        return AGAIN_UNLIMITED;
    return (int64_t)((self->stage == LIMIT_DIPPING ? self->limit / 2 : self->limit) + 0.5);
}

again_ns again_limit_horizon(const again_auto_limit *self)
{
    return (again_ns)within((double)HORIZON_IN_LATENCIES * self->latency, (double)LEAST_HORIZON,
                            0x1p62);
}

/* Callers wait while a test makes room for its trials, so it does not wait for stragglers. */
bool again_limit_is_too_slow(const again_auto_limit *self, const ticket_state *ticket, again_ns now)
{
    again_ns age = time_between(ticket->began, now);
    if (self->stage == LIMIT_TESTING && ticket->number + CONTROL_GROUP <= self->test.last_earlier)
        return (double)age > self->latency;
    return age > again_limit_horizon(self);
}

again_ns again_limit_verdict_time(const again_auto_limit *self)
{
    return self->stage == LIMIT_TESTING ? again_test_failure_time(&self->test) : AGAIN_UNLIMITED;
}

static int64_t round_size(const again_auto_limit *self)
{
    double least = self->stage == LIMIT_DRAINING ? FIRST_DRAIN_LIMIT : SMALLEST_ROUND;
    return (int64_t)within(self->limit, least, LARGEST_ROUND);
}

void again_limit_measure(again_auto_limit *self, ticket_state *ticket, again_ns now)
{
    if (self->round.begun == round_size(self))
        return;
    ticket->round = self->round.number;
    self->round.begun++;
    if (self->stage == LIMIT_TESTING)
        again_test_note_trial(&self->test, now);
}

static void end_test(again_auto_limit *self, double latency)
{
    if (!again_test_confirms(&self->test, latency)) {
        self->stage = LIMIT_OFF;
        return;
    }
    self->unloaded = self->latency = latency;
    begin_round(self, self->limit > 2 * LEAST_LIMIT ? LIMIT_DIPPING : LIMIT_STEADY, self->limit);
}

/* A round may have missed the rare slow requests, so the widest spread of late is the one kept. */
static void note_spread(again_auto_limit *self, double mean)
{
    double spread = self->round.squares / (double)self->round.timed / (mean * mean) - 1;
    self->spread += spread > self->spread ? spread - self->spread : (spread - self->spread) / 8;
}

/* Whether the round's mean is below `mark` by over two standard errors, which is rarely chance. */
static bool is_surely_below(const again_auto_limit *self, double mean, double mark)
{
    double gap = 1 - mean / mark;
    return gap > 0 && gap * gap > 4 * self->spread / (double)self->round.timed;
}

/* If latency falls far, there may still be a queue, so the limit is halved again. If it is far
 * higher even at half the limit, the work itself has changed, and the service may have room for
 * much more. Smaller differences are mostly chance. */
static void end_dip(again_auto_limit *self, double latency)
{
    if (latency < FAR_FALLEN * self->unloaded && self->limit > 4 * LEAST_LIMIT) {
        self->unloaded = self->latency = latency;
        begin_round(self, LIMIT_DIPPING, self->limit / 2);
        return;
    }
    bool has_changed = latency > 2 * self->unloaded;
    bool had_no_queue = latency > FALLEN * self->latency;
    self->unloaded = has_changed ? latency : (self->unloaded + latency) / 2;
    self->flat_rounds = has_changed && had_no_queue ? FLAT_ROUNDS_TO_TRIPLE : 0;
    self->rounds = 0;
    begin_round(self, LIMIT_STEADY,
                self->limit * within(TARGET * self->unloaded / self->latency, 0.5, TARGET));
}

/* One round is a small sample, so the limit moves only half way to what a slow one suggests. */
static void end_round(again_auto_limit *self, double latency)
{
    if (self->unloaded == 0)
        self->unloaded = latency;
    if (is_surely_below(self, latency, FALLEN * self->unloaded)) {
        self->unloaded = self->latency = latency;
        self->flat_rounds = 0;
        begin_round(self, LIMIT_DIPPING, self->limit);
        return;
    }
    bool was_tripled = self->flat_rounds > FLAT_ROUNDS_TO_TRIPLE;
    bool is_flat = latency < FLAT * self->unloaded;
    double factor = within(TARGET * self->unloaded / latency, 1.0 / 3, TARGET);
    self->latency = latency;
    self->flat_rounds = is_flat ? (int)min64(self->flat_rounds, FLAT_ROUNDS_TO_TRIPLE) + 1 : 0;
    if (self->flat_rounds > FLAT_ROUNDS_TO_TRIPLE)
        begin_round(self, self->stage, 3 * self->limit);
    else if (was_tripled)
        begin_round(self, LIMIT_STEADY, self->limit * factor);
    else if (factor < 0.5 || ++self->rounds >= ROUNDS_BETWEEN_DIPS)
        begin_round(self, LIMIT_DIPPING, self->limit);
    else
        begin_round(self, LIMIT_STEADY, self->limit * (1 + factor) / 2);
}

/* Quick failures show no queue, and must not keep waiting those requests that would succeed. If
 * all of them fail, another outage begins. */
static void end_round_without_answer(again_auto_limit *self)
{
    bool may_grow = self->stage == LIMIT_DRAINING && !self->round.has_slow_end;
    begin_round(self, self->stage, may_grow ? 3 * self->limit : self->limit);
}

void again_limit_end_work(again_auto_limit *self, ticket_state *ticket, bool was_answered,
                          again_ns now)
{
    again_ns latency = max64(time_between(ticket->began, now), 1);
    bool is_measured = ticket->round == self->round.number;
    ticket->round = 0;
    if (was_answered && self->stage == LIMIT_TESTING)
        again_test_note_answer(&self->test, ticket, is_measured, now);
    if (!is_measured)
        return;
    bool is_overdue = latency > again_limit_horizon(self);
    self->round.answers += was_answered;
    self->round.has_slow_end |= is_overdue || ticket->phase == TICKET_GIVEN_UP;
    if (was_answered || is_overdue) {
        self->round.timed++;
        self->round.total += (double)latency;
        self->round.squares += (double)latency * (double)latency;
    }
    if (++self->round.ended < round_size(self))
        return;
    if (self->round.answers == 0) {
        end_round_without_answer(self);
        return;
    }
    double mean = self->round.total / (double)self->round.timed;
    note_spread(self, mean);
    if (self->stage == LIMIT_TESTING)
        end_test(self, mean);
    else if (self->stage == LIMIT_DIPPING)
        end_dip(self, mean);
    else
        end_round(self, mean);
}
