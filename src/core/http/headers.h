/* Reading an answer's headers through the caller's look-up. */
#ifndef AGAIN_HTTP_HEADERS_H
#define AGAIN_HTTP_HEADERS_H

#include "../arithmetic.h"
#include "../text/date.h"
#include "../text/span.h"

#include <again/http.h>

enum { STATUS_TOO_MANY_REQUESTS = 429 };

/* Without the blanks around it, and empty if it is missing. */
static inline again_span nth_header_of(const again_http_result *result, const char *name,
                                       size_t index)
{
    const char *value = result->lookup ? result->lookup(result->headers, name, index) : NULL;
    return again_span_trim(again_span_of(value ? value : ""));
}

static inline again_span header_of(const again_http_result *result, const char *name)
{
    return nth_header_of(result, name, 0);
}

/* Nanoseconds since 1970. Instants in an answer are on the server's clock, which may be off. */
static inline again_ns server_time_of(const again_http_result *result)
{
    again_span text = header_of(result, "Date");
    again_ns ours = max64(result->unix_now, 0);
    int64_t date;
    if (again_http_date_parse(text.at, span_size(text), ours / AGAIN_SECONDS(1), &date) != 0)
        return ours;
    return saturating_multiply(max64(date, 0), AGAIN_SECONDS(1));
}

/* Nobody waits 31 years, so a number from here on is an instant: in seconds, or from a thousand
 * times this in milliseconds. */
#define FIRST_INSTANT INT64_C(1000000000)
#define NEAR_THE_PRESENT AGAIN_SECONDS(INT64_C(366) * 86400)

static inline bool is_instant(again_decimal number)
{
    return again_span_number(number.whole) >= FIRST_INSTANT;
}

static inline again_ns instant_in(again_decimal number)
{
    bool is_seconds = again_span_number(number.whole) / 1000 < FIRST_INSTANT;
    return again_decimal_scale(number, is_seconds ? AGAIN_SECONDS(1) : AGAIN_MS(1));
}

static inline bool is_near_in_time(again_ns instant, again_ns now)
{
    return time_between(min64(now, instant), max64(now, instant)) < NEAR_THE_PRESENT;
}

/* The wait in a header that gives milliseconds, or else in Retry-After. False if none has one that
 * can be read. */
bool again_http_retry_after(const again_http_result *result, again_ns *wait);

#endif
