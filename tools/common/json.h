/* Writing bytes that came from outside, so that they stay text. */
#ifndef TOOLS_JSON_H
#define TOOLS_JSON_H

#include <again/core.h>
#include <stdio.h>

#include "say.h"

/* As a JSON string. A byte that is not UTF-8 becomes the character of its number. */
void put_json_text(FILE *out, const void *bytes, size_t size);
bool is_utf8(const void *bytes, size_t size);
/* For a terminal: controls, backslashes and bytes that are not UTF-8 become \xNN. */
void put_plain_text(FILE *out, const void *bytes, size_t size);
/* "2027-01-01T09:05:00.250Z" */
short_text timestamp_text(again_ns since_1970);

#endif
