/* All that call.c asks of the guards in a call's context, in the order in which it asks. */
#ifndef AGAIN_CORE_GUARDS_H
#define AGAIN_CORE_GUARDS_H

#include "guards/callers.h"
#include "guards/hold.h"
#include "guards/rate.h"

/* What the guards remember about one call. clear_guard_notes must name each field. */
typedef struct again_guard_notes {
    uint64_t probe;        /* nonzero if the attempt is the breaker's probe */
    again_turn turn;       /* of the attempt that is reported next */
    again_turn other_turn; /* of the other attempt, while two are in flight */
    again_ns began;        /* the start of the latest attempt that is not a hedge */
    again_hold_notes hold;
    again_caller_notes caller;
    bool is_hedge; /* the attempt that is reported next is a hedge */
    bool has_failed;
    bool was_throttled; /* in its last attempt, under a rate */
    bool is_cancelled;  /* the caller stopped waiting for the attempt */
    bool may_be_left;   /* the call is a loop, which `break` leaves without a report */
    bool has_place;     /* so its attempt holds a place with the guards */
} again_guard_notes;

/* Zeroes the notes part by part. For the whole, gcc uses a string instruction that is slow to
 * start, and every call would pay for it. */
static inline void clear_guard_notes(again_guard_notes *notes)
{
    notes->probe = 0;
    notes->turn = notes->other_turn = (again_turn){0};
    notes->began = 0;
    notes->hold = (again_hold_notes){0};
    notes->caller = (again_caller_notes){0};
    notes->is_hedge = notes->has_failed = notes->was_throttled = notes->is_cancelled = false;
    notes->may_be_left = notes->has_place = false;
}

/* Lets a call without guards skip the functions below. */
static inline bool has_guards(const again_context *context)
{
    return context->budget || context->breaker || context->rate || context->hedge;
}

static inline bool is_queued(const again_guard_notes *notes)
{
    return notes->turn.ticket != 0 || notes->caller.stage != CALLER_ARRIVING;
}

/* Before a retry: whether the budget's hold lets it go. `delay` is the policy's. */
again_hold_ruling again_guards_ask_hold(const again_context *context, again_guard_notes *notes,
                                        again_ns delay, again_ns now);
/* Before any attempt: AGAIN_RUNNING to send it, or why to stop. */
again_reason again_guards_admit(const again_context *context, again_guard_notes *notes,
                                again_ns now);
/* Next, if there is a rate: waits in its queue. Call it until it stops returning AGAIN_WAIT. */
again_action again_guards_take_turn(const again_context *context, again_guard_notes *notes,
                                    const again_turn_limits *limits, again_ns now,
                                    again_turn_wait *wait);
/* For a call that ends while it is in the rate's queue. */
void again_guards_leave_queue(const again_context *context, again_guard_notes *notes);
/* As an attempt of a call that may be left begins, and once it is known to be over. */
void again_guards_take_place(const again_context *context, again_guard_notes *notes, again_ns now);
void again_guards_free_place(const again_context *context, again_guard_notes *notes);
/* When the attempt in flight is due a hedge, or AGAIN_UNLIMITED. */
again_ns again_guards_hedge_time(const again_context *context, const again_guard_notes *notes);
/* Whether the hedge may be sent. If so, it is paid for and becomes the other attempt. */
bool again_guards_grant_hedge(const again_context *context, again_guard_notes *notes, again_ns now);
/* Makes the other attempt the one that is reported next. */
void again_guards_switch_attempt(again_guard_notes *notes);
/* Passes on the bucket that an answer named, or 0, before its quota. */
void again_guards_note_bucket(const again_context *context, again_guard_notes *notes,
                              uint64_t bucket, again_ns now);
/* Passes on the quota that an answer announced, before its attempt is reported. */
void again_guards_note_quota(const again_context *context, const again_guard_notes *notes,
                             int64_t remaining, again_ns reset_after, again_ns now);
void again_guards_note_tokens(const again_context *context, const again_guard_notes *notes,
                              const again_token_report *report, again_ns now);
/* Tells each guard how the attempt went. */
void again_guards_note(const again_context *context, again_guard_notes *notes,
                       again_outcome outcome, again_ns now);
/* After a failure that is worth a retry: AGAIN_RUNNING once that is paid for, or why to stop. */
again_reason again_guards_grant_retry(const again_context *context, const again_guard_notes *notes,
                                      again_outcome failure, again_ns now);
/* For a call that ends because the hold kept its last attempt back. */
void again_guards_note_down(const again_context *context, again_outcome failure, again_ns now);

#endif
