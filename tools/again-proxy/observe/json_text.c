#include "observe/json_text.h"

#include "json.h"

enum { LONGEST_TEXT = 1024, LONGEST_ESCAPE = sizeof "\\u0000" - 1 };

static bool needs_escapes(span text)
{
    for (const char *at = text.data; at < text.data + text.size; at++)
        if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
            return true;
    return false;
}

static void add_escaped(buffer *out, span text)
{
    size_t room = text.size * LONGEST_ESCAPE + sizeof "\"\"";
    FILE *stream = buffer_reserve(out, room) ? fmemopen(out->data + out->size, room, "w") : NULL;
    if (!stream) {
        out->has_failed = true;
        return;
    }
    put_json_text(stream, text.data, text.size);
    if (fclose(stream) == 0)
        out->size += strlen(out->data + out->size);
    else
        out->has_failed = true;
}

void json_add_text(buffer *out, span text)
{
    if (text.size > LONGEST_TEXT)
        text.size = LONGEST_TEXT;
    if (needs_escapes(text)) {
        add_escaped(out, text);
    } else {
        buffer_add_text(out, "\"");
        buffer_add(out, text.data, text.size);
        buffer_add_text(out, "\"");
    }
}
