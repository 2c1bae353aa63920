/* Applying a setting, and the parsers for plain values. The other parsers are in parse_*.c. */
#include "config/setting.h"

#include "flags.h"

#include <inttypes.h>
#include <string.h>

bool setting_apply(assignment *given)
{
    const setting *row = given->row;
    given->field =
        (row->level == FOR_ROUTE ? (char *)given->rules : (char *)given->owner) + row->offset;
    if (row->needs_store)
        given->rules->needs_store = row->name;
    return row->parse(given);
}

bool read_truth(const char *value, bool *out)
{
    char unused[WHY_SIZE];
    int index;
    if (!read_choice("", value, "true|false|yes|no|on|off|y|n|1|0", &index, unused))
        return false;
    *out = index % 2 == 0;
    return true;
}

bool parse_switch(const assignment *given)
{
    return read_truth(given->value ? given->value : "true", given->field) ||
           refuse_value(given->why, "%s needs true or false, not \"%s\"", given->row->name,
                        given->value);
}

bool parse_count(const assignment *given)
{
    const setting *row = given->row;
    uint64_t count;
    if (!read_number(row->name, given->value, (uint64_t)row->least, (uint64_t)row->most, &count,
                     given->why))
        return false;
    *(unsigned *)given->field = (unsigned)count;
    return true;
}

bool parse_duration(const assignment *given)
{
    const setting *row = given->row;
    return read_duration(row->name, given->value, row->least, row->most, given->field, given->why);
}

/* A bare number is seconds, which is not what someone who thinks in days would mean. */
bool parse_duration_with_unit(const assignment *given)
{
    if (!given->value[strspn(given->value, "0123456789. \t\r\n")])
        return refuse_value(given->why, "%s needs a unit, as in 30d or 48h", given->row->name);
    return parse_duration(given);
}

static bool read_size_in_range(const assignment *given, int64_t *size)
{
    const setting *row = given->row;
    if (!read_size(row->name, given->value, size, given->why))
        return false;
    if (*size >= row->least && *size <= row->most)
        return true;
    if (row->most == INT64_MAX)
        return refuse_value(given->why, "%s must be at least %" PRId64 "K", row->name,
                            row->least >> 10);
    return refuse_value(given->why, "%s must be from %" PRId64 "K to %" PRId64 "K", row->name,
                        row->least >> 10, row->most >> 10);
}

bool parse_size(const assignment *given)
{
    return read_size_in_range(given, given->field);
}

bool parse_head_size(const assignment *given)
{
    int64_t size;
    if (!read_size_in_range(given, &size))
        return false;
    *(size_t *)given->field = (size_t)size;
    return true;
}

char *assignment_keep(const assignment *given, const char *text, size_t size)
{
    char *copy = settings_keep(given->owner, text, size);
    if (!copy)
        refuse_value(given->why, "%s: out of memory", given->row->name);
    return copy;
}

bool parse_text(const assignment *given)
{
    const char **text = given->field;
    *text = assignment_keep(given, given->value, strlen(given->value));
    return *text != NULL;
}

bool parse_auto_switch(const assignment *given)
{
    auto_switch *mode = given->field;
    bool is_on = true;
    if (given->value && is_word(given->value, "auto"))
        *mode = SWITCH_AUTO;
    else if (!given->value || read_truth(given->value, &is_on))
        *mode = is_on ? SWITCH_ON : SWITCH_OFF;
    else
        return refuse_value(given->why, "%s needs one of auto|on|off, not \"%s\"", given->row->name,
                            given->value);
    return true;
}
