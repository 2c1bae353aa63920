#include "observe/log_line.h"

#include "http/trace.h"
#include "json.h"
#include "observe/record.h"

#include <again/again.h>
#include <time.h>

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

static void add_name(buffer *out, const char *name)
{
    buffer_add_text(out, ",\"");
    buffer_add_text(out, name);
    buffer_add_text(out, "\":");
}

static void add_span(buffer *out, const char *name, span text)
{
    if (text.size > LONGEST_TEXT)
        text.size = LONGEST_TEXT;
    add_name(out, name);
    if (needs_escapes(text)) {
        add_escaped(out, text);
    } else {
        buffer_add_text(out, "\"");
        buffer_add(out, text.data, text.size);
        buffer_add_text(out, "\"");
    }
}

static void add_text_if_any(buffer *out, const char *name, const char *text)
{
    if (text && *text)
        add_span(out, name, (span){text, strlen(text)});
}

static void add_number(buffer *out, const char *name, int64_t number)
{
    add_name(out, name);
    buffer_add_number(out, (uint64_t)number);
}

/* To the microsecond. */
static void add_seconds(buffer *out, again_ns duration)
{
    add_number(out, "seconds", duration / AGAIN_SECONDS(1));
    buffer_add_text(out, ".");
    for (again_ns unit = AGAIN_MS(100); unit >= 1000; unit /= 10)
        buffer_add_number(out, (uint64_t)(duration / unit % 10));
}

/* The names are tokens, so they need no escapes. */
static void add_names_if_any(buffer *out, const char *name, span names)
{
    if (names.size == 0)
        return;
    add_name(out, name);
    for (const char *at = names.data; at < names.data + names.size; at += strlen(at) + 1)
        buffer_printf(out, "%c\"%s\"", at == names.data ? '[' : ',', at);
    buffer_add_text(out, "]");
}

static void add_failures_if_any(buffer *out, const int16_t *failures, size_t count)
{
    if (count == 0)
        return;
    add_name(out, "failures");
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%c\"%s\"", i == 0 ? '[' : ',', cause_label(failures[i]).text);
    buffer_add_text(out, "]");
}

/* The line has no query, and no header but the key and the two ids, since anything else may be a
 * credential. */
void log_line_write(const request_record *ended, buffer *out)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    short_text time = timestamp_text(AGAIN_SECONDS(wall.tv_sec) + wall.tv_nsec);
    buffer_add_text(out, "{\"time\":\"");
    buffer_add_text(out, time.text);
    buffer_add_text(out, "\"");
    add_text_if_any(out, "client", ended->client);
    add_text_if_any(out, "method", ended->method);
    if (ended->target && *ended->target == '/')
        add_span(out, "path", (span){ended->target, strcspn(ended->target, "?#")});
    add_number(out, "status", ended->status);
    add_seconds(out, again_now() - ended->began);
    add_number(out, "attempts", ended->call ? ended->call->attempts : 0);
    add_text_if_any(out, "reason", ended->call ? again_reason_name(ended->call->reason) : NULL);
    add_text_if_any(out, "problem", problem_name(ended->problem));
    add_text_if_any(out, "scope", ended->scope);
    add_text_if_any(out, "key", ended->key);
    add_text_if_any(out, "key_state", key_state_name(ended->key_state));
    add_names_if_any(out, "differing_headers", ended->differing_headers);
    add_text_if_any(out, "route", ended->route);
    add_text_if_any(out, "endpoint", ended->endpoint);
    add_text_if_any(out, "request_id", ended->request_id);
    span trace_id = trace_id_of(ended->traceparent);
    if (trace_id.size > 0)
        add_span(out, "trace_id", trace_id);
    add_failures_if_any(out, ended->failures, ended->failure_count);
    buffer_add_text(out, "}\n");
}
