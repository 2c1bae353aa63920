/* The two signals that pass along a chain of services: the caller's deadline, and the mark of a
 * retry. Each header that carries one has a reader, which can only narrow the context. */
#include "../text/writer.h"
#include "headers.h"

#include <inttypes.h>
#include <string.h>

#define DEADLINE_MEMBER "again-deadline"
#define RETRY_MEMBER "again-retry"
#define GRPC_TIMEOUT "grpc-timeout"
#define ENVOY_TIMEOUT "x-envoy-expected-rq-timeout-ms"
/* A deadline that is further in the past comes from a clock that is wrong. */
#define LONGEST_OVERDUE AGAIN_SECONDS(60)

/* W3C Baggage promises to carry this much, and lets a hop drop members beyond it. */
enum { MOST_BAGGAGE_MEMBERS = 64, MOST_BAGGAGE_BYTES = AGAIN_HTTP_BAGGAGE_SIZE - 1 };
enum { LARGEST_GRPC_COUNT = 99999999 };

static const struct {
    char letter;
    again_ns length;
} grpc_units[] = {{'n', 1},
                  {'u', 1000},
                  {'m', AGAIN_MS(1)},
                  {'S', AGAIN_SECONDS(1)},
                  {'M', AGAIN_SECONDS(60)},
                  {'H', AGAIN_SECONDS(3600)}};

/* `left` may be negative. */
static again_ns instant_after(again_ns now, again_ns left)
{
    return left >= 0 ? saturating_add(now, left) : max64(now, INT64_MIN - left) + left;
}

/* ---- Lists of name=value ---- */

/* Only HTTP's own blanks go, since any other byte belongs to someone's member. */
static again_span without_blanks(again_span text)
{
    while (!span_is_empty(text) && (*text.at == ' ' || *text.at == '\t'))
        text.at++;
    while (!span_is_empty(text) && (text.end[-1] == ' ' || text.end[-1] == '\t'))
        text.end--;
    return text;
}

/* Takes the text up to `separator` off the front of *list, and the separator too. */
static again_span take_list_item(again_span *list, char separator)
{
    const char *found = memchr(list->at, separator, span_size(*list));
    again_span part = {list->at, found ? found : list->end};
    list->at = part.end + (found != NULL);
    return without_blanks(part);
}

/* The names in baggage are case-sensitive. */
static bool is_member(again_span member, const char *name)
{
    again_span own = again_span_trim(take_list_item(&member, '='));
    return again_span_take(&own, name) && span_is_empty(own);
}

/* ---- Reading. Each reader returns how many signals it ignored. ---- */

typedef struct chain_reading {
    again_context *context;
    again_ns now, unix_now;
} chain_reading;

static bool read_whole_number(again_span text, int64_t *out)
{
    again_span digits = again_span_take_while(&text, is_ascii_digit);
    *out = again_span_number(digits);
    return !span_is_empty(digits) && span_is_empty(text);
}

static void note_time_left(const chain_reading *into, again_ns left)
{
    again_ns instant = left == AGAIN_UNLIMITED ? left : instant_after(into->now, left);
    again_ns *earliest = &into->context->not_after;
    if (instant < (*earliest ? *earliest : AGAIN_UNLIMITED))
        *earliest = instant ? instant : -1; /* 0 would mean no deadline */
}

static int read_counter(const chain_reading *into, again_span text, int64_t of_first_attempt)
{
    int64_t count;
    if (!read_whole_number(text, &count))
        return 1;
    if (count > of_first_attempt)
        into->context->flags |= AGAIN_IN_RETRY;
    return 0;
}

static int read_retry_count(const chain_reading *into, again_span text)
{
    return read_counter(into, text, 0);
}

static int read_attempt_count(const chain_reading *into, again_span text)
{
    return read_counter(into, text, 1);
}

/* Such as "ttl=20270101T090500Z; attempt=2; max=3". */
static int read_aws_request(const chain_reading *into, again_span text)
{
    while (!span_is_empty(text)) {
        again_span pair = take_list_item(&text, ';');
        if (again_span_is(take_list_item(&pair, '='), "attempt"))
            return read_attempt_count(into, without_blanks(pair));
    }
    return 0;
}

static int read_unix_deadline(const chain_reading *into, again_span text)
{
    int64_t milliseconds;
    if (!read_whole_number(text, &milliseconds) || milliseconds > INT64_MAX / AGAIN_MS(1))
        return 1;
    again_ns left = AGAIN_MS(milliseconds) - max64(into->unix_now, 0);
    if (left < -LONGEST_OVERDUE)
        return 1;
    note_time_left(into, left);
    return 0;
}

static int read_baggage(const chain_reading *into, again_span text)
{
    int ignored = 0;
    while (!span_is_empty(text)) {
        again_span member = take_list_item(&text, ','), rest = member;
        take_list_item(&rest, '=');
        again_span value =
            again_span_trim(take_list_item(&rest, ';')); /* properties may follow it */
        if (is_member(member, DEADLINE_MEMBER))
            ignored += read_unix_deadline(into, value);
        else if (is_member(member, RETRY_MEMBER))
            ignored += read_retry_count(into, value);
    }
    return ignored;
}

