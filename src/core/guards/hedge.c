/* When to hedge, and how often.
 *
 * Hedges have an account of their own, which only answers fill. So if every request turns slow,
 * the load grows by a twentieth and does not double.
 *
 * The automatic delay comes from a histogram of latencies, with four buckets for each doubling.
 * A bucket's word holds two counts: this period's in its low half, and the last period's in its
 * high half. The delay is the upper edge of a bucket, so that somewhat fewer calls pass it than the
 * account can pay for. */
#include "hedge.h"

#include "../settings.h"
#include "../text/fields.h"
#include "shared_word.h"

#include <errno.h>
#include <string.h>

enum { ANSWERS_FOR_A_HEDGE = 20, MOST_SAVED = 10 };
enum { BUCKETS_IN_DOUBLING = 4, BUCKETS = 96, COUNT_BITS = 32 };
/* With fewer answers, the 95th percentile would be about the slowest one. */
enum { FEWEST_ANSWERS = 2 * ANSWERS_FOR_A_HEDGE, ANSWERS_BETWEEN_UPDATES = 8 };

#define LATENCY_UNIT INT64_C(100000)
#define HISTOGRAM_PERIOD AGAIN_SECONDS(20)

typedef struct __attribute__((may_alias)) hedge_state {
    again_hedge_settings settings;
    shared_word debt; /* in answers, so that zeroed memory is a full account */
    shared_word hedges, wins;
    shared_word learnt_delay; /* or 0 */
    shared_word period, answers;
    shared_word counts[BUCKETS];
} hedge_state;

_Static_assert(sizeof(hedge_state) <= sizeof(again_hedge), "again_hedge is too small");

static hedge_state *hedge_state_of(again_hedge *hedge)
{
    return (hedge_state *)(void *)hedge;
}

static const hedge_state *const_hedge_state_of(const again_hedge *hedge)
{
    return (const hedge_state *)(const void *)hedge;
}

/* ---- The settings ---- */

static const again_field hedge_fields[] = {
    {"delay", FIELD_DURATION_OR_AUTO, offsetof(again_hedge_settings, delay), NULL},
    {NULL, FIELD_COUNT, 0, NULL},
};

static const char *hedge_problem(const again_hedge_settings *settings)
{
    return is_length_setting(settings->delay) ? NULL : NOT_A_LIMIT("delay");
}

int again_hedge_parse(again_hedge_settings *settings, const char *text, char *why, size_t why_size)
{
    again_hedge_settings changed = *settings;
    again_writer writer = writer_into(why, why_size);
    if (!again_fields_parse(hedge_fields, &changed, text, &writer) ||
        !is_without_problem(hedge_problem(&changed), &writer))
        return -EINVAL;
    *settings = changed;
    return 0;
}

size_t again_hedge_format(const again_hedge_settings *settings, char *text, size_t size)
{
    again_writer writer = writer_into(text, size);
    again_fields_write(hedge_fields, settings, &writer);
    return writer.length;
}

int again_hedge_init(again_hedge *hedge, const again_hedge_settings *settings)
{
    if (settings && hedge_problem(settings))
        return -EINVAL;
    memset(hedge, 0, sizeof *hedge);
    if (settings)
        hedge_state_of(hedge)->settings = *settings;
    return 0;
}

/* ---- The delay ---- */

/* The least latency that is too long for the bucket. */
static again_ns bucket_edge(size_t bucket)
{
    again_ns doubling = LATENCY_UNIT << bucket / BUCKETS_IN_DOUBLING;
    return doubling + doubling / BUCKETS_IN_DOUBLING * (again_ns)(bucket % BUCKETS_IN_DOUBLING);
}

static size_t bucket_of(again_ns latency)
{
    size_t bucket = 0;
    while (bucket < BUCKETS - 1 && latency >= bucket_edge(bucket))
        bucket++;
    return bucket;
}

