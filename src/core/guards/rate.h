/* The rate guard's queue. A call's turn is the moment at which it may send its attempt. */
#ifndef AGAIN_RATE_H
#define AGAIN_RATE_H

#include "token_report.h"

#include <again/guards.h>

/* One call's place in the queue, and then its attempt. It starts zeroed. */
typedef struct again_turn {
    uint64_t ticket;  /* from 1, or 0 while it is not in the queue */
    uint64_t attempt; /* the guard's number for the attempt that it let through last */
    again_ns since;   /* when its queue_timeout began, or that attempt did */
} again_turn;

/* How long a call may wait for its turn. */
typedef struct again_turn_limits {
    again_ns deadline; /* an instant, by which the attempt has to be answered too */
    again_ns queue_timeout;
    bool waits_out_pauses; /* queue_timeout counts from the end of the latest pause */
    again_ns longest_pause;
} again_turn_limits;

typedef struct again_turn_wait {
    again_ns expected;  /* the instant of the turn, as far as is known */
    again_ns ask_again; /* an instant */
} again_turn_wait;

/* AGAIN_GO: send the attempt. AGAIN_WAIT: it is in the queue. AGAIN_STOP: its turn would come too
 * late. The last two fill in *wait. */
again_action again_rate_take_turn(again_rate *rate, again_turn *turn,
                                  const again_turn_limits *limits, again_ns now,
                                  again_turn_wait *wait);
/* Takes a turn only if one is free now and nobody waits. */
bool again_rate_take_free_turn(again_rate *rate, again_turn *turn, again_ns now);
/* Numbers an attempt that is sent without a turn. */
void again_rate_number_attempt(again_rate *rate, again_turn *turn, again_ns now);
/* The same, but if the rate holds calls back, a throttle of this attempt will not cut it again. */
void again_rate_count_attempt(again_rate *rate, again_turn *turn, again_ns now);
/* For a call that ends while it is in the queue. */
void again_rate_leave(again_rate *rate, again_turn *turn);

void again_rate_note_answer(again_rate *rate, const again_turn *turn, again_ns now);
void again_rate_note_throttle(again_rate *rate, const again_turn *turn, again_ns wait,
                              again_ns now);
/* The same for a throttle that another rate has counted. */
void again_rate_learn_from_throttle(again_rate *rate, const again_turn *turn, again_ns wait,
                                    again_ns now);
void again_rate_note_quota(again_rate *rate, const again_turn *turn, int64_t remaining,
                           again_ns reset_after, again_ns now);
void again_rate_note_tokens(again_rate *rate, const again_turn *turn,
                            const again_token_report *report, again_ns now);

/* The attempt was sent during a pause and was not throttled. A quota that it told of still holds.
 */
void again_rate_end_pause(again_rate *rate, const again_turn *turn, again_ns now);

/* Whether anything that the server said slows or pauses calls now. */
bool again_rate_holds_back(const again_rate *rate, again_ns now);
/* Whether the answer to that attempt said that no quota is left. */
bool again_rate_was_spent_by(const again_rate *rate, const again_turn *turn);

/* For a guard that came from a file. */
bool again_rate_is_valid(const again_rate *rate);
bool again_rate_has_same_settings(const again_rate *one, const again_rate *other);

#endif
