#include "fields.h"

#include "../settings.h"
#include "duration.h"
#include "number.h"

#include <inttypes.h>
#include <string.h>

enum { LONGEST_SETTINGS_TEXT = 4096 };

static const char *list_separator(bool first, bool last)
{
    if (first)
        return "";
    return last ? " or " : ", ";
}

static const again_field *find_field(const again_field *fields, again_span name, again_writer *why)
{
    for (const again_field *field = fields; field->name; field++)
        if (again_span_is(name, field->name))
            return field;
    again_write(why, "unknown setting ");
    again_write_quoted(why, name);
    again_write(why, "; use ");
    for (const again_field *field = fields; field->name; field++)
        again_write(why, "%s%s", list_separator(field == fields, !field[1].name), field->name);
    return NULL;
}

/* ---- One value. Each reader returns NULL, or the end of a sentence about the value. ---- */

static const char *read_count(again_span value, int64_t *out)
{
    if (again_span_is(value, "unlimited")) {
        *out = AGAIN_UNLIMITED;
        return NULL;
    }
    again_span_take(&value, "+");
    again_span digits = again_span_take_while(&value, is_ascii_digit);
    if (span_is_empty(digits) || !span_is_empty(value))
        return "is not a whole number; write one like 5";
    *out = again_span_number(digits);
    return *out == AGAIN_UNLIMITED ? "is too large to count; write unlimited" : NULL;
}

static const char *read_number(again_span value, double *out)
{
    again_span_take(&value, "+");
    if (!again_number_read(value, out))
        return "is not a number; write one like 2 or 1.5";
    if (*out == 0)
        *out = (double)AGAIN_ZERO;
    return NULL;
}

static const char *read_choice(const char *const *choices, again_span value, int32_t *out)
{
    for (int32_t i = 0; choices[i]; i++) {
        if (again_span_is(value, choices[i])) {
            *out = i + 1;
            return NULL;
        }
    }
    return "is unknown";
}

static const char *read_count_or_time(again_span value, again_count_or_time *out)
{
    int64_t amount = 0;
    const char *problem = read_count(value, &amount);
    if (!problem)
        *out = (again_count_or_time){.count = setting_or(amount, AGAIN_ZERO)};
    else if (value.end[-1] == 'M')
        return "could be millions or minutes; write one like 1000000 or 1m";
    else if (is_ascii_letter(value.end[-1]) && !again_duration_read(value, &amount))
        *out = (again_count_or_time){.time = setting_or(amount, AGAIN_ZERO)};
    else if (is_ascii_letter(value.end[-1]))
        return "is not a whole number or a time; write one like 500 or 10s";
    else
        return problem;
    return NULL;
}

static bool can_be_auto(const again_field *field)
{
    return field->kind == FIELD_COUNT_OR_AUTO || field->kind == FIELD_DURATION_OR_AUTO;
}

static bool is_duration(const again_field *field)
{
    return field->kind == FIELD_DURATION || field->kind == FIELD_DURATION_OR_AUTO;
}

static const char *read_value(const again_field *field, again_span value, void *slot)
{
    if (field->kind == FIELD_CHOICE)
        return read_choice(field->choices, value, slot);
    if (*value.at == '-')
        return "is negative; write a positive value";
    if (memchr(value.at, ',', span_size(value)))
        return "has a comma in a number; write 1.5 for a fraction, and 1000 for a thousand";
    if (field->kind == FIELD_NUMBER)
        return read_number(value, slot);
    if (field->kind == FIELD_COUNT_OR_TIME)
        return read_count_or_time(value, slot);

    int64_t *amount = slot;
    if (can_be_auto(field) && again_span_is(value, "auto")) {
        *amount = 0;
        return NULL;
    }
    const char *problem =
        is_duration(field) ? again_duration_read(value, amount) : read_count(value, amount);
    if (!problem && *amount == 0)
        *amount = AGAIN_ZERO;
    return problem;
}

static bool set_field(const again_field *field, void *settings, again_span value, again_writer *why)
{
    if (span_is_empty(value)) {
        again_write(why, "%s has no value; give it one or leave it out", field->name);
        return false;
    }
    const char *problem = read_value(field, value, (char *)settings + field->offset);
    if (!problem)
        return true;
    again_write(why, "%s ", field->name);
    again_write_quoted(why, value);
    again_write(why, " %s", problem);
    for (const char *const *choice = field->choices; choice && *choice; choice++)
        again_write(why, "%s%s",
                    choice == field->choices ? "; use " : list_separator(false, !choice[1]),
                    *choice);
    return false;
}