static uint64_t bucket_count(const hedge_state *hedge, size_t bucket)
{
    uint64_t word = word_load(&hedge->counts[bucket]);
    return (word >> COUNT_BITS) + low_bits(word, COUNT_BITS);
}

static again_ns percentile_95(const hedge_state *hedge)
{
    uint64_t total = 0;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        total += bucket_count(hedge, bucket);
    if (total < FEWEST_ANSWERS)
        return 0;
    size_t bucket = BUCKETS - 1;
    for (uint64_t slower = 0; bucket > 0; bucket--) {
        slower += bucket_count(hedge, bucket);
        if (slower * ANSWERS_FOR_A_HEDGE > total)
            break;
    }
    return bucket_edge(bucket);
}

/* True for the one caller who begins a new period. Racing writers can lose a few samples. */
static bool begin_period(hedge_state *hedge, again_ns now)
{
    uint64_t period = (uint64_t)(now / HISTOGRAM_PERIOD), seen = word_load(&hedge->period);
    /* Another caller's clock may be just past the period's end. */
    if (seen == period || seen == period + 1 || !word_cas(&hedge->period, &seen, period))
        return false;
    for (shared_word *word = hedge->counts; word < hedge->counts + BUCKETS; word++)
        word_store(word, seen == period - 1 ? word_load(word) << COUNT_BITS : 0);
    return true;
}

static void note_latency(hedge_state *hedge, again_ns latency, again_ns now)
{
    bool is_new_period = begin_period(hedge, now);
    word_add(&hedge->counts[bucket_of(latency)], 1);
    if (word_add(&hedge->answers, 1) % ANSWERS_BETWEEN_UPDATES == 0 || is_new_period)
        word_store(&hedge->learnt_delay, (uint64_t)percentile_95(hedge));
}

again_ns again_hedge_delay(const again_hedge *handle)
{
    const hedge_state *hedge = const_hedge_state_of(handle);
    return setting_or(hedge->settings.delay,
                      setting_or((again_ns)word_load(&hedge->learnt_delay), AGAIN_UNLIMITED));
}

/* ---- The account ---- */

static void repay(hedge_state *hedge, uint64_t answers)
{
    for (uint64_t debt = word_load(&hedge->debt); debt > 0;)
        if (word_cas(&hedge->debt, &debt, debt > answers ? debt - answers : 0))
            return;
}

bool again_hedge_pay(again_hedge *handle)
{
    hedge_state *hedge = hedge_state_of(handle);
    uint64_t debt = word_load(&hedge->debt);
    do {
        if (debt + ANSWERS_FOR_A_HEDGE > (uint64_t)MOST_SAVED * ANSWERS_FOR_A_HEDGE)
            return false;
    } while (!word_cas(&hedge->debt, &debt, debt + ANSWERS_FOR_A_HEDGE));
    return true;
}

void again_hedge_count_or_refund(again_hedge *handle, bool was_sent)
{
    hedge_state *hedge = hedge_state_of(handle);
    if (was_sent)
        word_add(&hedge->hedges, 1);
    else
        repay(hedge, ANSWERS_FOR_A_HEDGE);
}

void again_hedge_note_answer(again_hedge *handle, again_ns latency, bool is_from_hedge,
                             again_ns now)
{
    hedge_state *hedge = hedge_state_of(handle);
    repay(hedge, 1);
    if (is_from_hedge)
        word_add(&hedge->wins, 1);
    if (hedge->settings.delay == 0)
        note_latency(hedge, latency, now);
}

void again_hedge_read(const again_hedge *handle, again_hedge_status *out)
{
    const hedge_state *hedge = const_hedge_state_of(handle);
    *out = (again_hedge_status){.settings = hedge->settings,
                                .delay = again_hedge_delay(handle),
                                .hedges = (int64_t)word_load(&hedge->hedges),
                                .wins = (int64_t)word_load(&hedge->wins)};
}
