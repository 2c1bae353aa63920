/* A rate's settings: checked, applied, read and written. */
#include "../text/duration.h"
#include "../text/fields.h"
#include "../text/number.h"
#include "rate.h"
#include "rate_state.h"

#include <errno.h>
#include <inttypes.h>

enum { LARGEST_BURST = 1000000, LONGEST_PERIOD_TEXT = 64 };

#define HOW_TO_WRITE "write one like 20/s, 600/m, 5000/h or auto"

/* Both are fractions of a rate. */
#define ROUNDING_ERROR 1e-14
#define NEGLIGIBLE_DIFFERENCE 1e-9

static const again_field rate_fields[] = {
    {"burst", FIELD_COUNT, offsetof(again_rate_settings, burst), NULL},
    {NULL, FIELD_COUNT, 0, NULL},
};

static const struct rate_unit {
    const char *name, *abbreviation;
    double seconds;
} rate_units[] = {
    {"s", "rps", 1}, {"s", "qps", 1}, {"m", "rpm", 60}, {"h", "rph", 3600}, {"d", "rpd", 86400}};

static const char *const words_for_attempts[] = {"r",        "req",  "reqs", "request",
                                                 "requests", "call", "calls"};

static const char *rate_problem(const again_rate_settings *settings)
{
    if (settings->per_second != 0 &&
        !(settings->per_second >= LOWEST_RATE && settings->per_second <= HIGHEST_RATE))
        return "a rate must be from 1/7d to 10000000/s";
    if (settings->burst < 0 || settings->burst > LARGEST_BURST)
        return "burst must be from 1 to 1000000";
    return NULL;
}

int again_rate_init(again_rate *rate, const again_rate_settings *settings)
{
    if (settings && rate_problem(settings))
        return -EINVAL;
    memset(rate, 0, sizeof *rate);
    if (settings)
        rate_state(rate)->settings =
            (stored_rate_settings){.per_second = settings->per_second, .burst = settings->burst};
    return 0;
}

bool again_rate_is_valid(const again_rate *rate)
{
    again_rate_settings settings = rate_settings_of(const_rate_state(rate));
    return !rate_problem(&settings);
}

static bool is_near(double a, double b, double tolerance)
{
    return a <= b * (1 + tolerance) && b <= a * (1 + tolerance);
}

bool again_rate_has_same_settings(const again_rate *one, const again_rate *other)
{
    const stored_rate_settings *a = &const_rate_state(one)->settings;
    const stored_rate_settings *b = &const_rate_state(other)->settings;
    return is_near(a->per_second, b->per_second, NEGLIGIBLE_DIFFERENCE) &&
           setting_or(a->burst, 1) == setting_or(b->burst, 1);
}

/* ---- Reading ---- */

static again_span take_letters(again_span *text)
{
    again_span_skip_space(text);
    again_span word = again_span_take_while(text, is_ascii_letter);
    again_span_skip_space(text);
    return word;
}

/* Reads a duration, in which a count of 1 may be left out: "s", "minute" or "10s". */
static double read_period(again_span text)
{
    char spelled[LONGEST_PERIOD_TEXT];
    text = again_span_trim(text);
    if (span_is_empty(text) || span_size(text) >= sizeof spelled - 1 ||
        !is_ascii_letter(text.end[-1]))
        return 0;
    again_writer writer = writer_into(spelled, sizeof spelled);
    again_write(&writer, "%s%.*s", is_ascii_letter(*text.at) ? "1" : "", (int)span_size(text),
                text.at);
    again_ns period = 0;
    return again_duration_read(again_span_of(spelled), &period) ? 0 : in_seconds(period);
}

/* The seconds that the text after the count stands for, or 0. */
static double read_unit(again_span text)
{
    again_span word = take_letters(&text);
    for (size_t i = 0; i < COUNT_OF(rate_units); i++)
        if (again_span_is(word, rate_units[i].abbreviation) && span_is_empty(text))
            return rate_units[i].seconds;
    for (size_t i = 0; i < COUNT_OF(words_for_attempts); i++)
        if (again_span_is(word, words_for_attempts[i]))
            word = take_letters(&text);
    bool has_per = span_is_empty(word) ? again_span_take(&text, "/") : again_span_is(word, "per");
    return has_per ? read_period(text) : 0;
}

