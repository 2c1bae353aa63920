/* Header fields, kept in a buffer: a name, a NUL, a value, a NUL, and so on. */
#ifndef PROXY_FIELDS_H
#define PROXY_FIELDS_H

#include "buffer.h"

#include <stdbool.h>
#include <stdint.h>

#define OUR_NAME_IN_VIA "again-proxy"

typedef struct field {
    const char *name, *value;
} field;

/* Both parts lose the blanks around them. */
void fields_add_sized(buffer *fields, const char *name, size_t name_size, const char *value);
void fields_add(buffer *fields, const char *name, const char *value);

/* Steps from a zeroed field to the first, and so on. False after the last. */
bool fields_next(const buffer *fields, field *at);
bool field_is(field one, const char *name);
/* `names` ends with NULL. */
bool field_is_among(field one, const char *const *names);
/* How many have this name. *first, unless that is NULL, is set to a value or NULL. */
size_t fields_find(const buffer *fields, const char *name, const char **first);
/* These append to a list with commas: one item, or the values for a name. */
void list_add(buffer *list, const char *item);
void fields_join(const buffer *fields, const char *name, buffer *list);
/* Takes out the fields that are for one connection only, and those with these names. */
void fields_drop_for_next_hop(buffer *fields, const char *const *names);
void fields_drop(buffer *fields, const char *const *names);

/* The body's length if exactly one Content-Length and nothing else gives it, or else -1. */
int64_t fields_body_length(const buffer *fields);
bool is_token(const char *text);

#endif
