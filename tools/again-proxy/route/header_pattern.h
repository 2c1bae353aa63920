/* A route's match-header: a header's name, and perhaps a value in which '*' stands for any
 * characters. Letter case counts in neither. */
#ifndef PROXY_HEADER_PATTERN_H
#define PROXY_HEADER_PATTERN_H

#include "http/fields.h"

/* Rewrites `text` in place, so that patterns which mean the same are equal. It then is "name" or
 * "name:value", in lower case. It fails as the read functions of flags.h do. */
bool read_header_pattern(char *text, char *why);
/* Whether any of the fields matches a pattern that was read. */
bool header_pattern_matches(const char *text, const fields *all);

#endif
