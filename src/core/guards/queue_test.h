/* A short experiment that tells a queue in the service from work that has become slower. */
#ifndef AGAIN_QUEUE_TEST_H
#define AGAIN_QUEUE_TEST_H

#include "ticket.h"

enum { CONTROL_GROUP = 8 };

typedef struct again_queue_test {
    again_ns began, last_answer, longest_silence;
    again_ns quickest_before; /* in the last window before the test */
    uint64_t last_earlier;    /* the number of the last ticket that began before it */

    struct {
        int64_t answers;
        double total;
        again_ns quickest;
    } control;

    int64_t trials;        /* begun so far */
    again_ns trials_began; /* when there were enough of them */
    again_ns quickest_trial;
    bool is_false_alarm;
} again_queue_test;

/* `throughput` is in answers a nanosecond. */
void again_test_begin(again_queue_test *self, uint64_t last_ticket, again_ns quickest,
                      double throughput, again_ns now);
void again_test_note_trial(again_queue_test *self, again_ns now);
void again_test_note_answer(again_queue_test *self, const ticket_state *ticket, bool is_trial,
                            again_ns now);
/* When it will be clear that there is no queue, if nothing else happens; or AGAIN_UNLIMITED. */
again_ns again_test_failure_time(const again_queue_test *self);
/* The last word, once a whole round of trials has this mean latency. */
bool again_test_confirms(const again_queue_test *self, double latency);

#endif
