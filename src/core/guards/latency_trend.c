/* Answers are grouped into short windows. Latency takes a step up when even the quickest answer of
 * a window is clearly slower than the mean was at the step before. A queue delays every request
 * more and more, so it makes step after step. Work that just becomes slower makes one step, and a
 * slow tail makes none, since it leaves quick answers. A window with a quicker answer starts the
 * count anew.
 *
 * A burst of requests is answered in order of latency, which looks like steps too. So there must
 * also be witnesses: requests that began after the first step, and are held up as well.
 *
 * On a quiet service the queue may outgrow the callers' patience before the third step, and then no
 * more answers are seen. So callers who wait longer than the last step's latency, and hang up with
 * nothing answered ahead of them, stand in for the missing steps. */
#include "latency_trend.h"

#include "../arithmetic.h"

enum { HANG_UPS_OF_A_QUEUE = 3 };
enum { WINDOW_ANSWERS = 5, STEPS_OF_A_QUEUE = 3, WITNESSES = 8, MEMORY_IN_LATENCIES = 20 };

#define WINDOW_TIME AGAIN_MS(50)
#define HARMLESS_LATENCY AGAIN_MS(50)
#define LEAST_MEMORY AGAIN_SECONDS(5)
#define QUICKEST_WEIGHT 0.125
#define STEP_UP 1.2
#define STEP_DOWN 0.8

void again_trend_note_begin(again_latency_trend *self, again_ns now)
{
    if (self->rise.steps > 0 && ++self->rise.begun == WITNESSES)
        self->rise.witnesses_began = now;
}

void again_trend_accept(again_latency_trend *self, double latency)
{
    self->usual = latency;
    self->rise.steps = 0;
}

/* A latency that has lasted for this long is the usual one. */
static double memory_for(double latency)
{
    double memory = (double)MEMORY_IN_LATENCIES * latency;
    return memory > (double)LEAST_MEMORY ? memory : (double)LEAST_MEMORY;
}

/* The usual latency follows a rise slowly, or a queue that grows slowly would never be seen. */
static void follow_usual(again_latency_trend *self, int64_t load, again_ns now)
{
    double weight = (double)time_between(self->window.began, now) / memory_for(self->usual);
    weight = within(weight, 0, QUICKEST_WEIGHT);
    self->usual +=
        (self->mean - self->usual) * (self->mean < self->usual ? QUICKEST_WEIGHT : weight);
    self->usual_load += ((double)load - self->usual_load) * QUICKEST_WEIGHT;
}

static void step_up(again_latency_trend *self, again_ns now)
{
    if (self->rise.steps == 0) {
        self->rise.first_mean = self->mean;
        self->rise.begun = 0;
        self->rise.last_step = self->window.began;
        self->rise.answers = self->window.answers;
    }
    self->throughput =
        (double)self->rise.answers / (double)max64(time_between(self->rise.last_step, now), 1);
    self->rise.answers = self->rise.hang_ups = 0;
    self->rise.steps += self->rise.steps < STEPS_OF_A_QUEUE;
    self->rise.last_step = now;
    self->rise.step_quickest = self->quickest;
    self->rise.step_mean = self->mean;
}

static bool has_stopped_rising(const again_latency_trend *self, again_ns now)
{
    return (double)self->quickest < STEP_DOWN * (double)self->rise.step_quickest ||
           (double)time_between(self->rise.last_step, now) > memory_for(self->mean);
}

static bool sees_queue(const again_latency_trend *self, again_ns now)
{
    return self->rise.steps == STEPS_OF_A_QUEUE && self->quickest >= HARMLESS_LATENCY &&
           self->rise.begun >= WITNESSES &&
           (double)time_between(self->rise.witnesses_began, now) > 1.5 * self->rise.first_mean;
}

static void end_window(again_latency_trend *self, int64_t load, again_ns now)
{
    self->quickest = self->window.quickest;
    self->mean = self->window.total / (double)self->window.answers;
    double level = self->rise.steps > 0 ? self->rise.step_mean : self->usual;
    if (self->usual == 0)
        self->usual_load = (double)load;
    if (self->usual == 0 || (self->rise.steps > 0 && has_stopped_rising(self, now)))
        again_trend_accept(self, self->mean);
    else if ((double)self->quickest > STEP_UP * level)
        step_up(self, now);
    else if (self->rise.steps == 0)
        follow_usual(self, load, now);
    self->window.answers = 0;
    self->window.total = 0;
    self->window.began = now;
}

bool again_trend_note_answer(again_latency_trend *self, again_ns latency, int64_t load,
                             again_ns now)
{
    if (self->window.answers++ == 0 || latency < self->window.quickest)
        self->window.quickest = latency;
    self->window.total += (double)latency;
    self->rise.answers++;
    if (self->window.answers < WINDOW_ANSWERS ||
        time_between(self->window.began, now) < WINDOW_TIME)
        return false;
    end_window(self, load, now);
    return sees_queue(self, now);
}

bool again_trend_note_hang_up(again_latency_trend *self, again_ns waited)
{
    if (self->rise.steps == 0 || (double)waited <= self->rise.step_mean ||
        ++self->rise.hang_ups < HANG_UPS_OF_A_QUEUE || self->quickest < HARMLESS_LATENCY)
        return false;
    self->quickest = waited;
    return true;
}
