/* The series for each endpoint. */
#ifndef PROXY_ENDPOINT_METRICS_H
#define PROXY_ENDPOINT_METRICS_H

#include "net/buffer.h"
#include "upstream/balancer.h"

void endpoint_metrics_write(const member_status *endpoints, size_t count, buffer *out);

#endif
