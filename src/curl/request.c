/* Checking a request, and the headers that we add to it. */
#include "../core/settings.h"
#include "transfer.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    KNOWN_REQUEST_FLAGS =
        AGAIN_CURL_FOLLOW | AGAIN_CURL_NO_RESUME | AGAIN_CURL_KEY_UNTRUSTED | AGAIN_CURL_HTTPS_ONLY,
    DEFAULT_RESPONSE_LIMIT = 16 << 20
};

static bool is_token(const char *text)
{
    const char *at = text;
    while (*at > ' ' && *at < 0x7F && !strchr("\"(),/:;<=>?@[\\]{}", *at))
        at++;
    return at > text && !*at;
}

static bool is_one_line(const char *text)
{
    return text && !strpbrk(text, "\r\n");
}

static bool is_method(const again_curl_request *request, const char *method)
{
    return strcmp(request->method, method) == 0;
}

/* A blank key would be left off the wire, and the request would look safe without being so. */
static bool is_not_blank(const char *key)
{
    return key && key[strspn(key, " \t\v\f")];
}

static bool key_is_valid(const again_curl_request *request)
{
    const char *key = request->idempotency_key;
    return !key || (is_one_line(key) && is_not_blank(key) &&
                    !again_header_in(request->headers, "Idempotency-Key"));
}

static bool body_is_valid(const again_curl_request *request)
{
    if (!request_has_body(request))
        return request->body_size == 0;
    return !(request->body && request->source) && request->body_size <= INT64_MAX &&
           !is_method(request, "HEAD");
}

static bool request_is_valid(const again_curl_request *request)
{
    for (const struct curl_slist *header = request->headers; header; header = header->next)
        if (!is_one_line(header->data))
            return false;
    if ((request->flags & AGAIN_CURL_FOLLOW) && !is_method(request, "GET") &&
        !is_method(request, "HEAD"))
        return false;
    if (request->commit && (!request->sink || (request->flags & AGAIN_CURL_FOLLOW)))
        return false;
    return request->url && is_token(request->method) && key_is_valid(request) &&
           body_is_valid(request) && !(request->flags & ~(uint64_t)KNOWN_REQUEST_FLAGS) &&
           RESERVED_IS_CLEAR(request);
}

int again_request_check_and_copy(again_curl_transfer *transfer, const again_curl_request *given)
{
    again_curl_request *request = &transfer->request;
    *request = *given;
    if (!request->method)
        request->method = "GET";
    if (!request_is_valid(request))
        return -EINVAL;
    if (!request->max_response_size)
        request->max_response_size = DEFAULT_RESPONSE_LIMIT;
    if (request->max_response_size > SIZE_MAX / 2)
        request->max_response_size = SIZE_MAX / 2;
    /* Servers expect a length with these, even one of 0. */
    if (!request_has_body(request) &&
        (is_method(request, "POST") || is_method(request, "PUT") || is_method(request, "PATCH")))
        request->body = "";

    const char *own_key = again_header_in(request->headers, "Idempotency-Key");
    bool is_keyed = request->idempotency_key ||
                    (is_not_blank(own_key) && !(request->flags & AGAIN_CURL_KEY_UNTRUSTED));
    transfer->http.method = request->method;
    transfer->http.flags =
        (is_keyed ? AGAIN_HTTP_KEYED : 0) |
        (again_http_is_conditional(again_look_up_header, request->headers) ? AGAIN_HTTP_CONDITIONAL
                                                                           : 0);
    if (request->idempotency_key &&
        asprintf(&transfer->key_header, "Idempotency-Key: %s", request->idempotency_key) < 0) {
        transfer->key_header = NULL;
        return -ENOMEM;
    }
    return 0;
}

/* Ours go in front of the caller's list, so nothing is copied. */
const struct curl_slist *again_request_headers(again_curl_transfer *transfer)
{
    /* With a body, libcurl would claim that it is a form, and wait for a 100 that may not come. */
    static char no_type[] = "Content-Type:", no_expect[] = "Expect:";
    const again_curl_request *request = &transfer->request;
    again_download *download = &transfer->download;
    bool has_body = request_has_body(request);
    char *lines[MOST_ADDED_HEADERS] = {
        transfer->key_header,
        has_body && !again_header_in(request->headers, "Content-Type") ? no_type : NULL,
        has_body && !again_header_in(request->headers, "Expect") ? no_expect : NULL,
        download->if_range,
        download->if_range ? download->range : NULL,
    };
    struct curl_slist *list = (struct curl_slist *)request->headers;
    for (size_t i = 0; i < MOST_ADDED_HEADERS; i++) {
        if (lines[i]) {
            transfer->added_headers[i] = (struct curl_slist){lines[i], list};
            list = &transfer->added_headers[i];
        }
    }
    return list;
}