/* The unit's letter case matters: M is minutes, and m is milliseconds. */
static int read_grpc_timeout(const chain_reading *into, again_span text)
{
    again_span digits = again_span_take_while(&text, is_ascii_digit);
    int64_t count = again_span_number(digits);
    if (span_is_empty(digits) || count > LARGEST_GRPC_COUNT || span_size(text) != 1)
        return 1;
    for (size_t i = 0; i < COUNT_OF(grpc_units); i++) {
        if (*text.at == grpc_units[i].letter) {
            note_time_left(into, saturating_multiply(count, grpc_units[i].length));
            return 0;
        }
    }
    return 1;
}

/* To Envoy, a timeout of 0 is none. */
static int read_envoy_timeout(const chain_reading *into, again_span text)
{
    int64_t milliseconds;
    if (!read_whole_number(text, &milliseconds))
        return 1;
    if (milliseconds > 0)
        note_time_left(into, saturating_multiply(milliseconds, AGAIN_MS(1)));
    return 0;
}

int again_http_chain_read(again_http_lookup *lookup, const void *headers, again_ns now,
                          again_ns unix_now, again_context *context)
{
    static const struct {
        const char *name;
        int (*read)(const chain_reading *into, again_span text);
    } readers[] = {{"baggage", read_baggage},
                   {GRPC_TIMEOUT, read_grpc_timeout},
                   {ENVOY_TIMEOUT, read_envoy_timeout},
                   {"grpc-previous-rpc-attempts", read_retry_count},
                   {"x-stainless-retry-count", read_retry_count},
                   {"x-envoy-attempt-count", read_attempt_count},
                   {"amz-sdk-request", read_aws_request}};
    chain_reading into = {context, now, unix_now};
    int ignored = 0;
    for (size_t i = 0; lookup && context && i < COUNT_OF(readers); i++) {
        for (size_t line = 0; line < MOST_BAGGAGE_MEMBERS; line++) {
            const char *value = lookup(headers, readers[i].name, line);
            if (!value)
                break;
            ignored += readers[i].read(&into, again_span_trim(again_span_of(value)));
        }
    }
    return ignored;
}

/* ---- Writing ---- */

static bool has_deadline_to_pass(const again_context *context)
{
    return context && context->not_after != 0 && context->not_after != AGAIN_UNLIMITED;
}

/* It rounds to the nearest, so a deadline that was read from baggage is written as it came. */
static int64_t deadline_in_unix_ms(again_ns not_after, again_ns now, again_ns unix_now)
{
    again_ns left = time_between(now, not_after) - time_between(not_after, now);
    return max64(saturating_add(instant_after(unix_now, left), AGAIN_MS(1) / 2), 0) / AGAIN_MS(1);
}

static void add_member(again_writer *to, size_t *count, again_span member)
{
    again_write(to, "%s%.*s", *count ? "," : "", (int)span_size(member), member.at);
    ++*count;
}

/* Past the limits a later hop may drop any member, so ours must not be what exceeds them. */
static void add_member_if_room(again_writer *to, size_t *count, const char *member)
{
    if (*count < MOST_BAGGAGE_MEMBERS &&
        to->length + (*count > 0) + strlen(member) <= MOST_BAGGAGE_BYTES)
        add_member(to, count, again_span_of(member));
}

size_t again_http_chain_baggage(const char *baggage, const again_context *context, again_ns now,
                                again_ns unix_now, char *text, size_t size)
{
    again_writer to = writer_into(text, size);
    size_t count = 0;
    again_write(&to, "%s", "");
    for (again_span rest = again_span_of(baggage ? baggage : ""); !span_is_empty(rest);) {
        again_span member = take_list_item(&rest, ',');
        if (!span_is_empty(member) && !is_member(member, DEADLINE_MEMBER) &&
            !is_member(member, RETRY_MEMBER))
            add_member(&to, &count, member);
    }
    if (context && (context->flags & AGAIN_IN_RETRY))
        add_member_if_room(&to, &count, RETRY_MEMBER "=1");
    if (has_deadline_to_pass(context)) {
        char member[sizeof DEADLINE_MEMBER "=9223372036854775807"];
        again_writer own = writer_into(member, sizeof member);
        again_write(&own, DEADLINE_MEMBER "=%" PRId64,
                    deadline_in_unix_ms(context->not_after, now, unix_now));
        add_member_if_room(&to, &count, member);
    }
    return to.length;
}

/* Neither is ever 0, which gRPC does not allow and Envoy takes for no limit. */
size_t again_http_chain_timeout(const char *name, const again_context *context, again_ns now,
                                char *text, size_t size)
{
    again_writer to = writer_into(text, size);
    again_write(&to, "%s", "");
    if (!name || !has_deadline_to_pass(context))
        return 0;
    again_ns left = max64(time_between(now, context->not_after), 1);
    if (again_span_is(again_span_of(name), ENVOY_TIMEOUT)) {
        again_write(&to, "%" PRId64, max64(left / AGAIN_MS(1), 1));
    } else if (again_span_is(again_span_of(name), GRPC_TIMEOUT)) {
        size_t unit = 0; /* any time fits in hours */
        while (left / grpc_units[unit].length > LARGEST_GRPC_COUNT)
            unit++;
        again_write(&to, "%" PRId64 "%c", left / grpc_units[unit].length, grpc_units[unit].letter);
    }
    return to.length;
}
