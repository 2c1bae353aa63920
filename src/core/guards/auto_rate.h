#ifndef AGAIN_AUTO_RATE_H
#define AGAIN_AUTO_RATE_H

#include "rate_state.h"

/* The attempts a second to send now, or 0 for no limit. */
double again_auto_rate(const again_rate_state *rate, again_ns now);
/* The rate at which the server throttled last, or 0. */
double again_auto_rate_ceiling(const again_rate_state *rate);
/* Whether the rate is still doubling, so that it says little about a later turn. */
bool again_auto_rate_is_doubling(const again_rate_state *rate);
void again_auto_rate_note_attempt(again_rate_state *rate, again_ns now);
/* About how many attempts were sent in the last second. */
double again_auto_rate_recent_attempts(const again_rate_state *rate, again_ns now);
/* Call it before the throttle's pause is set. */
void again_auto_rate_note_throttle(again_rate_state *rate, uint64_t attempt, again_ns wait,
                                   again_ns now);

#endif
