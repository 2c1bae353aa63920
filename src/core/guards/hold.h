#ifndef AGAIN_HOLD_H
#define AGAIN_HOLD_H

#include <again/core.h>

/* The least time between probes that a call's own pace can ask for. */
#define LEAST_HELD_WAIT AGAIN_MS(100)

/* A call that has no backoff left waits twice more: for a failure, and then for a probe. */
typedef enum again_hold_stage { HOLD_BACKOFFS, HOLD_LISTENING, HOLD_LAST_WAIT } again_hold_stage;

/* What the hold remembers about one call. It starts zeroed. */
typedef struct again_hold_notes {
    uint64_t period;    /* names the down period that it is in; 0 before its first failure */
    again_ns failed_at; /* the time of its first failure */
    again_ns
        period_age; /* of the period at that time, or AGAIN_UNLIMITED if it was too old to tell */
    again_ns failure_time; /* how long its latest failure took */
    again_ns gives_up_at;  /* after its backoffs, a failure from this time on ends the call */
    again_hold_stage stage;
    bool is_overload; /* that failure was a timeout or a throttle */
    bool is_throttle;
    bool is_outage; /* its period is more than a moment of overload */
    bool is_exempt; /* it began a period, or its outage is over */
} again_hold_notes;

/* Whether the trouble is load, which probes would add to. A dependency that throttles
 * everybody for a time is simply down. */
static inline bool hold_is_strict(const again_hold_notes *notes)
{
    return notes->is_overload && !(notes->is_throttle && notes->is_outage);
}

typedef enum again_hold_ruling { HOLD_SEND, HOLD_WAIT, HOLD_GIVE_UP } again_hold_ruling;

void again_hold_note_answer(again_budget *budget);
void again_hold_note_failure(again_budget *budget, again_hold_notes *notes, again_outcome failure,
                             again_ns took, again_ns now);
/* The silence after which this call wants a probe. `delay` is its policy's. */
again_ns again_hold_probe_gap(const again_hold_notes *notes, again_ns delay, again_ns now);
/* What becomes of a retry that is due and paid for. */
again_hold_ruling again_hold_ask(again_budget *budget, again_hold_notes *notes, again_ns delay,
                                 again_ns now);
/* Whether a down period has had activity too recently for every retry to be sent. */
bool again_hold_is_holding(const again_budget *budget, again_ns now);

#endif
