/* Finds how many requests a service should have at work. Zeroed, it is off. */
#ifndef AGAIN_AUTO_LIMIT_H
#define AGAIN_AUTO_LIMIT_H

#include "latency_trend.h"
#include "queue_test.h"

typedef enum limit_stage {
    LIMIT_OFF,
    LIMIT_TESTING,  /* whether there is a queue at all */
    LIMIT_DRAINING, /* after an outage, until latency first rises */
    LIMIT_STEADY,
    LIMIT_DIPPING /* a round at half the limit */
} limit_stage;

typedef struct again_auto_limit {
    limit_stage stage;
    double limit;
    double unloaded; /* the latency without a queue, or 0 */
    double latency;  /* in the last round, or before the first */
    double spread;   /* the variance of latencies, over the square of their mean */
    int flat_rounds; /* in a row, in which latency did not rise */
    int rounds;      /* since the last dip */
    again_queue_test test;

    struct {
        uint32_t number;
        int64_t begun, ended, answers;
        int64_t timed;         /* the answers, and those that took too long to wait for */
        double total, squares; /* the sums of their latencies, and of those squared */
        bool has_slow_end;
    } round;
} again_auto_limit;

/* `last_ticket` is the number of the ticket that began last. */
void again_limit_begin_test(again_auto_limit *self, const again_latency_trend *seen,
                            int64_t at_work, uint64_t last_ticket, again_ns now);
/* `load` and `latency` are the usual ones from before the outage, or 0. */
void again_limit_begin_drain(again_auto_limit *self, double load, double latency);

/* AGAIN_UNLIMITED while it is off. */
int64_t again_limit_value(const again_auto_limit *self);
/* A request that has taken this long is far slower than the others. */
again_ns again_limit_horizon(const again_auto_limit *self);
/* Whether a ticket that has been overtaken should stop counting against the limit. */
bool again_limit_is_too_slow(const again_auto_limit *self, const ticket_state *ticket,
                             again_ns now);
/* When a test will have shown that there was no queue, or AGAIN_UNLIMITED. */
again_ns again_limit_verdict_time(const again_auto_limit *self);

/* For a ticket that takes the last free place. */
void again_limit_measure(again_auto_limit *self, ticket_state *ticket, again_ns now);
/* For each ticket that stops counting against the limit. It may turn the limit off. */
void again_limit_end_work(again_auto_limit *self, ticket_state *ticket, bool was_answered,
                          again_ns now);

#endif
