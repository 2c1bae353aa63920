/* What the unit tests share. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <again/again.h>
#include <again/http.h>
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define TEST(name) static void name(void **state __attribute__((unused)))

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                           \
    } while (0)

#define assert_between(value, least, most)                                                         \
    do {                                                                                           \
        double seen_ = (double)(value);                                                            \
        if (!(seen_ >= (double)(least) && seen_ <= (double)(most)))                                \
            fail_msg("%s is %.10g, not from %.10g to %.10g", #value, seen_, (double)(least),       \
                     (double)(most));                                                              \
    } while (0)

static const again_outcome ok = {.verdict = AGAIN_OK};
static const again_outcome transient = {.verdict = AGAIN_TRANSIENT, .code = 1};
static const again_outcome unsure = {.verdict = AGAIN_UNSURE, .code = 2};
static const again_outcome permanent = {.verdict = AGAIN_PERMANENT, .code = 3};

/* A number below `limit`, from a generator that the test seeds. */
static inline int64_t pick(uint64_t *seed, int64_t limit)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int64_t)(((*seed >> 32) | (*seed << 32)) % (uint64_t)limit);
}

/* A length of any magnitude that a setting allows. */
static inline again_ns any_length(uint64_t *seed)
{
    return 100000 + pick(seed, INT64_C(1) << pick(seed, 62));
}

static inline again_ns any_limit(uint64_t *seed)
{
    again_ns choices[] = {0, AGAIN_UNLIMITED, any_length(seed)};
    return choices[pick(seed, 3)];
}

static inline again_policy any_policy(uint64_t *seed)
{
    again_policy policy;
    do {
        policy = (again_policy){.attempts = pick(seed, 8) ? pick(seed, 70) : AGAIN_UNLIMITED};
        policy.backoff = (again_backoff)pick(seed, 4);
        policy.jitter = (again_jitter)pick(seed, 5);
        policy.delay = pick(seed, 8) ? any_limit(seed) : AGAIN_ZERO;
        policy.max_delay = pick(seed, 8) ? any_limit(seed) : AGAIN_ZERO;
        policy.factor = pick(seed, 4) ? 1 + (double)any_length(seed) / 3e12 : 0;
        policy.timeout = any_limit(seed);
        policy.deadline = any_limit(seed);
        policy.max_retry_after = pick(seed, 8) ? any_limit(seed) : AGAIN_ZERO;
    } while (again_policy_check(&policy, NULL, 0) != 0);
    return policy;
}

/* Moves the fake clock on until an attempt is due or the call stops. */
static inline bool advance_to_attempt(again_call *call, again_ns *now)
{
    again_ns until;
    again_action action;
    while ((action = again_step(call, *now, &until)) == AGAIN_WAIT)
        *now = until;
    return action == AGAIN_GO;
}

static inline again_call after_one_attempt(const again_policy *policy, const again_context *context,
                                           again_outcome outcome, again_ns now)
{
    again_call call;
    again_init(&call, policy, context, now);
    again_step(&call, now, NULL);
    again_report(&call, outcome, now);
    return call;
}

/* Runs a call from *now on the fake clock. The last of the outcomes repeats. */
static inline again_status play_at(again_ns *now, const again_policy *policy,
                                   const again_context *context, const again_outcome *outcomes,
                                   size_t count)
{
    again_call call;
    again_init(&call, policy, context, *now);
    for (size_t i = 0; advance_to_attempt(&call, now); i++)
        again_report(&call, outcomes[i < count ? i : count - 1], *now);
    return *again_status_of(&call);
}

#define OUTCOMES(...)                                                                              \
    (again_outcome[]){__VA_ARGS__}, sizeof((again_outcome[]){__VA_ARGS__}) / sizeof(again_outcome)
#define PLAY(policy, context, ...) play_at(&(again_ns){0}, policy, context, OUTCOMES(__VA_ARGS__))

static inline double budget_available(const again_budget *budget, again_ns now)
{
    again_budget_status status;
    again_budget_read(budget, now, &status);
    return status.available;
}

static inline void format_budget(const again_budget *budget, char *text, size_t size)
{
    again_budget_status status;
    again_budget_read(budget, 0, &status);
    again_budget_format(&status.settings, text, size);
}

static inline bool breaker_is_open(const again_breaker *breaker)
{
    again_breaker_status status;
    again_breaker_read(breaker, &status);
    return status.is_open;
}

#endif
