/* The fields lie end to end in one buffer. Each is a `record`, its name and a NUL, then its value
 * and a NUL. */
#include "http/fields.h"

#include <limits.h>
#include <strings.h>

typedef struct record {
    uint32_t id, name_size, value_size;
} record;

typedef struct known_field {
    const char *name;
    size_t size;
    field_id id;
} known_field;

/* For each first letter, a list that ends with a size of 0. */
/* clang-format off */
#define KNOWN(name, id) {name, sizeof(name) - 1, id}
#define LIST(...) (const known_field[]){__VA_ARGS__, {0}}
static const known_field *const known_fields[UCHAR_MAX + 1] = {
    ['a'] = LIST(KNOWN("amz-sdk-request", FIELD_ATTEMPT_COUNTER)),
    ['b'] = LIST(KNOWN("baggage", FIELD_BAGGAGE)),
    ['c'] = LIST(KNOWN("content-length", FIELD_CONTENT_LENGTH),
                 KNOWN("content-type", FIELD_CONTENT_TYPE),
                 KNOWN("connection", FIELD_CONNECTION),
                 KNOWN("content-location", FIELD_LOCATION)),
    ['d'] = LIST(KNOWN("date", FIELD_DATE)),
    ['e'] = LIST(KNOWN("expect", FIELD_EXPECT)),
    ['f'] = LIST(KNOWN("forwarded", FIELD_OTHER_FORWARDING)),
    ['g'] = LIST(KNOWN("grpc-timeout", FIELD_GRPC_TIMEOUT),
                 KNOWN("grpc-previous-rpc-attempts", FIELD_GRPC_ATTEMPTS)),
    ['h'] = LIST(KNOWN("host", FIELD_HOST)),
    ['k'] = LIST(KNOWN("keep-alive", FIELD_KEEP_ALIVE)),
    ['l'] = LIST(KNOWN("location", FIELD_LOCATION)),
    ['p'] = LIST(KNOWN("proxy-connection", FIELD_PROXY_CONNECTION)),
    ['t'] = LIST(KNOWN("transfer-encoding", FIELD_TRANSFER_ENCODING),
                 KNOWN("te", FIELD_TE),
                 KNOWN("traceparent", FIELD_TRACEPARENT),
                 KNOWN("tracestate", FIELD_TRACESTATE)),
    ['u'] = LIST(KNOWN("upgrade", FIELD_UPGRADE)),
    ['v'] = LIST(KNOWN("via", FIELD_VIA)),
    ['x'] = LIST(KNOWN("x-forwarded-for", FIELD_X_FORWARDED_FOR),
                 KNOWN("x-forwarded-proto", FIELD_X_FORWARDED_PROTO),
                 KNOWN("x-forwarded-host", FIELD_X_FORWARDED_HOST),
                 KNOWN("x-accel-buffering", FIELD_X_ACCEL_BUFFERING),
                 KNOWN("x-envoy-expected-rq-timeout-ms", FIELD_ENVOY_TIMEOUT),
                 KNOWN("x-envoy-attempt-count", FIELD_ATTEMPT_COUNTER),
                 KNOWN("x-stainless-retry-count", FIELD_ATTEMPT_COUNTER)),
};
/* clang-format on */

/* CGI and its heirs give X_Real_IP and X-Real-IP to a service under one name. */
static bool begins_like(span name, const char *start)
{
    size_t same = 0;
    while (same < name.size && start[same] &&
           (name.data[same] == '_' ? '-' : name.data[same] | ' ') == start[same])
        same++;
    return !start[same];
}

static field_id field_id_of(span name)
{
    unsigned char letter = name.size ? (unsigned char)(name.data[0] | ' ') : 0;
    for (const known_field *known = known_fields[letter]; known && known->size; known++)
        if (name.size == known->size && strncasecmp(name.data, known->name, name.size) == 0)
            return known->id;
    bool is_forwarding =
        letter == 'x' && (begins_like(name, "x-forwarded-") ||
                          (name.size == strlen("x-real-ip") && begins_like(name, "x-real-ip")));
    return is_forwarding ? FIELD_OTHER_FORWARDING : FIELD_OTHER;
}

static void note_id(fields *self, unsigned id)
{
    self->repeated |= self->present & id;
    self->present |= id;
}

/* Adds a NUL, and returns where the next byte goes. */
static char *copy_text(char *to, span text)
{
    if (text.size > 0)
        memcpy(to, text.data, text.size);
    to[text.size] = '\0';
    return to + text.size + 1;
}

void fields_add_spans(fields *self, span name, span value)
{
    value = span_trimmed(value);
    record head = {field_id_of(name), (uint32_t)name.size, (uint32_t)value.size};
    if (!buffer_reserve(&self->records, sizeof head + name.size + value.size + 2))
        return;
    self->last_added = self->records.size;
    char *at = mempcpy(self->records.data + self->last_added, &head, sizeof head);
    at = copy_text(copy_text(at, name), value);
    self->records.size = (size_t)(at - self->records.data);
    note_id(self, head.id);
}

