/* Gives each request its place in a trace, and exports the spans of those that are sampled. Any
 * thread may use it. */
#ifndef PROXY_TRACER_H
#define PROXY_TRACER_H

#include "http/trace_context.h"
#include "observe/metrics.h"

typedef struct tracer tracer;

/* Reads the environment. NULL if tracing is off. */
tracer *tracer_open(void);
/* Fills in *out from the request's fields. True if the request is sampled. */
bool tracer_begin(const tracer *self, const fields *all, trace_context *out);
/* For a request that is sampled. */
void tracer_export(tracer *self, const request_record *ended);
int64_t tracer_spans_dropped(const tracer *self);
/* After the last request. It sends what is waiting, for up to a second. */
void tracer_close(tracer *self);

#endif
