/* Strings for the access log and for spans. */
#ifndef PROXY_JSON_TEXT_H
#define PROXY_JSON_TEXT_H

#include "net/buffer.h"

/* Adds the first 1 KiB of any bytes, as a JSON string in valid UTF-8. */
void json_add_text(buffer *out, span text);

#endif
