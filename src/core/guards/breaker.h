#ifndef AGAIN_BREAKER_H
#define AGAIN_BREAKER_H

#include "shared_word.h"

#include <again/guards.h>

bool again_breaker_is_open(const again_breaker *breaker);
/* Whether an attempt may start. *probe is 0 unless the attempt is a probe. */
bool again_breaker_admit(again_breaker *breaker, again_ns now, uint64_t *probe);
void again_breaker_note_answer(again_breaker *breaker, uint64_t probe);
void again_breaker_note_failure(again_breaker *breaker, bool call_failed_before, again_ns now);

/* Learns how long an answer takes. */
void again_breaker_note_time(again_breaker *breaker, again_ns took);
/* Whether an attempt that has had no answer for this long should have had one. */
bool again_breaker_is_overdue(again_breaker *breaker, again_ns waited);
shared_word *again_breaker_loop_places(again_breaker *breaker);

#endif
