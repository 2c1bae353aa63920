/* Tells a limit that callers share from the limits that each has alone. */
#ifndef AGAIN_SHARED_LIMIT_H
#define AGAIN_SHARED_LIMIT_H

#include "rate.h"

/* What the throttles of all callers have shown. It starts zeroed. */
typedef struct shared_limit {
    uint64_t round; /* the throttles of one second make a round. They are numbered from 1 */
    again_ns round_began;
    int64_t throttles, starved; /* in this round; the second counts callers */
    uint64_t shared_round;      /* the latest that was put down to a shared limit, or 0 */
    again_ns proved_at;         /* when starved callers last showed one */
    uint64_t last_caller;       /* that was throttled */
} shared_limit;

/* One caller's part in that. It starts zeroed. */
typedef struct caller_record {
    uint64_t round; /* of its latest throttle, or 0 */
    again_ns throttled_at;
    uint32_t throttles; /* in that round */
    uint8_t answers;    /* it stops counting at a few */
    bool was_throttled; /* in its latest answer */
    bool is_repeat;     /* its last answer before that round was a throttle too */
    bool is_suspect;    /* and that points to a limit of its own */
    bool is_starved;
} caller_record;

typedef struct caller_throttle {
    uint64_t caller;
    double recent_attempts; /* that caller's, in the last second */
    again_ns wait;
    const again_turn *turn; /* in the shared rate */
} caller_throttle;

void again_shared_limit_note_answer(caller_record *record);
/* Teaches `shared` if the throttle seems to come from a limit that callers share. */
void again_shared_limit_note_throttle(shared_limit *limit, caller_record *record,
                                      again_rate *shared, caller_throttle throttle, again_ns now);
/* Whether the caller's latest throttle was put down to the shared limit. */
bool again_shared_limit_explains(const shared_limit *limit, const caller_record *record);
/* Whether the caller has been left alone of late, so that a guess at a shared limit is not for it.
 */
bool again_shared_limit_spares(const shared_limit *limit, const caller_record *record,
                               const again_rate *shared, again_ns now);

#endif
