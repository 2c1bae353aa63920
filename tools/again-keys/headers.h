/* Makes a stored HTTP reply in memory, from --header 'Name: value' or from another reply. */
#ifndef KEYS_TOOL_HEADERS_H
#define KEYS_TOOL_HEADERS_H

#include "reply_record.h"

#include <stdio.h>

/* Zeroed, there are none. It must not move once one is added. */
typedef struct headers {
    FILE *stream; /* writes the record */
    char *record;
    size_t size;
    bool has_type;
} headers;

/* Ends the program if the proxy would not replay the field. */
void headers_add(headers *self, const char *line);
/* Returns the whole record, which belongs to *self. At least one field must have been added. */
again_bytes headers_finish(headers *self, again_bytes body);
/* Returns the record of `reply` less its encrypted cookies. It belongs to *self, which was zeroed.
 */
again_bytes headers_copy_without_cookies(headers *self, reply_record reply);

#endif
