/* Settings as "name=value" text, for any struct that a table of fields describes. */
#ifndef AGAIN_FIELDS_H
#define AGAIN_FIELDS_H

#include "writer.h"

typedef enum again_field_kind {
    FIELD_COUNT,            /* int64_t */
    FIELD_DURATION,         /* again_ns */
    FIELD_COUNT_OR_AUTO,    /* int64_t, in which "auto" is 0 */
    FIELD_DURATION_OR_AUTO, /* again_ns, likewise */
    FIELD_COUNT_OR_TIME,    /* again_count_or_time */
    FIELD_NUMBER,           /* double */
    FIELD_CHOICE            /* an enum of 32 bits: the place of a word in `choices`, from 1 */
} again_field_kind;

/* A value with a unit is a time. The other member is then 0. */
typedef struct again_count_or_time {
    int64_t count;
    again_ns time;
} again_count_or_time;

/* A table ends with a NULL name. A zero in text is stored as AGAIN_ZERO. */
typedef struct again_field {
    const char *name;
    again_field_kind kind;
    size_t offset;
    const char *const *choices; /* ends with NULL */
} again_field;

/* On failure these two may have changed some of *settings. */
bool again_fields_parse(const again_field *fields, void *settings, const char *text,
                        again_writer *why);
bool again_fields_set(const again_field *fields, void *settings, const char *name,
                      const char *value, again_writer *why);
void again_fields_write(const again_field *fields, const void *settings, again_writer *writer);

/* Passes on what a check of parsed settings found, which is NULL for nothing. */
static inline bool is_without_problem(const char *problem, again_writer *why)
{
    if (problem)
        again_write(why, "%s", problem);
    return !problem;
}

#endif
