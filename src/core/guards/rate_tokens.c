/* Keeps attempts within quotas that count a language model's tokens.
 *
 * Such a quota is a bucket that refills steadily, so everything is measured in refill time. An
 * answer says when the bucket will be full again. Each attempt moves that instant later by its
 * cost, and an attempt may go while the instant is less than the bucket's depth away.
 *
 * The cost is not known beforehand. It is the average distance by which the instant has moved for
 * each attempt, from one answer to the next. That includes what others take from the bucket, so
 * the pace leaves room for them. Only the answer to the latest attempt is believed, and it is taken
 * to describe the moment at which that attempt was sent.
 *
 * Costs vary, so the last part of the bucket is kept in reserve. That delays a batch once, and does
 * not lower its pace. Racing writers can spoil an estimate, which the next answers correct. */
#include "rate_tokens.h"

/* The cost is an average over about this many attempts. */
enum { COST_WEIGHT = 32 };
/* The reserve is the cost of a few attempts, and of a part of those in flight. */
enum { RESERVED_ATTEMPTS = 4, RESERVED_PART_IN_FLIGHT = 3 };
/* A rare caller on a bucket that others drain seems to cost very much. So a cost or a reserve is at
 * most this part of the bucket, unless a throttle has shown that calls need more. */
enum { LARGEST_PART = 8 };
/* What a throttle has shown shrinks by this part with each answer. */
enum { NEED_DECAY = 64 };
/* Until two answers give a cost, an attempt on a nearly empty bucket counts as this part of it. */
enum { GUESSED_PART = 64 };
/* With room for fewer attempts than this, those that wait go in order. */
enum { LITTLE_ROOM = 16 };
#define LONGEST_REFILL AGAIN_SECONDS(7 * INT64_C(86400))
/* A server that has not named its quotas for this long may no longer have them. */
#define TOKENS_LIFETIME AGAIN_SECONDS(600)

static again_ns refill_time_load(const shared_word *word)
{
    return min64((again_ns)(word_load(word) & INT64_MAX), LONGEST_REFILL);
}

/* The time that the whole bucket takes to refill. A full one does not show it, which gives 0. */
static again_ns size_of_bucket(const again_token_quota *said)
{
    if (said->remaining >= said->limit)
        return 0;
    double times = (double)said->limit / (double)(said->limit - said->remaining);
    return min64(scaled_time(said->full_after, times), LONGEST_REFILL);
}

/* What the attempts since the previous answer add to the average. */
typedef struct cost_sample {
    int64_t attempts;
    double weight; /* from 0, if they tell nothing, to 1 */
} cost_sample;

/* A throttled attempt took no tokens, and those just before it may have taken none. */
static cost_sample take_sample(known_tokens *tokens, uint64_t previous, uint64_t attempt,
                               bool was_throttled)
{
    if (previous == 0 || was_throttled)
        return (cost_sample){0};
    int64_t attempts = max64((int64_t)(attempt - previous), 1);
    int64_t counted = min64(attempts, COST_WEIGHT);
    int64_t total =
        min64((int64_t)(word_load(&tokens->samples) & INT32_MAX) + counted, COST_WEIGHT);
    word_store(&tokens->samples, (uint64_t)total);
    return (cost_sample){attempts, (double)counted / (double)total};
}

/* Attempts reach the server in any order, so the instant can move back. Such a negative sample
 * cancels one that was too large. If the bucket was full in between, the distance overstates the
 * cost, which cannot be more than all that is missing now. */
static again_ns learn_cost(const token_bucket *bucket, cost_sample sample, again_ns full_at,
                           again_ns missing)
{
    again_ns cost = refill_time_load(&bucket->cost);
    if (sample.weight == 0 || word_load(&bucket->said_full_at) == 0)
        return cost;
    again_ns before = instant_load(&bucket->said_full_at);
    again_ns moved =
        time_between(before, full_at) - min64(time_between(full_at, before), LONGEST_REFILL);
    again_ns each = min64(moved / sample.attempts, missing);
    return max64(cost + (again_ns)(sample.weight * (double)(each - cost)), 0);
}

/* A throttle while little was left shows that its call needed more: what refills in the wait that
 * it asks for. 0 if the answer shows no such thing. */
static again_ns need_shown_by(const again_token_report *report, again_ns size, again_ns left,
                              again_ns cost)
{
    if (!report->was_throttled || left >= max64(RESERVED_ATTEMPTS * cost, size / LARGEST_PART))
        return 0;
    bool is_wait_for_tokens = report->wait > 0 && report->wait < size - left;
    return left + (is_wait_for_tokens ? report->wait : min64(cost, size / LARGEST_PART));
}

