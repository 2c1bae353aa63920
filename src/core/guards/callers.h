/* A call's own rate, which it passes before the one that all callers share. */
#ifndef AGAIN_CALLERS_H
#define AGAIN_CALLERS_H

#include "caller_table.h"
#include "rate.h"

typedef enum caller_stage {
    CALLER_ARRIVING,
    CALLER_AWAITING_TEST, /* another request is testing whether the pause is meant for this one */
    CALLER_QUEUED,
    CALLER_PASSED /* it has had its own turn, and waits for the shared rate */
} caller_stage;

/* What a call remembers about its own rate. It starts zeroed. */
typedef struct again_caller_notes {
    again_turn turn;
    uint64_t bucket; /* with `depth`, this names its entry */
    uint64_t serial; /* of the entry that `turn` belongs to */
    again_ns waited; /* for its own turn */
    uint8_t depth;
    uint8_t stage;
    bool tests_pause; /* it was let through its entry's pause */
    bool was_throttled;
} again_caller_notes;

/* As again_rate_take_turn, for the call's own rate and then for the shared one. */
again_action again_callers_take_turn(const again_context *context, again_caller_notes *notes,
                                     again_turn *shared_turn, const again_turn_limits *limits,
                                     again_ns now, again_turn_wait *wait);
/* Whether the call's own rate holds nothing back, so that a hedge may go. */
bool again_callers_allow_hedge(const again_context *context, const again_caller_notes *notes,
                               again_ns now);
/* For a call that ends while it waits. */
void again_callers_leave(const again_context *context, again_caller_notes *notes);

/* `bucket` is the one that the answer named, or 0. */
void again_callers_note_bucket(const again_context *context, again_caller_notes *notes,
                               uint64_t bucket, again_ns now);
/* Locks the table, and gives the rate that an answer's quota belongs to, with the attempt's turn
 * in that rate. Unlock it after use. */
again_rate *again_callers_lock_rate(const again_context *context, const again_caller_notes *notes,
                                    again_turn *turn, again_ns now);
void again_callers_unlock_rate(const again_context *context);
void again_callers_note_answer(const again_context *context, again_caller_notes *notes,
                               again_ns now);
void again_callers_note_throttle(const again_context *context, again_caller_notes *notes,
                                 const again_turn *shared_turn, again_ns wait, again_ns now);

#endif
