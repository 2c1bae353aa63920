/* Seen from outside, a growing queue and work that gets slower look alike. They differ in what
 * happens when fewer requests are let in: only a queue gets quicker. So the trials, which are let
 * in under a low limit, are compared with a control group: the last requests before the limit.
 *
 * The test holds up callers of a service that may be healthy. So it fails at the first sign that
 * there is no queue:
 *
 * - An earlier request is answered quickly. A growing queue would have delayed it.
 * - The answers stop. A service that has a queue works through it steadily.
 * - The first trials all take nearly as long as the quickest of the control group. */
#include "queue_test.h"

#include "../arithmetic.h"

enum { ENOUGH_TRIALS = 4, SILENCE_IN_ANSWERS = 40 };

/* A latency below this share of another is clearly quicker. */
#define QUICKER 0.8

static again_ns clearly_below(again_ns latency)
{
    return (again_ns)(QUICKER * (double)latency);
}

void again_test_begin(again_queue_test *self, uint64_t last_ticket, again_ns quickest,
                      double throughput, again_ns now)
{
    double silence = within((double)SILENCE_IN_ANSWERS / throughput, (double)quickest, 0x1p62);
    *self = (again_queue_test){.began = now,
                               .last_answer = now,
                               .longest_silence = (again_ns)silence,
                               .quickest_before = quickest,
                               .last_earlier = last_ticket,
                               .control.quickest = AGAIN_UNLIMITED,
                               .quickest_trial = AGAIN_UNLIMITED};
}

void again_test_note_trial(again_queue_test *self, again_ns now)
{
    if (++self->trials == ENOUGH_TRIALS)
        self->trials_began = now;
}

void again_test_note_answer(again_queue_test *self, const ticket_state *ticket, bool is_trial,
                            again_ns now)
{
    again_ns latency = time_between(ticket->began, now);
    self->last_answer = now;
    self->longest_silence = max64(self->longest_silence, latency);
    if (is_trial)
        self->quickest_trial = min64(self->quickest_trial, latency);
    if (ticket->number > self->last_earlier)
        return;
    self->is_false_alarm |= latency < clearly_below(self->quickest_before);
    if (self->last_earlier - ticket->number < CONTROL_GROUP) {
        self->control.answers++;
        self->control.total += (double)latency;
        self->control.quickest = min64(self->control.quickest, latency);
    }
}

again_ns again_test_failure_time(const again_queue_test *self)
{
    if (self->is_false_alarm)
        return self->began;
    again_ns silent_at = saturating_add(self->last_answer, self->longest_silence);
    if (self->trials < ENOUGH_TRIALS || self->control.answers == 0)
        return silent_at;
    again_ns mark = clearly_below(self->control.quickest);
    return self->quickest_trial < mark ? AGAIN_UNLIMITED
                                       : min64(silent_at, saturating_add(self->trials_began, mark));
}

/* A control group without any answer was abandoned, or is slower than a whole round. */
bool again_test_confirms(const again_queue_test *self, double latency)
{
    return self->control.answers == 0 ||
           latency < QUICKER * self->control.total / (double)self->control.answers;
}
