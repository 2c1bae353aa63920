#include "duration.h"

#include "../settings.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#define SECOND AGAIN_SECONDS(1)
#define MINUTE AGAIN_SECONDS(60)

enum { MOST_SPELLINGS = 7 };

/* Longest first. The first spelling is the one that is written. */
static const struct duration_unit {
    again_ns length;
    const char *spellings[MOST_SPELLINGS];
} duration_units[] = {
    {MINUTE * 60 * 24, {"d", "day", "days"}},
    {MINUTE * 60, {"h", "hr", "hrs", "hour", "hours"}},
    {MINUTE, {"m", "min", "mins", "minute", "minutes"}},
    {SECOND, {"s", "sec", "secs", "second", "seconds"}},
    {AGAIN_MS(1), {"ms", "msec", "msecs", "millis", "millisecond", "milliseconds"}},
    {1000, {"us", "\xC2\xB5s", "\xCE\xBCs", "usec", "usecs", "microsecond", "microseconds"}},
    {1, {"ns", "nsec", "nsecs", "nanosecond", "nanoseconds"}},
};

/* The length of the unit at the front of *text, or 0 if there is none. */
static again_ns take_unit(again_span *text)
{
    again_span name = {text->at, NULL};
    if (!again_span_take(text, "\xC2\xB5")) /* the micro sign, or else the Greek letter */
        again_span_take(text, "\xCE\xBC");
    name.end = again_span_take_while(text, is_ascii_letter).end;

    for (size_t i = 0; i < COUNT_OF(duration_units); i++)
        for (size_t j = 0; j < MOST_SPELLINGS && duration_units[i].spellings[j]; j++)
            if (again_span_is(name, duration_units[i].spellings[j]))
                return duration_units[i].length;
    return 0;
}

static const char *sum_parts(again_span text, again_ns *total)
{
    static const char malformed[] = "is not a duration; write one like 250ms, 1.5s, 2m or 1h30m";
    again_ns previous_unit = AGAIN_UNLIMITED;
    do {
        again_decimal amount;
        if (!again_span_take_decimal(&text, &amount))
            return malformed;
        again_span_skip_space(&text);
        bool bare = span_is_empty(text);
        if (bare && previous_unit != AGAIN_UNLIMITED)
            return "ends in a number without a unit; write it like 1h30m";
        again_ns unit = bare ? SECOND : take_unit(&text);
        if (unit == 0)
            return malformed;
        if (unit >= previous_unit)
            return "has its units out of order; give each once, longest first, like 1h30m";
        previous_unit = unit;
        *total = saturating_add(*total, again_decimal_scale(amount, unit));
        again_span_skip_space(&text);
    } while (!span_is_empty(text));
    return NULL;
}

const char *again_duration_read(again_span text, again_ns *out)
{
    text = again_span_trim(text);
    if (again_span_is(text, "unlimited")) {
        *out = AGAIN_UNLIMITED;
        return NULL;
    }
    again_span_take(&text, "+");
    again_ns total = 0;
    const char *problem = sum_parts(text, &total);
    if (problem)
        return problem;
    if (total == AGAIN_UNLIMITED)
        return "is over 292 years; write unlimited";
    *out = total;
    return NULL;
}

int again_duration_parse(const char *text, again_ns *out)
{
    if (!text || !out)
        return -EINVAL;
    return again_duration_read(again_span_of(text), out) ? -EINVAL : 0;
}

static void write_decimal(again_writer *writer, again_ns duration, const struct duration_unit *unit)
{
    again_write(writer, "%" PRId64 "%s", duration / unit->length,
                duration % unit->length ? "." : "");
    for (again_ns rest = duration % unit->length; rest != 0; rest = rest * 10 % unit->length)
        again_write(writer, "%" PRId64, rest * 10 / unit->length);
    again_write(writer, "%s", unit->spellings[0]);
}

void again_write_duration(again_writer *writer, again_ns duration)
{
    if (duration == AGAIN_UNLIMITED || duration <= 0) {
        again_write(writer, "%s", duration > 0 ? "unlimited" : "0s");
        return;
    }
    for (const struct duration_unit *unit = duration_units; duration > 0; unit++) {
        if (duration < unit->length)
            continue;
        /* From seconds down, units are powers of ten, so a fraction says the rest exactly. */
        again_ns rest = unit->length > SECOND ? duration % unit->length : 0;
        write_decimal(writer, duration - rest, unit);
        duration = rest;
    }
}

/* To three digits, and from a minute on to whole seconds. */
void again_write_rounded_duration(again_writer *writer, again_ns duration)
{
    again_ns step = duration >= MINUTE ? SECOND : 1;
    while (step < SECOND && duration / step >= 1000)
        step *= 10;
    if (duration > 0 && duration < AGAIN_UNLIMITED - step)
        duration = (duration + step / 2) / step * step;
    again_write_duration(writer, duration);
}

int again_ms_until(again_ns until, again_ns now)
{
    if (until == AGAIN_UNLIMITED)
        return -1;
    again_ns left = time_between(now, until);
    return left == 0 ? 0 : (int)min64((left - 1) / AGAIN_MS(1) + 1, INT_MAX);
}

size_t again_duration_format(again_ns duration, char *text, size_t size)
{
    again_writer writer = writer_into(text, size);
    again_write_rounded_duration(&writer, duration);
    return writer.length;
}
