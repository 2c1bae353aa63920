/* The traceparent header of W3C Trace Context. */
#ifndef PROXY_TRACE_H
#define PROXY_TRACE_H

#include "net/buffer.h"

/* The trace's id in the header's value, or nothing if that is NULL or not valid. */
span trace_id_of(const char *traceparent);

#endif
