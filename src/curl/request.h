/* A request that has been checked, and the list of headers that libcurl sends for it. */
#ifndef AGAIN_CURL_REQUEST_H
#define AGAIN_CURL_REQUEST_H

#include "reply.h"

enum { MOST_ADDED_HEADERS = 6, MOST_PUBLIC_HEADERS = 24 };

typedef struct again_request {
    again_curl_request given; /* with its defaults filled in */
    again_http_request http;  /* as the rules see it */
    char *key_header;
    struct curl_slist *chained; /* with AGAIN_CURL_CHAIN, the attempt's copy of the given headers */
    struct curl_slist first_header; /* where libcurl's list begins */
    bool may_hold_secrets;          /* that list does */
    struct curl_slist added_headers[MOST_ADDED_HEADERS];
    struct curl_slist public_headers[MOST_PUBLIC_HEADERS];
} again_request;

static inline bool request_has_body(const again_curl_request *request)
{
    return request->body || request->source;
}

/* Returns 0, -EINVAL or -ENOMEM. */
int again_request_init(again_request *self, const again_curl_request *given);
void again_request_clear(again_request *self);
/* Makes the list for an attempt. `if_range` and `range` are header lines, or empty. */
const struct curl_slist *again_request_headers(again_request *self, char *if_range, char *range);
/* Call it before each hop of a redirect. If `url` has another origin, it takes out of the list
 * every header that could hold a secret. */
void again_request_redirect(again_request *self, const char *url);

#endif
