/* Which requests may be sent a second time. */
#include "../arithmetic.h"

#include <again/http.h>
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

bool again_http_can_repeat(const again_http_request *request)
{
    return (request->flags & (AGAIN_HTTP_KEYED | AGAIN_HTTP_IDEMPOTENT)) ||
           again_http_is_idempotent(request->method);
}
