/* A line of JSON for each request. A thread of its own writes them, so a slow reader loses lines
 * and holds no request up. */
#ifndef PROXY_ACCESS_LOG_H
#define PROXY_ACCESS_LOG_H

#include "observe/metrics.h"

typedef struct access_log access_log;

/* "-" is stdout. Dies on failure. */
access_log *access_log_open(const char *path);
void access_log_reopen(access_log *self);
/* From any thread. */
void access_log_write(access_log *self, const request_record *ended);
int64_t access_log_lines_lost(const access_log *self);
/* Writes what is waiting, unless the reader has stalled, and frees the log. */
void access_log_close(access_log *self);

#endif