/* As in "5 000/h", "5_000/h" and "5k/h". */
static bool continues_number(again_span text)
{
    again_span word = take_letters(&text);
    if (!span_is_empty(word))
        return again_span_is(word, "k");
    return !span_is_empty(text) && strchr("0123456789_'", *text.at) != NULL;
}

/* Returns NULL, or the end of a sentence about the text. */
static const char *read_rate(again_span text, double *per_second)
{
    *per_second = 0;
    if (again_span_is(text, "auto"))
        return NULL;
    again_decimal digits;
    again_span count = text;
    double attempts = 0;
    if (!again_span_take_decimal(&text, &digits))
        return "is not a rate";
    count.end = text.at;
    if (!again_number_read(count, &attempts))
        return "is not a rate";
    if (!span_is_empty(text) && *text.at == ',')
        return "has a comma in its number";
    if (attempts == 0)
        return "is zero, so nothing would ever be sent";
    if (span_is_empty(text))
        return "has no unit";
    if (continues_number(text))
        return "needs its number in plain digits";
    double seconds = read_unit(text);
    if (seconds == 0)
        return "has no unit that is known";
    *per_second = attempts / seconds;
    return NULL;
}

/* The rate comes first, and runs to the first name=value pair. */
static again_span take_rate(const char **text)
{
    const char *pair = memchr(*text, '=', strlen(*text));
    again_span rate = {*text, pair ? pair : *text + strlen(*text)};
    if (pair) {
        rate = again_span_trim(rate);
        while (!span_is_empty(rate) && is_ascii_letter(rate.end[-1]))
            rate.end--;
    }
    *text = rate.end;
    rate = again_span_trim(rate);
    if (!span_is_empty(rate) && rate.end[-1] == ',')
        rate.end--;
    return again_span_trim(rate);
}

int again_rate_parse(again_rate_settings *settings, const char *text, char *why, size_t why_size)
{
    again_writer writer = writer_into(why, why_size);
    again_rate_settings read = {0};
    const char *rest = text ? text : "";
    again_span rate = take_rate(&rest);
    const char *problem = read_rate(rate, &read.per_second);
    if (problem) {
        again_write_quoted(&writer, span_is_empty(rate) ? again_span_of(rest) : rate);
        again_write(&writer, " %s; " HOW_TO_WRITE, problem);
        return -EINVAL;
    }
    if (!again_fields_parse(rate_fields, &read, rest, &writer))
        return -EINVAL;
    problem = rate_problem(&read);
    if (problem) {
        again_write(&writer, "%s", problem);
        return -EINVAL;
    }
    *settings = read;
    return 0;
}

/* ---- Writing ---- */

/* Uses the shortest unit that gives a whole count. Returns false if none does. */
static bool write_whole_count(again_writer *writer, double per_second)
{
    for (size_t i = 0; i < COUNT_OF(rate_units); i++) {
        int64_t count = (int64_t)(per_second * rate_units[i].seconds + 0.5);
        if (is_near((double)count / rate_units[i].seconds, per_second, ROUNDING_ERROR)) {
            again_write(writer, "%" PRId64 "/%s", count, rate_units[i].name);
            return true;
        }
    }
    return false;
}

/* The text, when it is read and written again, stays the same. */
static void write_rate(again_writer *writer, double per_second)
{
    if (write_whole_count(writer, per_second))
        return;
    again_ns interval = (again_ns)(1e9 / per_second + 0.5);
    double rounded = 1 / in_seconds(interval);
    /* Whole nanoseconds are too coarse for the interval of most fast rates. */
    if (per_second > 1 && !is_near(rounded, per_second, ROUNDING_ERROR)) {
        again_write_number(writer, per_second);
        again_write(writer, "/s");
    } else if (!write_whole_count(writer, rounded)) {
        again_write(writer, "1/");
        again_write_duration(writer, interval);
    }
}

size_t again_rate_format(const again_rate_settings *settings, char *text, size_t size)
{
    again_writer writer = writer_into(text, size);
    if (rate_problem(settings))
        again_write(&writer, "invalid");
    else if (settings->per_second == 0)
        again_write(&writer, "auto");
    else
        write_rate(&writer, settings->per_second);
    if (settings->burst > 1)
        again_write(&writer, ",burst=%" PRId64, settings->burst);
    return writer.length;
}
