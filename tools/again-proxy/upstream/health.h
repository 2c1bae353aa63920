/* What is known of one endpoint's health. These functions use no lock or clock. The balancer holds
 * its lock, and passes the time in. */
#ifndef PROXY_HEALTH_H
#define PROXY_HEALTH_H

#include <again/core.h>

enum { RECENT_LATENCIES = 3 };

/* Zeroed, it is in service and nothing is known. */
typedef struct health {
    int64_t in_flight;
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
} health;

/* `began` is when the attempt did. A rejection is an answer such as 404. */
void health_note_answer(health *self, bool is_rejection, again_ns began, again_ns now);
/* The attempt was ended before an answer, as when its client left. */
void health_note_give_up(health *self, again_ns began, again_ns now);
/* The attempt's time ran out while it was connecting. True if the endpoint has by now had long
 * enough to count as unreachable. */
bool health_note_connect_timeout(health *self, again_ns began, again_ns now);
void health_note_failure(health *self, again_ns now);
/* The time to an answer's head. For an attempt that was given up, the true time is longer. */
void health_note_latency(health *self, again_ns latency, bool was_given_up, again_ns now);
void health_note_probe(health *self, bool is_healthy, again_ns now);

/* Whether an answer would normally have come after so long. */
bool health_is_overdue(const health *self, again_ns waited);
/* Whether it keeps failing while `other` answers, so that the fault is its own. */
bool health_fails_alone(const health *self, const health *other);
/* Whether a request is better off at `self` than at `other`. */
bool health_is_better(const health *self, const health *other, again_ns now);

void health_pause(health *self, again_ns wait, again_ns now);
bool health_is_paused(const health *self, again_ns now);

/* `jitter` is a random number from 0 to 1. */
void health_eject(health *self, double jitter, again_ns now);
/* Ends an ejection, and forgets the failures that led to it. */
void health_restore(health *self);
bool health_is_in_service(const health *self, again_ns now);
/* Whether it is ejected, and this request should find out if it has recovered. */
bool health_is_due_trial(const health *self, bool is_write, again_ns now);
/* Also schedules the next trial, so a trial that fails or hangs needs no report. */
void health_begin_trial(health *self, double jitter, again_ns now);

#endif
