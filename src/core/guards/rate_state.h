/* What an again_rate holds. Each word is valid by itself, so a writer may die between two stores.
 * This is also format 1 of a rate file. A word may be added at the end if zero is a valid start for
 * it. Any other change needs a new format and an upgrade from this one. */
#ifndef AGAIN_RATE_STATE_H
#define AGAIN_RATE_STATE_H

#include "../settings.h"
#include "shared_word.h"
#include "token_report.h"

#include <again/guards.h>
#include <string.h>

#define LOWEST_RATE (1.0 / (7 * 86400))
#define HIGHEST_RATE 1e7
/* No answer stops attempts for longer than this, so a wrong one cannot stop them for good. */
#define LONGEST_RATE_PAUSE AGAIN_SECONDS(3600)
#define SMALLEST_SHARE 1e-4
/* A fleet share expires after this long without an update. That is long enough for the process
 * that updates it to restart. */
#define SHARE_LIFETIME AGAIN_SECONDS(60)

/* What `auto` has learnt. See auto_rate.c. */
typedef struct learnt_rate {
    shared_word ceiling;     /* a double: attempts a second, or 0 for none */
    shared_word has_cut;     /* 0 until a second wave of throttles confirms the ceiling */
    shared_word wave_at;     /* the instant of the latest wave's first throttle */
    shared_word wave_end;    /* the attempts up to this number were sent before it */
    shared_word this_second; /* a count of attempts above the low bits of the second's number */
    shared_word last_second; /* the count of the second before */
} learnt_rate;

/* What the server's headers said last. See rate_quota.c. */
typedef struct known_quota {
    shared_word source;         /* the number of the attempt whose answer said it */
    shared_word last;           /* the number of the last attempt that it covers */
    shared_word noted_at;       /* an instant */
    shared_word resets_at;      /* the instant from which there is room for more */
    shared_word size;           /* the most attempts that it was seen to allow */
    shared_word size_reset;     /* the time to the reset in the answer that showed that size */
    shared_word previous_left;  /* what remained in the answer that the next is compared with */
    shared_word previous_reset; /* the time to the reset in that answer */
    shared_word bucket_signs;   /* how far the answers point to a token bucket */
    shared_word refill;         /* the time in which a bucket gains one attempt, or 0 */
} known_quota;

/* One quota of tokens, measured in the time that they take to refill. See rate_tokens.c. */
typedef struct token_bucket {
    shared_word said_full_at; /* the instant at which the latest answer had it full, or 0 */
    shared_word full_at;      /* the same, with the attempts that were sent since */
    shared_word cost;         /* of one attempt, on average */
    shared_word depth;        /* how much of it may be spent, or 0 if that is unknown */
    shared_word need;         /* what throttles have shown that a call may need */
} token_bucket;

typedef struct known_tokens {
    shared_word source;   /* the number of the attempt whose answer was noted last */
    shared_word noted_at; /* an instant, or 0 if nothing is known */
    shared_word samples;  /* how many attempts the costs are an average of */
    token_bucket buckets[TOKEN_QUOTAS];
} known_tokens;

/* The settings as given, so that zero is the default. */
typedef struct stored_rate_settings {
    double per_second;
    int64_t burst;
    uint64_t unused[6];
} stored_rate_settings;

typedef struct __attribute__((may_alias)) again_rate_state {
    stored_rate_settings settings;
    shared_word next_at;      /* the instant from which the next attempt keeps the spacing */
    shared_word paused_until; /* an instant */
    shared_word latest;       /* the latest instant seen, to a second */
    shared_word tickets;      /* given out so far */
    shared_word front;        /* the ticket whose turn is next */
    shared_word sent;         /* attempts so far; each has its number, from 1 */
    shared_word throttles;    /* so far */
    shared_word refused;      /* so far */
    shared_word latency;      /* a moving average of the time to an answer */
    learnt_rate learnt;
    known_quota quota;
    shared_word fleet_lease; /* an instant: see fleet/fleet.c */
    shared_word fleet_share; /* a double: this host's part of the rate, or 0 for all of it */
    shared_word has_windows; /* the server seems to count in fixed windows */
    shared_word departed;    /* tickets in the queue whose calls have left */
    known_tokens tokens;
} again_rate_state;

