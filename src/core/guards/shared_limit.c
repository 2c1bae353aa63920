/* A limit of a caller's own lets some of its attempts through. So a caller is starved if it is
 * throttled although next to nothing of its own was accepted in the last second. Several starved
 * callers, in a second with many throttles, prove a limit that they share.
 *
 * The shared rate then keeps close to that limit, and throttles become too few to prove it again.
 * So for a while, any throttle counts for the shared rate, unless one caller keeps getting them.
 *
 * The proof can be wrong, as when a few callers run out of quota at the same moment. So the shared
 * pause is short, and a caller that has had answers and no throttle of late is spared. */
#include "shared_limit.h"

#include "auto_rate.h"

#define ROUND_TIME AGAIN_SECONDS(1)
#define PROOF_LIFETIME AGAIN_SECONDS(60)
/* The next caller in the queue then tests the pause. Each throttled one also has its own. */
#define LONGEST_SHARED_PAUSE AGAIN_SECONDS(1)
/* Accepted attempts of a starved caller: a count, or a part of those that it sent. */
#define NEXT_TO_NOTHING 1.5
#define SMALL_PART 0.2
enum { LEAST_STARVED = 3, ANSWERS_TO_BE_SPARED = 3 };
/* One in so many attempts must be throttled: at first, and while the shared rate has a limit. */
enum { ATTEMPTS_PER_THROTTLE = 2, ATTEMPTS_PER_LATER_THROTTLE = 10 };

void again_shared_limit_note_answer(caller_record *record)
{
    record->was_throttled = false;
    if (record->answers < ANSWERS_TO_BE_SPARED)
        record->answers++;
}

static void count_in_round(shared_limit *limit, caller_record *record, double attempts,
                           again_ns now)
{
    if (limit->round == 0 || time_between(limit->round_began, now) >= ROUND_TIME) {
        limit->round++;
        limit->round_began = now;
        limit->throttles = limit->starved = 0;
    }
    if (record->round != limit->round) {
        /* Callers that a shared limit throttled come back together, and may meet it once more. */
        bool is_excused = !record->is_repeat && again_shared_limit_explains(limit, record);
        *record = (caller_record){.round = limit->round,
                                  .is_repeat = record->was_throttled,
                                  .is_suspect = record->was_throttled && !is_excused};
    }
    record->was_throttled = true;
    record->throttled_at = now;
    record->throttles++;
    if (record->is_suspect)
        return;
    limit->throttles++;
    double accepted = attempts - record->throttles;
    if (!record->is_starved && (accepted <= NEXT_TO_NOTHING || accepted <= SMALL_PART * attempts)) {
        record->is_starved = true;
        limit->starved++;
    }
}

static bool is_proved(const shared_limit *limit, const again_rate *shared, again_ns now)
{
    int64_t weight =
        again_rate_holds_back(shared, now) ? ATTEMPTS_PER_LATER_THROTTLE : ATTEMPTS_PER_THROTTLE;
    return limit->starved >= LEAST_STARVED &&
           (double)(limit->throttles * weight) >=
               again_auto_rate_recent_attempts(const_rate_state(shared), now);
}

static bool has_recent_proof(const shared_limit *limit, const again_rate *shared, again_ns now)
{
    return limit->shared_round && time_between(limit->proved_at, now) < PROOF_LIFETIME &&
           again_rate_holds_back(shared, now);
}

void again_shared_limit_note_throttle(shared_limit *limit, caller_record *record,
                                      again_rate *shared, caller_throttle throttle, again_ns now)
{
    bool is_same_caller = limit->last_caller == throttle.caller;
    limit->last_caller = throttle.caller;
    count_in_round(limit, record, throttle.recent_attempts, now);
    if (record->is_suspect)
        return;
    bool is_known = limit->shared_round == limit->round;
    if (is_proved(limit, shared, now))
        limit->proved_at = now;
    else if (!is_known && (is_same_caller || !has_recent_proof(limit, shared, now)))
        return;
    limit->shared_round = limit->round;
    /* The rate needs all the round's throttles to tell how many attempts were accepted. */
    for (int64_t left = is_known ? 1 : limit->throttles; left > 0; left--)
        again_rate_learn_from_throttle(shared, throttle.turn,
                                       min64(throttle.wait, LONGEST_SHARED_PAUSE), now);
}

bool again_shared_limit_explains(const shared_limit *limit, const caller_record *record)
{
    return record->round && record->round == limit->shared_round && !record->is_suspect;
}

bool again_shared_limit_spares(const shared_limit *limit, const caller_record *record,
                               const again_rate *shared, again_ns now)
{
    bool is_left_alone =
        record->round == 0 || time_between(record->throttled_at, now) >= PROOF_LIFETIME;
    return limit->shared_round && is_left_alone && record->answers == ANSWERS_TO_BE_SPARED &&
           const_rate_state(shared)->settings.per_second == 0 && again_rate_holds_back(shared, now);
}
