/* Checks that a rate file still has what was stored in it, or writes one with a quota of tokens.
 * The clock is a fake one, so nothing refills as a fixture ages.
 * Usage: stored_rate read-burst|read-tokens|write-tokens PATH */
#include "check.h"

#include <again/again.h>
#include <again/http.h>
#include <errno.h>

#define WRITTEN_AT AGAIN_SECONDS(18000)

/* False if the call would have to wait for its turn. `answer` may be NULL. */
static bool call_at_once(again_rate *rate, const again_http_result *answer)
{
    again_call call;
    again_init(&call, &(again_policy){.attempts = 1}, &(again_context){.rate = rate}, WRITTEN_AT);
    if (again_step(&call, WRITTEN_AT, NULL) != AGAIN_GO)
        return false;
    if (answer)
        again_http_report_quotas(&call, answer, WRITTEN_AT);
    again_report(&call, (again_outcome){.verdict = AGAIN_OK}, WRITTEN_AT);
    return true;
}

/* How many of `wanted` calls may go without waiting. */
static int take_turns(again_rate *rate, int wanted)
{
    int taken = 0;
    while (taken < wanted && call_at_once(rate, NULL))
        taken++;
    return taken;
}

/* ---- A given rate, with most of its burst spent ---- */

static void read_burst(const char *path)
{
    enum { BURST = 10, SPENT = 7 };
    const again_rate_settings settings = {.per_second = 0.5, .burst = BURST};
    again_rate *rate = NULL;
    CHECK(again_rate_map(path, &(again_rate_settings){.per_second = 1}, &rate) == -EEXIST);
    CHECK(again_rate_map(path, &settings, &rate) == 0);
    CHECK(take_turns(rate, BURST) == BURST - SPENT);
    again_rate_unmap(rate);
}

/* ---- A quota of tokens, which refills by one call's cost each second ---- */

enum { TOKENS_PER_CALL = 100, CALLS_IN_QUOTA = 60, CALLS_MADE = 50 };

typedef struct token_headers {
    char limit[16], remaining[16], reset[16];
} token_headers;

static const char *look_up(const void *headers, const char *name, size_t index)
{
    const token_headers *sent = headers;
    if (index > 0)
        return NULL;
    if (same(name, "x-ratelimit-limit-tokens"))
        return sent->limit;
    if (same(name, "x-ratelimit-remaining-tokens"))
        return sent->remaining;
    return same(name, "x-ratelimit-reset-tokens") ? sent->reset : NULL;
}

static void write_tokens(const char *path)
{
    token_headers sent;
    const again_http_result answer = {
        .stage = AGAIN_HTTP_ANSWERED, .status = 200, .lookup = look_up, .headers = &sent};
    again_rate *rate = NULL;
    CHECK(again_rate_map(path, &(again_rate_settings){0}, &rate) == 0);
    snprintf(sent.limit, sizeof sent.limit, "%d", CALLS_IN_QUOTA * TOKENS_PER_CALL);
    for (int made = 1; made <= CALLS_MADE; made++) {
        int remaining = (CALLS_IN_QUOTA - made) * TOKENS_PER_CALL;
        snprintf(sent.remaining, sizeof sent.remaining, "%d", remaining);
        snprintf(sent.reset, sizeof sent.reset, "%ds", made);
        CHECK(call_at_once(rate, &answer));
    }
    again_rate_unmap(rate);
}

/* No answer names the quota here, so only the file can hold the calls back. How many of the
 * remaining tokens the guard keeps in reserve is no part of the format. */
static void read_tokens(const char *path)
{
    enum { CALLS_LEFT = CALLS_IN_QUOTA - CALLS_MADE };
    again_rate *rate = NULL;
    CHECK(again_rate_map(path, &(again_rate_settings){0}, &rate) == 0);
    int taken = take_turns(rate, CALLS_IN_QUOTA);
    CHECK(taken >= CALLS_LEFT / 2 && taken <= CALLS_LEFT);
    again_rate_unmap(rate);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    if (same(argv[1], "write-tokens"))
        write_tokens(argv[2]);
    else if (same(argv[1], "read-tokens"))
        read_tokens(argv[2]);
    else
        read_burst(argv[2]);
    return 0;
}
