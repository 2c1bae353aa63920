/* Spans in OTLP's JSON, with the attributes of OpenTelemetry's conventions for HTTP and gRPC. */
#ifndef PROXY_OTLP_H
#define PROXY_OTLP_H

#include "observe/metrics.h"

/* An export is its opening, then spans with commas between them, and then this. */
#define OTLP_CLOSING "]}]}]}"
void otlp_write_opening(const fields *resource, buffer *out);

/* Writes the span of a request that has a trace, and one for each attempt. Returns how many. */
size_t otlp_write_spans(const request_record *ended, buffer *out);

/* How many spans a collector says that it has rejected, in the body of a successful reply. */
int64_t otlp_read_rejected(span answer);

#endif