/* ---- The list of pairs ---- */

static bool is_name_character(char c)
{
    return is_ascii_letter(c) || c == '-' || c == '_';
}

static bool starts_a_pair(again_span text)
{
    again_span name = again_span_take_while(&text, is_name_character);
    again_span_skip_space(&text);
    return !span_is_empty(name) && again_span_take(&text, "=");
}

/* No name starts with a digit, so a comma before one belongs to a number such as 1,5. */
static bool at_separating_comma(again_span text)
{
    return again_span_take(&text, ",") && (span_is_empty(text) || !is_ascii_digit(*text.at));
}

/* A value runs to a comma or to the next pair, so "1h 30m" and "250 ms" stay whole. */
static again_span take_value(again_span *text)
{
    again_span_skip_space(text);
    again_span value = {text->at, text->at};
    bool at_word = true;
    while (!span_is_empty(*text) && !at_separating_comma(*text) &&
           !(at_word && starts_a_pair(*text))) {
        value.end = ++text->at;
        at_word = again_span_skip_space(text);
    }
    return value;
}

static const again_field *take_name(const again_field *fields, again_span *text, again_writer *why)
{
    again_span pair = *text;
    again_span name = again_span_take_while(text, is_name_character);
    again_span_skip_space(text);
    if (!span_is_empty(name) && again_span_take(text, "="))
        return find_field(fields, name, why);
    again_write(why, "expected name=value at ");
    again_write_quoted(why, pair);
    return NULL;
}

static bool has_more_pairs(again_span *text)
{
    do
        again_span_skip_space(text);
    while (again_span_take(text, ","));
    return !span_is_empty(*text);
}

static bool is_readable(const char *text, again_writer *why)
{
    if (!text)
        again_write(why, "the text is NULL; pass \"\" to change nothing");
    else if (strnlen(text, LONGEST_SETTINGS_TEXT + 1) > LONGEST_SETTINGS_TEXT)
        again_write(why, "the text is too long; keep it within %d bytes", LONGEST_SETTINGS_TEXT);
    else
        return true;
    return false;
}

bool again_fields_parse(const again_field *fields, void *settings, const char *text,
                        again_writer *why)
{
    if (!is_readable(text, why))
        return false;
    uint32_t seen = 0;
    for (again_span rest = again_span_of(text); has_more_pairs(&rest);) {
        const again_field *field = take_name(fields, &rest, why);
        if (!field)
            return false;
        uint32_t bit = UINT32_C(1) << (field - fields);
        if (seen & bit) {
            again_write(why, "%s is given twice; keep one", field->name);
            return false;
        }
        seen |= bit;
        if (!set_field(field, settings, take_value(&rest), why))
            return false;
    }
    return true;
}

bool again_fields_set(const again_field *fields, void *settings, const char *name,
                      const char *value, again_writer *why)
{
    if (!is_readable(name, why) || !is_readable(value, why))
        return false;
    const again_field *field = find_field(fields, again_span_of(name), why);
    return field && set_field(field, settings, again_span_trim(again_span_of(value)), why);
}

/* ---- Writing ---- */

static const char *choice_name(const char *const *choices, int32_t choice)
{
    for (int32_t i = 0; choices[i]; i++)
        if (i + 1 == choice)
            return choices[i];
    return "invalid";
}

static void write_value(const again_field *field, const void *slot, again_writer *writer)
{
    const int64_t *amount = slot;
    const again_count_or_time *either = slot;
    if (field->kind == FIELD_COUNT_OR_TIME && either->time != 0)
        again_write_duration(writer, either->time);
    else if (field->kind == FIELD_CHOICE)
        again_write(writer, "%s", choice_name(field->choices, *(const int32_t *)slot));
    else if (field->kind == FIELD_NUMBER)
        again_write_number(writer, number_value(*(const double *)slot));
    else if (can_be_auto(field) && *amount == 0)
        again_write(writer, "auto");
    else if (is_duration(field) || *amount == AGAIN_UNLIMITED)
        again_write_duration(writer, *amount);
    else
        again_write(writer, "%" PRId64, setting_value(*amount));
}

void again_fields_write(const again_field *fields, const void *settings, again_writer *writer)
{
    for (const again_field *field = fields; field->name; field++) {
        again_write(writer, "%s%s=", field == fields ? "" : ",", field->name);
        write_value(field, (const char *)settings + field->offset, writer);
    }
}
