/* Which requests may be sent a second time. */
#include "headers.h"

#include <string.h>

/* The registry also calls PRI safe, but that is the start of HTTP/2's preface and no request. */
bool again_http_is_safe(const char *method)
{
    static const char *const methods[] = {"GET",   "HEAD",     "OPTIONS", "TRACE",
                                          "QUERY", "PROPFIND", "REPORT",  "SEARCH"};
    for (size_t i = 0; method && i < COUNT_OF(methods); i++)
        if (strcmp(method, methods[i]) == 0)
            return true;
    return false;
}

bool again_http_is_idempotent(const char *method)
{
    return again_http_is_safe(method) ||
           (method && (strcmp(method, "PUT") == 0 || strcmp(method, "DELETE") == 0));
}

/* `If-Match: *` holds for every version, and If-None-Match with a tag for all but one. */
bool again_http_is_conditional(again_http_lookup *lookup, const void *headers)
{
    again_http_result reader = {.lookup = lookup, .headers = headers};
    again_span match = header_of(&reader, "If-Match");
    if (again_span_is(header_of(&reader, "If-None-Match"), "*"))
        return true;
    if (span_size(match) > 0) /* a server then ignores If-Unmodified-Since */
        return !again_span_is(match, "*");
    return span_size(header_of(&reader, "If-Unmodified-Since")) > 0;
}

bool again_http_can_repeat(const again_http_request *request)
{
    return request->is_keyed || request->is_idempotent || again_http_is_idempotent(request->method);
}
