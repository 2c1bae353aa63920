/* W3C Trace Context: the trace that a request belongs to, and the header that passes it on. */
#ifndef PROXY_TRACE_CONTEXT_H
#define PROXY_TRACE_CONTEXT_H

#include "http/fields.h"

enum { TRACE_ID_DIGITS = 32, SPAN_ID_DIGITS = 16 };
enum { TRACE_SAMPLED = 0x01, TRACE_HAS_RANDOM_ID = 0x02 };

typedef struct trace_context {
    char trace_id[TRACE_ID_DIGITS + 1];
    uint8_t flags;
    uint64_t parent_id; /* the caller's span, or 0 if the trace begins here */
    uint64_t span_id;   /* the request's own */
} trace_context;

/* Continues the caller's trace, or begins one if traceparent is missing, invalid or repeated. */
void trace_context_begin(trace_context *self, const fields *all);
/* Random, and never 0. */
uint64_t span_id_new(void);
/* Writes SPAN_ID_DIGITS characters, and no NUL. */
void span_id_format(uint64_t id, char *out);

/* The set of field_id that trace_context_write replaces. */
unsigned trace_context_rewritten_fields(const trace_context *self, const fields *all);
/* Writes a traceparent that names `span_id`, or the request's own span if that is 0. */
void trace_context_write(const trace_context *self, uint64_t span_id, field_writer out);

/* The id of the caller's trace, or nothing. */
span trace_id_of(const fields *all);

#endif
