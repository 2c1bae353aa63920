/* A message's header fields, in their order and their letter case. */
#ifndef PROXY_FIELDS_H
#define PROXY_FIELDS_H

#include "net/buffer.h"

#include <strings.h>

/* The fields that the proxy looks for in every message, as bits. Each is recognised once, when it
 * is added. */
typedef enum field_id {
    FIELD_OTHER = 0,
    FIELD_CONNECTION = 1 << 0,
    FIELD_CONTENT_LENGTH = 1 << 1,
    FIELD_CONTENT_TYPE = 1 << 2,
    FIELD_DATE = 1 << 3,
    FIELD_EXPECT = 1 << 4,
    FIELD_HOST = 1 << 5,
    FIELD_KEEP_ALIVE = 1 << 6,
    FIELD_PROXY_CONNECTION = 1 << 7,
    FIELD_TE = 1 << 8,
    FIELD_TRANSFER_ENCODING = 1 << 9,
    FIELD_UPGRADE = 1 << 10,
    FIELD_VIA = 1 << 11,
    FIELD_X_ACCEL_BUFFERING = 1 << 12,
    FIELD_X_FORWARDED_FOR = 1 << 13,
    FIELD_X_FORWARDED_HOST = 1 << 14,
    FIELD_X_FORWARDED_PROTO = 1 << 15,
    /* Forwarded, X-Real-IP, the other X-Forwarded-*, and any of them with '_' in place of '-'. */
    FIELD_OTHER_FORWARDING = 1 << 16,
    FIELD_LOCATION = 1 << 17, /* or Content-Location */
    FIELD_BAGGAGE = 1 << 18,
    FIELD_GRPC_TIMEOUT = 1 << 19,
    FIELD_ENVOY_TIMEOUT = 1 << 20,
    FIELD_ATTEMPT_COUNTER = 1 << 21, /* of Envoy, AWS or Stainless */
    FIELD_GRPC_ATTEMPTS = 1 << 22,
    FIELD_TRACEPARENT = 1 << 23,
    FIELD_TRACESTATE = 1 << 24
} field_id;

/* Zeroed, it is empty. After adding, check records.has_failed. */
typedef struct fields {
    buffer records;
    unsigned present, repeated; /* sets of field_id */
    size_t last_added;          /* where that record begins */
} fields;

/* Both texts end with NUL, and last until the fields change. */
typedef struct field {
    const char *name, *value;
    size_t name_size, value_size;
    field_id id;
} field;

/* The value loses the blanks around it. */
void fields_add_spans(fields *self, span name, span value);
void fields_add(fields *self, const char *name, const char *value);
/* Adds a space and more to the value that was added last. */
void fields_extend_last(fields *self, span more);
/* Replaces all fields of that name. */
void fields_set(fields *self, const char *name, const char *value);
void fields_remove_if(fields *self, bool (*is_unwanted)(const field *one, const void *arg),
                      const void *arg);
fields fields_copy(const fields *self);

static inline void fields_clear(fields *self)
{
    buffer_clear(&self->records);
    *self = (fields){0};
}

/* Takes over *from, unless it is NULL or empty. */
static inline void fields_move(fields *to, fields *from)
{
    if (!from || from->records.size == 0)
        return;
    fields_clear(to);
    *to = *from;
    *from = (fields){0};
}

/* Walks them:  for (field one = {0}; fields_next(all, &one);)  */
bool fields_next(const fields *self, field *at);
/* The first value, or NULL. */
const char *fields_get(const fields *self, field_id id);
/* The value of the field number `index`, from 0, with that name in any letter case, or NULL. */
const char *fields_find(const fields *self, const char *name, size_t index);
/* fields_find as an again_http_lookup. */
const char *fields_look_up(const void *self, const char *name, size_t index);
/* Adds the values of all fields with that id, each followed by a comma and a space. */
void fields_join(const fields *self, field_id id, buffer *out);
/* Whether a comma-separated list in any field with that id has the word. */
bool fields_have_word(const fields *self, field_id id, const char *word);
/* Whether a change to the field with that name, in lower case, would break a signature. */
bool fields_are_signed(const fields *self, const char *name);

/* Takes a head's fields in turn, to write them in its version of HTTP. */
typedef struct field_writer {
    void (*add)(void *to, span name, span value);
    void *to;
} field_writer;

bool field_is(const field *one, const char *name);
bool list_has_word(const char *list, span word);
/* Not a field that frames, routes or authorises a message, as it would pass the checks on a head.
 */
bool may_be_trailer(span name);
bool has_control_character(span value);
bool is_token(span text);

/* In any letter case. The word is not empty. Most texts differ in size or in their first letter,
 * which spares the call. */
static inline bool span_is(span text, const char *word)
{
    return text.size == strlen(word) && (*text.data | ' ') == (*word | ' ') &&
           strncasecmp(text.data, word, text.size) == 0;
}

static inline bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static inline span span_trimmed(span text)
{
    while (text.size > 0 && is_blank(text.data[0]))
        span_take(&text, 1);
    while (text.size > 0 && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* ---- The values of some fields ---- */

/* A hexadecimal digit's value, or -1 if it is not one. */
static inline int hex_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    int lower = digit | ('a' - 'A');
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

/* Both are without the blanks around them. A cookie with no equals sign has no name. */
typedef struct cookie {
    span name, value;
} cookie;

/* Takes the next cookie off the front of *header. False after the last. */
static inline bool cookie_next(const char **header, cookie *out)
{
    *header += strspn(*header, "; \t");
    span pair = {*header, strcspn(*header, ";")};
    *header += pair.size;
    const char *equals = memchr(pair.data, '=', pair.size);
    span rest = pair;
    out->name = span_trimmed(span_take(&rest, equals ? (size_t)(equals - pair.data) : 0));
    span_take(&rest, equals != NULL);
    out->value = span_trimmed(rest);
    return pair.size > 0;
}

#endif
