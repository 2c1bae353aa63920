/* The line that records who settled a key. */
#ifndef KEYS_TOOL_AUDIT_H
#define KEYS_TOOL_AUDIT_H

#include <again/keys.h>

/* Writes one JSON object on stderr, since scripts read stdout. `former` is the key as it was, and
 * `code` is what it was completed with, or NULL if it was released. The result and its headers are
 * left out, as they may hold secrets. Ends the program if the line cannot be written. */
void audit_settlement(const again_key_info *former, const int32_t *code);

#endif
