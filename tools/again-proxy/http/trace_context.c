#include "http/trace_context.h"

#include <again/again.h>
#include <openssl/rand.h>
#include <stdlib.h>

static const char hex_digits[] = "0123456789abcdef";

/* ---- Ids ---- */

/* Each call to the generator is slow, so a thread draws many ids at once. */
uint64_t span_id_new(void)
{
    static _Thread_local uint64_t drawn[128];
    static _Thread_local size_t left;
    if (left == 0 && RAND_bytes((unsigned char *)drawn, sizeof drawn) == 1)
        left = COUNT_OF(drawn);
    uint64_t id = left > 0 ? drawn[--left] : 0;
    return id ? id : (uint64_t)again_now();
}

void span_id_format(uint64_t id, char *out)
{
    for (int i = SPAN_ID_DIGITS - 1; i >= 0; i--, id >>= 4)
        out[i] = hex_digits[id & 0xF];
}

/* ---- Reading ---- */

typedef struct traceparent {
    span trace, parent, flags;
} traceparent;

/* Takes a field of `size` hex digits off the front of *text, and the dash after it if there is one.
 * The span is empty if the field is anything else. */
static span take_hex_field(const char **text, size_t size)
{
    span digits = {*text, strspn(*text, hex_digits)};
    char next = digits.data[digits.size];
    if (digits.size != size || (next != '-' && next != '\0'))
        return (span){"", 0};
    *text += size + (next == '-');
    return digits;
}

static bool is_valid_id(span id)
{
    return strspn(id.data, "0") < id.size;
}

/* VERSION-TRACE-PARENT-FLAGS. Only versions after 00 may have more fields. */
static bool read_traceparent(const fields *all, traceparent *out)
{
    const char *rest = fields_get(all, FIELD_TRACEPARENT);
    if (!rest || (all->repeated & FIELD_TRACEPARENT))
        return false;
    span version = take_hex_field(&rest, 2);
    if (!version.size || strncmp(version.data, "ff", 2) == 0)
        return false;
    out->trace = take_hex_field(&rest, TRACE_ID_DIGITS);
    out->parent = take_hex_field(&rest, SPAN_ID_DIGITS);
    out->flags = take_hex_field(&rest, 2);
    bool may_have_more = strncmp(version.data, "00", 2) != 0;
    return is_valid_id(out->trace) && is_valid_id(out->parent) && out->flags.size &&
           (may_have_more || out->flags.data[out->flags.size] == '\0');
}

span trace_id_of(const fields *all)
{
    traceparent came;
    return read_traceparent(all, &came) ? came.trace : (span){0};
}

void trace_context_begin(trace_context *self, const fields *all)
{
    traceparent came;
    *self = (trace_context){.span_id = span_id_new()};
    if (!read_traceparent(all, &came)) {
        span_id_format(span_id_new(), self->trace_id);
        span_id_format(span_id_new(), self->trace_id + SPAN_ID_DIGITS);
        return;
    }
    memcpy(self->trace_id, came.trace.data, TRACE_ID_DIGITS);
    self->parent_id = strtoull(came.parent.data, NULL, 16);
    self->flags = (uint8_t)(hex_value(came.flags.data[1]) & (TRACE_SAMPLED | TRACE_HAS_RANDOM_ID));
}

/* ---- Writing ---- */

/* A tracestate belongs to its trace, so a new trace drops it. */
unsigned trace_context_rewritten_fields(const trace_context *self, const fields *all)
{
    if ((all->present & FIELD_TRACEPARENT) && fields_are_signed(all, "traceparent"))
        return 0;
    return FIELD_TRACEPARENT | (self->parent_id ? 0 : FIELD_TRACESTATE);
}

void trace_context_write(const trace_context *self, uint64_t span_id, field_writer out)
{
    enum { TRACE_AT = 3, SPAN_AT = TRACE_AT + TRACE_ID_DIGITS + 1 };
    char value[] = "00-00000000000000000000000000000000-0000000000000000-00";
    memcpy(value + TRACE_AT, self->trace_id, TRACE_ID_DIGITS);
    span_id_format(span_id ? span_id : self->span_id, value + SPAN_AT);
    value[sizeof value - 2] = hex_digits[self->flags];
    out.add(out.to, span_of("traceparent"), (span){value, sizeof value - 1});
}