_Static_assert(sizeof(again_rate_state) <= sizeof(again_rate), "again_rate is too small");
_Static_assert(sizeof(again_rate) == 512, "a rate file has this size");
STORED_AT(again_rate_state, settings.per_second, 0);
STORED_AT(again_rate_state, settings.burst, 8);
STORED_AT(again_rate_state, next_at, 64);
STORED_AT(again_rate_state, paused_until, 72);
STORED_AT(again_rate_state, latest, 80);
STORED_AT(again_rate_state, tickets, 88);
STORED_AT(again_rate_state, front, 96);
STORED_AT(again_rate_state, sent, 104);
STORED_AT(again_rate_state, throttles, 112);
STORED_AT(again_rate_state, refused, 120);
STORED_AT(again_rate_state, latency, 128);
STORED_AT(again_rate_state, learnt.ceiling, 136);
STORED_AT(again_rate_state, learnt.has_cut, 144);
STORED_AT(again_rate_state, learnt.wave_at, 152);
STORED_AT(again_rate_state, learnt.wave_end, 160);
STORED_AT(again_rate_state, learnt.this_second, 168);
STORED_AT(again_rate_state, learnt.last_second, 176);
STORED_AT(again_rate_state, quota.source, 184);
STORED_AT(again_rate_state, quota.last, 192);
STORED_AT(again_rate_state, quota.noted_at, 200);
STORED_AT(again_rate_state, quota.resets_at, 208);
STORED_AT(again_rate_state, quota.size, 216);
STORED_AT(again_rate_state, quota.size_reset, 224);
STORED_AT(again_rate_state, quota.previous_left, 232);
STORED_AT(again_rate_state, quota.previous_reset, 240);
STORED_AT(again_rate_state, quota.bucket_signs, 248);
STORED_AT(again_rate_state, quota.refill, 256);
STORED_AT(again_rate_state, fleet_lease, 264);
STORED_AT(again_rate_state, fleet_share, 272);
STORED_AT(again_rate_state, has_windows, 280);
STORED_AT(again_rate_state, departed, 288);
STORED_AT(again_rate_state, tokens.source, 296);
STORED_AT(again_rate_state, tokens.buckets[0].said_full_at, 320);
STORED_AT(again_rate_state, tokens.buckets[2].need, 432);

static inline again_rate_state *rate_state(again_rate *rate)
{
    return (again_rate_state *)(void *)rate;
}

static inline const again_rate_state *const_rate_state(const again_rate *rate)
{
    return (const again_rate_state *)(const void *)rate;
}

static inline again_rate_settings rate_settings_of(const again_rate_state *rate)
{
    return (again_rate_settings){rate->settings.per_second, rate->settings.burst};
}

static inline double in_seconds(again_ns duration)
{
    return (double)duration / 1e9;
}

static inline again_ns scaled_time(again_ns duration, double factor)
{
    double scaled = (double)duration * factor;
    return scaled < (double)INT64_MAX ? (again_ns)scaled : INT64_MAX;
}

/* An instant is stored with its sign flipped, so that zeroed memory is the distant past. */
static inline uint64_t instant_word(again_ns instant)
{
    return (uint64_t)instant ^ UINT64_C(1) << 63;
}

static inline again_ns word_instant(uint64_t word)
{
    return (again_ns)(word ^ UINT64_C(1) << 63);
}

static inline again_ns instant_load(const shared_word *word)
{
    return word_instant(word_load(word));
}

static inline double number_load(const shared_word *word)
{
    uint64_t bits = word_load(word);
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static inline void number_store(shared_word *word, double number)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    word_store(word, bits);
}

/* The end of the pause that the rate-limited server asked for. A quota that this host has only
 * counted down by itself is not passed on. */
static inline again_ns pause_asked_for(const again_rate_state *rate)
{
    bool is_quota_spent = word_load(&rate->quota.last) == word_load(&rate->quota.source);
    return max64(instant_load(&rate->paused_until),
                 is_quota_spent ? instant_load(&rate->quota.resets_at) : INT64_MIN);
}

/* The part of the rate that this host may send. It is 1 outside a fleet. */
static inline double host_share(const again_rate_state *rate, again_ns now)
{
    double share = number_load(&rate->fleet_share);
    if (!(share >= SMALLEST_SHARE && share < 1))
        return 1;
    again_ns renewed = instant_load(&rate->fleet_lease);
    bool is_current =
        time_between(renewed, now) < SHARE_LIFETIME && time_between(now, renewed) < SHARE_LIFETIME;
    return is_current ? share : 1;
}

#endif
