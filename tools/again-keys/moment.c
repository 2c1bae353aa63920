/* A wrong guess here would settle the wrong keys, so whatever has two meanings is refused. That
 * includes a time with no zone, unless the local zone agrees with the UTC that `list` shows. */
#include "moment.h"

#include "flags.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

enum { FIRST_YEAR = 1970, LAST_YEAR = 2200, TM_YEAR_BASE = 1900, LARGEST_OFFSET_HOURS = 14 };

typedef struct written_time {
    struct tm parts;
    again_ns fraction;
    time_t offset; /* seconds east of UTC */
    bool has_date, has_time, has_zone;
} written_time;

again_ns wall_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return AGAIN_SECONDS(now.tv_sec) + now.tv_nsec;
}

/* Each `take` moves *at past its part if that comes next. */
static bool take_word(const char **at, const char *word)
{
    bool is_there = strncasecmp(*at, word, strlen(word)) == 0;
    *at += is_there ? strlen(word) : 0;
    return is_there;
}

static bool take_digits(const char **at, int least, int most, int *out)
{
    int count = 0, number = 0;
    for (; count < most && isdigit((unsigned char)(*at)[count]); count++)
        number = number * 10 + ((*at)[count] - '0');
    if (count < least)
        return false;
    *at += count;
    *out = number;
    return true;
}

static bool take_date(const char **at, struct tm *out)
{
    const char *rest = *at;
    int year, month, day;
    if (!take_digits(&rest, 4, 4, &year) || !(take_word(&rest, "-") || take_word(&rest, "/")) ||
        !take_digits(&rest, 1, 2, &month) || !(take_word(&rest, "-") || take_word(&rest, "/")) ||
        !take_digits(&rest, 1, 2, &day) || isdigit((unsigned char)*rest))
        return false;
    *out = (struct tm){.tm_year = year - TM_YEAR_BASE, .tm_mon = month - 1, .tm_mday = day};
    *at = rest;
    return true;
}

static bool take_time(const char **at, written_time *out)
{
    const char *rest = *at;
    struct tm *parts = &out->parts;
    if (!take_word(&rest, "T"))
        trim_space(&rest);
    if (!take_digits(&rest, 1, 2, &parts->tm_hour) || !take_word(&rest, ":") ||
        !take_digits(&rest, 2, 2, &parts->tm_min))
        return false;
    bool has_seconds = take_word(&rest, ":");
    if (has_seconds && !take_digits(&rest, 2, 2, &parts->tm_sec))
        return false;
    if (has_seconds && (take_word(&rest, ".") || take_word(&rest, ",")))
        for (again_ns unit = AGAIN_MS(100); isdigit((unsigned char)*rest); unit /= 10)
            out->fraction += unit * (*rest++ - '0');
    trim_space(&rest);
    bool is_pm = take_word(&rest, "pm");
    if (is_pm || take_word(&rest, "am")) {
        if (parts->tm_hour < 1 || parts->tm_hour > 12)
            return false;
        parts->tm_hour = parts->tm_hour % 12 + (is_pm ? 12 : 0);
    }
    *at = rest;
    return true;
}

static bool take_zone(const char **at, time_t *offset)
{
    trim_space(at);
    if (take_word(at, "Z") || take_word(at, "UTC") || take_word(at, "GMT"))
        return true;
    const char *rest = *at;
    int hours, minutes = 0;
    bool is_west = take_word(&rest, "-");
    if (!(is_west || take_word(&rest, "+")) || !take_digits(&rest, 2, 2, &hours))
        return false;
    bool has_colon = take_word(&rest, ":");
    if ((!take_digits(&rest, 2, 2, &minutes) && has_colon) || hours > LARGEST_OFFSET_HOURS ||
        minutes >= 60)
        return false;
    *offset = (time_t)(is_west ? -60 : 60) * (hours * 60 + minutes);
    *at = rest;
    return true;
}

static bool read_written_time(const char *text, written_time *out)
{
    *out = (written_time){0};
    trim_space(&text);
    out->has_date = take_date(&text, &out->parts);
    out->has_time = take_time(&text, out);
    out->has_zone = take_zone(&text, &out->offset);
    return (out->has_date || out->has_time) && is_word(text, "");
}

static void set_date_to_today(written_time *written)
{
    struct tm today;
    gmtime_r(&(time_t){(time_t)(wall_clock() / AGAIN_SECONDS(1)) + written->offset}, &today);
    written->parts.tm_year = today.tm_year;
    written->parts.tm_mon = today.tm_mon;
    written->parts.tm_mday = today.tm_mday;
}

/* timegm turns 30 February into a day in March, which gives the mistake away. */
static bool to_seconds(struct tm given, time_t *out)
{
    struct tm normal = given;
    *out = timegm(&normal);
    return given.tm_year >= FIRST_YEAR - TM_YEAR_BASE &&
           given.tm_year <= LAST_YEAR - TM_YEAR_BASE && normal.tm_mon == given.tm_mon &&
           normal.tm_mday == given.tm_mday && normal.tm_hour == given.tm_hour &&
           normal.tm_min == given.tm_min;
}

static bool is_local_zone_utc(time_t when)
{
    struct tm local;
    tzset();
    return localtime_r(&when, &local) && local.tm_gmtoff == 0;
}

static again_ns moment_of(const char *name, const char *value, written_time written)
{
    time_t seconds;
    if (!written.has_date)
        set_date_to_today(&written);
    if (!to_seconds(written.parts, &seconds))
        die("--%s: there is no such date or time as \"%s\"", name, value);
    if (!written.has_zone && !is_local_zone_utc(seconds))
        die("--%s: \"%s\" could be local time or UTC; add Z for UTC, or an offset like +01:00",
            name, value);
    again_ns moment = AGAIN_SECONDS(seconds - written.offset) + written.fraction;
    if (!written.has_date && moment > wall_clock())
        die("--%s: \"%s\" is still to come today, so it could mean yesterday; add the date", name,
            value);
    return moment;
}

static bool read_time_ago(const char *text, again_ns *out)
{
    size_t size = trim_space(&text), suffix = strlen("ago");
    if (size > suffix && is_word(text + size - suffix, "ago"))
        size -= suffix;
    char *duration = allocated(strndup(text, size));
    /* A number with no unit might as well be a year, an hour or a Unix time. */
    bool has_unit = duration[strspn(duration, "0123456789. \t")] != '\0';
    bool is_read = has_unit && again_duration_parse(duration + (*duration == '-'), out) == 0;
    free(duration);
    return is_read && *out != AGAIN_UNLIMITED;
}

again_ns flag_moment(const char *name, const char *value, moment_role role)
{
    again_ns ago = 0;
    written_time written;
    if (is_word(value, "now") || read_time_ago(value, &ago))
        return wall_clock() - ago;
    if (!read_written_time(value, &written))
        die("--%s needs a time ago with its unit, like 90m, or a time with the year first, like "
            "2027-01-31 14:05Z or 2027-01-31 15:05+01:00, not \"%s\"",
            name, value);
    if (!written.has_time && role == MOMENT_ENDS)
        die("--%s: \"%s\" could be the start or the end of that day; add a time", name, value);
    return moment_of(name, value, written);
}
