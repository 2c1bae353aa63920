/* Rate-limit headers. Vendors use a pair of headers for each quota, and the IETF's drafts also one
 * RateLimit header with a list. Each quota that is found is compared with the tightest so far. A
 * value that cannot be read counts as missing.
 *
 * Quotas of tokens cannot be compared with those of requests until a call's cost is known. The rate
 * guard learns that, so it gets each of them whole. */
#include "../call.h"
#include "../text/date.h"
#include "../text/duration.h"
#include "headers.h"

enum { MISSING = -1, MOST_RATELIMIT_LINES = 16 };

typedef struct quota {
    int64_t remaining;
    again_ns reset_after;
} quota;

static const quota no_quota = {MISSING, MISSING};

static const struct header_pair {
    const char *remaining;
    const char *resets[2]; /* the first one that can be read counts */
} request_headers[] = {
    {"X-RateLimit-Remaining", {"X-RateLimit-Reset-After", "X-RateLimit-Reset"}},
    {"X-Rate-Limit-Remaining", {"X-Rate-Limit-Reset"}},
    {"RateLimit-Remaining", {"RateLimit-Reset"}},
    {"x-ratelimit-remaining-requests", {"x-ratelimit-reset-requests"}},
    {"x-rate-limit-remaining-requests", {"x-rate-limit-reset-requests"}},
    {"anthropic-ratelimit-requests-remaining", {"anthropic-ratelimit-requests-reset"}},
};

#define OPENAI_HEADERS(start, what)                                                                \
    start "limit-" what,                                                                           \
    {                                                                                              \
        start "remaining-" what,                                                                   \
        {                                                                                          \
            start "reset-" what                                                                    \
        }                                                                                          \
    }
#define ANTHROPIC_HEADERS(what)                                                                    \
    "anthropic-ratelimit-" what "-limit",                                                          \
    {                                                                                              \
        "anthropic-ratelimit-" what "-remaining",                                                  \
        {                                                                                          \
            "anthropic-ratelimit-" what "-reset"                                                   \
        }                                                                                          \
    }

static const struct token_headers {
    size_t place; /* in a report; one vendor's quotas each have their own */
    const char *limit;
    struct header_pair pair;
} token_headers[] = {
    {0, OPENAI_HEADERS("x-ratelimit-", "tokens")},
    {1, OPENAI_HEADERS("x-ratelimit-", "project-tokens")},
    {0, OPENAI_HEADERS("x-rate-limit-", "tokens")},
    {0, ANTHROPIC_HEADERS("tokens")},
    {1, ANTHROPIC_HEADERS("input-tokens")},
    {2, ANTHROPIC_HEADERS("output-tokens")},
};

static int64_t read_remaining(again_span text)
{
    again_decimal count;
    return again_decimal_read(text, &count) ? again_decimal_scale(count, 1) : MISSING;
}

static again_ns time_until(again_ns instant, const again_http_result *result)
{
    again_ns now = server_time_of(result);
    return is_near_in_time(instant, now) ? time_between(now, instant) : MISSING;
}

/* The same name has other units with other vendors, so the value decides. */
static again_ns read_reset(again_span text, const again_http_result *result)
{
    again_decimal number;
    again_ns time;
    int64_t date;
    if (span_is_empty(text))
        return MISSING;
    if (again_decimal_read(text, &number))
        return is_instant(number) ? time_until(instant_in(number), result)
                                  : again_decimal_scale(number, AGAIN_SECONDS(1));
    if (again_timestamp_read(text, &time))
        return time_until(time, result);
    if (again_http_date_parse(text.at, span_size(text), server_time_of(result) / AGAIN_SECONDS(1),
                              &date) == 0)
        return time_until(saturating_multiply(max64(date, 0), AGAIN_SECONDS(1)), result);
    return !again_duration_read(text, &time) && time != AGAIN_UNLIMITED ? time : MISSING;
}

static void keep_tighter(quota *tightest, quota found)
{
    uint64_t kept = (uint64_t)tightest->remaining, left = (uint64_t)found.remaining;
    /* Compared as unsigned, MISSING is the largest count. */
    if (left < kept || (left == kept && found.reset_after > tightest->reset_after))
        *tightest = found;
}

static quota read_pair(const again_http_result *result, const struct header_pair *pair)
{
    quota found = {read_remaining(header_of(result, pair->remaining)), MISSING};
    for (size_t i = 0; i < COUNT_OF(pair->resets) && pair->resets[i]; i++)
        if (found.reset_after == MISSING)
            found.reset_after = read_reset(header_of(result, pair->resets[i]), result);
    return found;
}

/* The text up to the next `separator` that is outside quotes, which is consumed too. */
static again_span take_part(again_span *text, char separator)
{
    again_span part = {text->at, text->at};
    for (bool is_quoted = false; !span_is_empty(*text); part.end = text->at) {
        char next = *text->at++;
        if (next == separator && !is_quoted)
            break;
        if (next == '"')
            is_quoted = !is_quoted;
        else if (next == '\\' && is_quoted && !span_is_empty(*text))
            text->at++;
    }
    return again_span_trim(part);
}

/* Reads `"name";r=50;t=30`, where a later draft has a and w, and the older form
 * `limit=100, remaining=50, reset=30`, whose members describe one quota together. */
