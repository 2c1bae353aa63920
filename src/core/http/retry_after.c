/* Retry-After and its relatives. */
#include "../arithmetic.h"
#include "headers.h"

#include <errno.h>

/* Some servers send the instant itself, in seconds or milliseconds since 1970. */
static again_ns wait_in(again_decimal number, int64_t unix_now)
{
    again_ns now = saturating_multiply(max64(unix_now, 0), AGAIN_SECONDS(1));
    again_ns instant = instant_in(number);
    return is_instant(number) && is_near_in_time(instant, now)
               ? time_between(now, instant)
               : again_decimal_scale(number, AGAIN_SECONDS(1));
}

int again_retry_after_parse(const char *text, size_t size, int64_t unix_now, again_ns *out)
{
    if (!text || !out)
        return -EINVAL;
    again_decimal seconds;
    if (again_decimal_read(again_span_trim((again_span){text, text + size}), &seconds)) {
        *out = wait_in(seconds, unix_now);
        return 0;
    }
    int64_t date;
    int error = again_http_date_parse(text, size, unix_now, &date);
    if (error)
        return error;
    *out = saturating_multiply(time_between(unix_now, date), AGAIN_SECONDS(1));
    return 0;
}

bool again_http_retry_after(const again_http_result *result, again_ns *wait)
{
    static const char *const names[] = {"retry-after-ms", "x-ms-retry-after-ms",
                                        "x-amz-retry-after"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        again_decimal milliseconds;
        if (again_decimal_read(header_of(result, names[i]), &milliseconds)) {
            *wait = again_decimal_scale(milliseconds, AGAIN_MS(1));
            return true;
        }
    }
    again_span text = header_of(result, "Retry-After");
    return !span_is_empty(text) &&
           again_retry_after_parse(text.at, span_size(text),
                                   server_time_of(result) / AGAIN_SECONDS(1), wait) == 0;
}
