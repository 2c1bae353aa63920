/* What a key's note says about its request. The proxy writes
 *
 *   METHOD /path[ REQUEST-ID][ trace=HEX][ scope=READABLE-NAME]
 *
 * with percent escapes, so that no part has a space and the id has no '='. In a note from format 1
 * all that follows the path is the id, with no escapes. */
#ifndef KEYS_TOOL_REQUEST_NOTE_H
#define KEYS_TOOL_REQUEST_NOTE_H

#include <again/keys.h>

/* A part that is missing is empty. The path keeps its escapes, as a service's log has it. It points
 * into itself, so it must not be copied. */
typedef struct request_note {
    const char *method, *path, *id, *trace, *scope_name;
    char text[AGAIN_KEY_NOTE_MAX + 1];
} request_note;

/* False, with every part empty, if the note has another form. The library's users may write
 * anything. */
bool request_note_read(const char *note, request_note *out);
/* Whether the key is known to be a proxy's. `result` may be NULL. */
bool is_proxy_key(const again_key_info *info, const again_bytes *result);

#endif
