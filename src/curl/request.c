/* Checking a request, the headers that we add to it, and those that follow a redirect. */
#include "request.h"

#include "../core/arithmetic.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    KNOWN_REQUEST_FLAGS = AGAIN_CURL_FOLLOW | AGAIN_CURL_HTTPS_ONLY | AGAIN_CURL_CHAIN,
    DEFAULT_RESPONSE_LIMIT = 16 << 20
};

/* With a body, libcurl would claim that it is a form, and wait for a 100 that may not come. */
static char no_type[] = "Content-Type:", no_expect[] = "Expect:";
/* A file is saved as it is sent, whatever codings the handle would accept. */
static char no_coding[] = "Accept-Encoding: identity";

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

static const char *problem_with_saving(const again_curl_request *request)
{
    if (!request->save_to[0])
        return "save_to is empty";
    if (request->sink)
        return "save_to cannot be used with a sink";
    if (!is_method(request, "GET"))
        return "save_to needs the method GET";
    if (again_header_in(request->headers, "Range") || again_header_in(request->headers, "If-Range"))
        return "save_to cannot be used with a Range or If-Range header";
    return NULL;
}

static const char *problem_with(const again_curl_request *request)
{
    if (!request->url)
        return "the request has no url";
    if (!is_token(request->method))
        return "the method is not one word";
    if (request->flags & ~(uint64_t)KNOWN_REQUEST_FLAGS)
        return "the request has an unknown flag";
    for (const struct curl_slist *header = request->headers; header; header = header->next)
        if (!is_one_line(header->data))
            return "a header is not one line";
    if (!key_is_valid(request))
        return "the idempotency key must be one line, not blank, and given once";
    if (!body_is_valid(request))
        return "a body needs either body or source, a valid body_size, and a method other than "
               "HEAD";
    if ((request->flags & AGAIN_CURL_FOLLOW) && !is_method(request, "GET") &&
        !is_method(request, "HEAD"))
        return "AGAIN_CURL_FOLLOW needs the method GET or HEAD";
    if (request->commit && (!request->sink || (request->flags & AGAIN_CURL_FOLLOW)))
        return "commit needs a sink, and cannot be used with AGAIN_CURL_FOLLOW";
    return request->save_to ? problem_with_saving(request) : NULL;
}

static again_curl_request with_method(const again_curl_request *given)
{
    again_curl_request request = *given;
    if (!request.method)
        request.method = "GET";
    return request;
}

int again_curl_request_check(const again_curl_request *request, char *why, size_t why_size)
{
    again_curl_request filled = with_method(request ? request : &(again_curl_request){0});
    const char *problem = problem_with(&filled);
    if (problem && why)
        (void)snprintf(why, why_size, "%s", problem);
    return problem ? -EINVAL : 0;
}

int again_request_init(again_request *self, const again_curl_request *given)
{
    again_curl_request *request = &self->given;
    *request = with_method(given);
    if (problem_with(request))
        return -EINVAL;
    if (request->save_to)
        request->flags |= AGAIN_CURL_FOLLOW;
    if (!request->max_response_size)
        request->max_response_size = DEFAULT_RESPONSE_LIMIT;
    if (request->max_response_size > SIZE_MAX / 2)
        request->max_response_size = SIZE_MAX / 2;
    /* Servers expect a length with these, even one of 0. */
    if (!request_has_body(request) &&
        (is_method(request, "POST") || is_method(request, "PUT") || is_method(request, "PATCH")))
        request->body = "";

    const char *own_key = again_header_in(request->headers, "Idempotency-Key");
    bool is_keyed = request->idempotency_key || (is_not_blank(own_key) && !request->key_untrusted);
    self->http.method = request->method;
    self->http.is_keyed = is_keyed;
    self->http.is_conditional = again_http_is_conditional(again_look_up_header, request->headers);
    if (request->idempotency_key &&
        asprintf(&self->key_header, "Idempotency-Key: %s", request->idempotency_key) < 0) {
        self->key_header = NULL;
        return -ENOMEM;
    }
    return 0;
}