static void read_ratelimit(again_span list, const again_http_result *result, quota *tightest,
                           quota *older_form)
{
    while (!span_is_empty(list)) {
        quota item = no_quota;
        for (again_span member = take_part(&list, ','); !span_is_empty(member);) {
            again_span value = take_part(&member, ';');
            again_span name = take_part(&value, '=');
            value = again_span_trim(value);
            if (again_span_is(name, "r") || again_span_is(name, "a"))
                item.remaining = read_remaining(value);
            else if (again_span_is(name, "t") || again_span_is(name, "w"))
                item.reset_after = read_reset(value, result);
            else if (again_span_is(name, "remaining"))
                older_form->remaining = read_remaining(value);
            else if (again_span_is(name, "reset"))
                older_form->reset_after = read_reset(value, result);
        }
        if (item.remaining != MISSING)
            keep_tighter(tightest, item);
    }
}

/* A count of tokens says nothing of how many requests are left, unless it is zero. But one request
 * takes many tokens, so if it was throttled while requests remain, the tokens were too few. */
static void add_tokens(quota *tightest, quota tokens, int status)
{
    bool has_other_cause =
        tightest->remaining == 0 || (tightest->remaining == MISSING &&
                                     tightest->reset_after != MISSING && tokens.remaining > 0);
    if (status == STATUS_TOO_MANY_REQUESTS && !has_other_cause && tokens.reset_after != MISSING) {
        tokens.remaining = 0;
        if (tightest->remaining == MISSING)
            tokens.reset_after = max64(tokens.reset_after, tightest->reset_after);
    }
    if (tokens.remaining <= 0)
        keep_tighter(tightest, tokens);
}

static bool is_from_cache(const again_http_result *result)
{
    return result->status != STATUS_TOO_MANY_REQUESTS &&
           read_remaining(header_of(result, "Age")) > 0;
}

static quota read_requests(const again_http_result *result)
{
    quota tightest = no_quota, older_form = no_quota;
    for (size_t i = 0; i < COUNT_OF(request_headers); i++)
        keep_tighter(&tightest, read_pair(result, &request_headers[i]));
    for (size_t i = 0; i < MOST_RATELIMIT_LINES; i++) {
        again_span list = nth_header_of(result, "RateLimit", i);
        if (span_is_empty(list))
            break;
        read_ratelimit(list, result, &tightest, &older_form);
    }
    keep_tighter(&tightest, older_form);
    return tightest;
}

bool again_http_quota_read(const again_http_result *result, again_http_quota *out)
{
    if (is_from_cache(result))
        return false;
    quota tightest = read_requests(result), tokens = no_quota;
    for (size_t i = 0; i < COUNT_OF(token_headers); i++)
        keep_tighter(&tokens, read_pair(result, &token_headers[i].pair));
    add_tokens(&tightest, tokens, result->status);
    if (tightest.remaining == MISSING && tightest.reset_after == MISSING)
        return false;
    *out = (again_http_quota){.remaining = tightest.remaining, .reset_after = tightest.reset_after};
    return true;
}

/* Without its limit, a quota does not show how fast it refills. The tightest of those is returned.
 */
static quota read_tokens(const again_http_result *result, again_token_report *report)
{
    quota tightest = no_quota;
    for (size_t i = 0; i < COUNT_OF(token_headers); i++) {
        const struct token_headers *names = &token_headers[i];
        quota found = read_pair(result, &names->pair);
        bool is_whole = found.remaining != MISSING && found.reset_after != MISSING;
        int64_t limit = is_whole ? read_remaining(header_of(result, names->limit)) : MISSING;
        if (limit > 0)
            report->quotas[names->place] =
                (again_token_quota){limit, found.remaining, found.reset_after};
        else
            keep_tighter(&tightest, found);
    }
    return tightest;
}

static bool names_a_quota(const again_token_report *report)
{
    for (size_t i = 0; i < TOKEN_QUOTAS; i++)
        if (report->quotas[i].limit)
            return true;
    return false;
}

/* A hash of the name that GitHub or Discord gives the quota, or 0. */
static uint64_t read_bucket(const again_http_result *result)
{
    again_span name = header_of(result, "X-RateLimit-Resource");
    if (span_is_empty(name))
        name = header_of(result, "X-RateLimit-Bucket");
    uint64_t hash = 0;
    for (; !span_is_empty(name); name.at++)
        hash = (hash + (unsigned char)*name.at) * UINT64_C(0x100000001B3);
    return hash;
}

void again_http_report_quotas(again_call *call, const again_http_result *result, again_ns now)
{
    if (is_from_cache(result))
        return;
    again_report_bucket(call, read_bucket(result), now);
    again_token_report tokens = {.was_throttled = result->status == STATUS_TOO_MANY_REQUESTS};
    quota tightest = read_requests(result);
    add_tokens(&tightest, read_tokens(result, &tokens), result->status);
    again_report_quota(call, tightest.remaining, tightest.reset_after, now);
    if (!names_a_quota(&tokens))
        return;
    if (tokens.was_throttled && !again_http_retry_after(result, &tokens.wait))
        tokens.wait = 0;
    again_call_report_tokens(call, &tokens, now);
}
