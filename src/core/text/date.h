#ifndef AGAIN_DATE_H
#define AGAIN_DATE_H

#include "span.h"

/* Reads "2027-01-01T09:05:00.5Z" as nanoseconds since 1970, saturated at both ends. */
bool again_timestamp_read(again_span text, again_ns *unix_time);

/* Reads an HTTP date into *unix_time, as seconds since 1970. `unix_now` only decides the century of
 * a two-digit year. Returns 0 or -EINVAL. */
int again_http_date_parse(const char *text, size_t size, int64_t unix_now, int64_t *unix_time);

#endif