void again_request_clear(again_request *self)
{
    free(self->key_header);
    curl_slist_free_all(self->chained);
}

/* Ours go in front of the caller's list, so nothing is copied. */
const struct curl_slist *again_request_headers(again_request *self, char *if_range, char *range)
{
    const again_curl_request *request = &self->given;
    bool has_body = request_has_body(request);
    char *lines[MOST_ADDED_HEADERS] = {
        self->key_header,
        has_body && !again_header_in(request->headers, "Content-Type") ? no_type : NULL,
        has_body && !again_header_in(request->headers, "Expect") ? no_expect : NULL,
        request->save_to && !again_header_in(request->headers, "Accept-Encoding") ? no_coding
                                                                                  : NULL,
        *if_range ? if_range : NULL,
        *range ? range : NULL,
    };
    struct curl_slist *list =
        request->flags & AGAIN_CURL_CHAIN ? self->chained : (struct curl_slist *)request->headers;
    for (size_t i = 0; i < MOST_ADDED_HEADERS; i++) {
        if (lines[i]) {
            self->added_headers[i] = (struct curl_slist){lines[i], list};
            list = &self->added_headers[i];
        }
    }
    self->may_hold_secrets = list != NULL;
    if (!list)
        return NULL;
    self->first_header = *list;
    return &self->first_header;
}

/* Any header could hold a secret, so these are the only ones that follow a redirect to another
 * origin. They choose which bytes come back. */
static bool is_public(const struct curl_slist *header)
{
    static const char *const names[] = {"Accept",
                                        "Accept-Encoding",
                                        "Accept-Language",
                                        "User-Agent",
                                        "Range",
                                        "If-Range",
                                        "If-Match",
                                        "If-None-Match",
                                        "If-Modified-Since",
                                        "If-Unmodified-Since"};
    struct curl_slist alone = {header->data, NULL};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (again_header_in(&alone, names[i]))
            return true;
    return false;
}

static const struct curl_slist *public_headers_of(again_request *self)
{
    struct curl_slist *list = NULL, **end = &list;
    const struct curl_slist *header = &self->first_header;
    for (size_t count = 0; header && count < MOST_PUBLIC_HEADERS; header = header->next) {
        if (is_public(header)) {
            *end = &self->public_headers[count++];
            **end = (struct curl_slist){header->data, NULL};
            end = &(*end)->next;
        }
    }
    return list;
}

static bool have_same_part(CURLU *one, CURLU *other, CURLUPart part)
{
    char *first = NULL, *second = NULL;
    bool is_same = curl_url_get(one, part, &first, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                   curl_url_get(other, part, &second, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                   curl_strequal(first, second);
    curl_free(first);
    curl_free(second);
    return is_same;
}

/* False too if either cannot be read. */
static bool have_same_origin(const char *url, const char *other_url)
{
    CURLU *one = curl_url(), *other = curl_url();
    bool is_same = one && other && other_url &&
                   curl_url_set(one, CURLUPART_URL, url, CURLU_GUESS_SCHEME) == CURLUE_OK &&
                   curl_url_set(other, CURLUPART_URL, other_url, 0) == CURLUE_OK &&
                   have_same_part(one, other, CURLUPART_SCHEME) &&
                   have_same_part(one, other, CURLUPART_HOST) &&
                   have_same_part(one, other, CURLUPART_PORT);
    curl_url_cleanup(one);
    curl_url_cleanup(other);
    return is_same;
}

/* libcurl holds back only Authorization and Cookie, and no option may be set during a transfer.
 * But it does not copy the list, and reads it for each hop, so we change where the list leads.
 * A list cannot become empty that way, so it may be left with a line that sends nothing.
 *
 * A hop back to the first origin gets no secrets either, since another origin chose its URL. The
 * whole list returns only with the next attempt. */
void again_request_redirect(again_request *self, const char *url)
{
    if (!self->may_hold_secrets || have_same_origin(self->given.url, url))
        return;
    const struct curl_slist *list = public_headers_of(self);
    self->first_header = list ? *list : (struct curl_slist){no_expect, NULL};
    self->may_hold_secrets = false;
}