/* A need holds for as long as the cost bears it out. */
static again_ns learn_need(token_bucket *bucket, again_ns shown, again_ns cost)
{
    again_ns need = refill_time_load(&bucket->need);
    if (need > cost + cost / LARGEST_PART)
        need -= need / NEED_DECAY;
    need = max64(need, shown + shown / LARGEST_PART);
    word_store(&bucket->need, (uint64_t)need);
    return need;
}

static void note_bucket(token_bucket *bucket, const again_token_quota *said, cost_sample sample,
                        token_attempt answered, const again_token_report *report)
{
    again_ns size = size_of_bucket(said), missing = min64(said->full_after, size);
    again_ns full_at = saturating_add(answered.sent_at, missing);
    again_ns cost = learn_cost(bucket, sample, full_at, missing);
    word_store(&bucket->said_full_at, said->limit ? instant_word(full_at) : 0);
    if (size == 0) {
        word_store(&bucket->cost, (uint64_t)cost);
        word_store(&bucket->depth, 0);
        return;
    }
    again_ns shown = need_shown_by(report, size, size - missing, cost);
    if (cost == 0 && size - missing < size / LARGEST_PART)
        cost = max64(size / GUESSED_PART, shown);
    again_ns need = min64(learn_need(bucket, shown, cost), size - 1);
    cost = min64(cost, max64(size / LARGEST_PART, need));
    again_ns in_flight = saturating_multiply(cost, answered.sent_since);
    again_ns reserve = RESERVED_ATTEMPTS * cost + in_flight / RESERVED_PART_IN_FLIGHT;
    reserve = max64(min64(reserve, size / LARGEST_PART), need);
    word_store(&bucket->cost, (uint64_t)cost);
    word_store(&bucket->full_at, instant_word(saturating_add(full_at, in_flight)));
    word_store(&bucket->depth, (uint64_t)(size - reserve));
}

void again_tokens_note(known_tokens *tokens, const again_token_report *report,
                       token_attempt answered, again_ns now)
{
    uint64_t previous = word_load(&tokens->source);
    if (!word_raise(&tokens->source, answered.number))
        return;
    cost_sample sample = take_sample(tokens, previous, answered.number, report->was_throttled);
    for (size_t i = 0; i < TOKEN_QUOTAS; i++)
        note_bucket(&tokens->buckets[i], &report->quotas[i], sample, answered, report);
    word_store(&tokens->noted_at, instant_word(now));
}

void again_tokens_note_attempt(known_tokens *tokens, again_ns now)
{
    if (word_load(&tokens->noted_at) == 0 ||
        time_between(instant_load(&tokens->noted_at), now) > TOKENS_LIFETIME)
        return;
    for (size_t i = 0; i < TOKEN_QUOTAS; i++) {
        token_bucket *bucket = &tokens->buckets[i];
        again_ns cost = refill_time_load(&bucket->cost);
        uint64_t seen = word_load(&bucket->full_at);
        while (!word_cas(&bucket->full_at, &seen,
                         instant_word(saturating_add(max64(word_instant(seen), now), cost)))) {
        }
    }
}

token_turn again_tokens_next_turn(const known_tokens *tokens)
{
    token_turn next = {INT64_MIN, 0};
    if (word_load(&tokens->noted_at) == 0)
        return next;
    again_ns noted_at = instant_load(&tokens->noted_at);
    for (size_t i = 0; i < TOKEN_QUOTAS; i++) {
        const token_bucket *bucket = &tokens->buckets[i];
        again_ns depth = refill_time_load(&bucket->depth), cost = refill_time_load(&bucket->cost);
        again_ns missing = time_between(noted_at, instant_load(&bucket->full_at));
        if (depth == 0 || missing < depth - LITTLE_ROOM * cost)
            continue;
        /* As with a quota of requests, an instant long past would let new calls jump the queue. */
        again_ns wait = min64(max64(missing - depth, 0), LONGEST_RATE_PAUSE);
        next.at = max64(next.at, saturating_add(noted_at, wait));
        next.interval = max64(next.interval, cost);
    }
    return next;
}

void again_tokens_forget(known_tokens *tokens)
{
    word_store(&tokens->noted_at, 0);
    for (size_t i = 0; i < TOKEN_QUOTAS; i++)
        word_store(&tokens->buckets[i].said_full_at, 0);
}
