#include "http/streaming.h"

#include <strings.h>

#define OPEN_ENDED_DELAY AGAIN_SECONDS(1)

/* Types whose whole point is that each part is used as it arrives. */
static const char *const streaming_types[] = {
    "text/event-stream",         "application/x-ndjson",       "application/ndjson",
    "application/jsonl",         "application/x-jsonlines",    "application/jsonlines",
    "application/json-seq",      "application/stream+json",    "application/x-json-stream",
    "application/grpc-web",      "application/grpc-web+proto", "application/grpc-web-text",
    "application/connect+json",  "application/connect+proto",  "application/vnd.amazon.eventstream",
    "multipart/x-mixed-replace",
};

static bool type_is(const char *value, const char *type)
{
    size_t size = strlen(type);
    return value && strncasecmp(value, type, size) == 0 && strchr("; \t", value[size]);
}

bool is_event_stream(const reply *head)
{
    return type_is(fields_get(&head->fields, FIELD_CONTENT_TYPE), "text/event-stream");
}

static bool is_made_to_stream(const reply *head)
{
    const char *type = fields_get(&head->fields, FIELD_CONTENT_TYPE);
    for (size_t i = 0; i < COUNT_OF(streaming_types); i++)
        if (type_is(type, streaming_types[i]))
            return true;
    return fields_have_word(&head->fields, FIELD_X_ACCEL_BUFFERING, "no");
}

again_ns streaming_delay(auto_switch mode, const reply *head)
{
    if (mode == SWITCH_OFF)
        return is_event_stream(head) ? 0 : AGAIN_UNLIMITED;
    if (mode == SWITCH_ON || is_made_to_stream(head))
        return 0;
    return head->length == UNKNOWN_LENGTH ? OPEN_ENDED_DELAY : AGAIN_UNLIMITED;
}