void fields_extend_last(fields *self, span more)
{
    more = span_trimmed(more);
    if (more.size == 0 || !buffer_reserve(&self->records, more.size + 1))
        return;
    record head;
    memcpy(&head, self->records.data + self->last_added, sizeof head);
    size_t gap = head.value_size > 0;
    head.value_size += (uint32_t)(gap + more.size);
    memcpy(self->records.data + self->last_added, &head, sizeof head);
    self->records.size--; /* the value's NUL */
    buffer_add(&self->records, " ", gap);
    buffer_add(&self->records, more.data, more.size);
    buffer_add(&self->records, "", 1);
}

void fields_add(fields *self, const char *name, const char *value)
{
    fields_add_spans(self, span_of(name), span_of(value));
}

bool fields_next(const fields *self, field *at)
{
    size_t offset = at->name ? (size_t)(at->value - self->records.data) + at->value_size + 1 : 0;
    if (offset >= self->records.size)
        return false;
    record head;
    memcpy(&head, self->records.data + offset, sizeof head);
    const char *name = self->records.data + offset + sizeof head;
    *at = (field){name, name + head.name_size + 1, head.name_size, head.value_size, head.id};
    return true;
}

void fields_remove_if(fields *self, bool (*is_unwanted)(const field *, const void *),
                      const void *arg)
{
    size_t kept = 0;
    self->present = self->repeated = 0;
    for (field one = {0}; fields_next(self, &one);) {
        if (is_unwanted(&one, arg))
            continue;
        size_t size = sizeof(record) + one.name_size + one.value_size + 2;
        if (self->records.data + kept != one.name - sizeof(record))
            memmove(self->records.data + kept, one.name - sizeof(record), size);
        kept += size;
        note_id(self, one.id);
    }
    self->records.size = kept;
}

bool field_is(const field *one, const char *name)
{
    return (*one->name | ' ') == (*name | ' ') && strcasecmp(one->name, name) == 0;
}

static bool has_name(const field *one, const void *name)
{
    return field_is(one, name);
}

void fields_set(fields *self, const char *name, const char *value)
{
    fields_remove_if(self, has_name, name);
    fields_add(self, name, value);
}

fields fields_copy(const fields *self)
{
    fields copy = *self;
    copy.records = (buffer){.has_failed = self->records.has_failed};
    buffer_add(&copy.records, self->records.data, self->records.size);
    return copy;
}

const char *fields_get(const fields *self, field_id id)
{
    for (field one = {0}; (self->present & id) && fields_next(self, &one);)
        if (one.id == id)
            return one.value;
    return NULL;
}

const char *fields_find(const fields *self, const char *name, size_t index)
{
    for (field one = {0}; fields_next(self, &one);)
        if (field_is(&one, name) && index-- == 0)
            return one.value;
    return NULL;
}

const char *fields_look_up(const void *self, const char *name, size_t index)
{
    return fields_find(self, name, index);
}

void fields_join(const fields *self, field_id id, buffer *out)
{
    for (field one = {0}; (self->present & id) && fields_next(self, &one);) {
        if (one.id == id && one.value_size > 0) {
            buffer_add(out, one.value, one.value_size);
            buffer_add_text(out, ", ");
        }
    }
}

bool list_has_word(const char *list, span word)
{
    while (*list) {
        size_t size = 0;
        while (list[size] && list[size] != ',' && !is_blank(list[size]))
            size++;
        if (size > 0 && size == word.size && strncasecmp(list, word.data, size) == 0)
            return true;
        list += size + (list[size] != '\0');
    }
    return false;
}

bool fields_have_word(const fields *self, field_id id, const char *word)
{
    for (field one = {0}; (self->present & id) && fields_next(self, &one);)
        if (one.id == id && list_has_word(one.value, span_of(word)))
            return true;
    return false;
}

bool may_be_trailer(span name)
{
    return field_id_of(name) == FIELD_OTHER &&
           !list_has_word(
               "Authorization,Proxy-Authorization,Cookie,Set-Cookie,Idempotency-Key,Trailer", name);
}

bool has_control_character(span value)
{
    for (size_t i = 0; i < value.size; i++)
        if (((unsigned char)value.data[i] < ' ' && value.data[i] != '\t') || value.data[i] == 0x7F)
            return true;
    return false;
}

bool is_token(span text)
{
    /* Each character that is allowed stands at its own code. */
    static const char allowed[UCHAR_MAX + 1] =
        "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
        "\0!\0#$%&'\0\0*+\0-.\0"
        "0123456789\0\0\0\0\0\0"
        "\0ABCDEFGHIJKLMNOPQRSTUVWXYZ\0\0\0^_"
        "`abcdefghijklmnopqrstuvwxyz\0|\0~";
    for (size_t i = 0; i < text.size; i++)
        if (!allowed[(unsigned char)text.data[i]])
            return false;
    return text.size > 0;
}

/* An AWS signature lists the headers that it covers. */
bool fields_are_signed(const fields *self, const char *name)
{
    const char *proof = fields_find(self, "Authorization", 0);
    const char *names = proof ? strstr(proof, "SignedHeaders=") : NULL;
    return names && strstr(names, name);
}
