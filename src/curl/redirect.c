/* Keeps the caller's headers from other origins when redirects are followed. */
#include "../core/arithmetic.h"
#include "transfer.h"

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

static const struct curl_slist *public_headers_of(again_curl_transfer *transfer)
{
    struct curl_slist *list = NULL, **end = &list;
    const struct curl_slist *header = again_request_headers(transfer);
    for (size_t count = 0; header && count < MOST_PUBLIC_HEADERS; header = header->next) {
        if (is_public(header)) {
            *end = &transfer->public_headers[count++];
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

/* libcurl holds back only Authorization and Cookie. It reads the list anew for each hop, after
 * PREREQFUNCTION. A hop back to the first origin gets no secrets either, since another origin chose
 * its URL, so the whole list returns only with the next attempt. */
void again_redirect_guard_headers(again_curl_transfer *transfer)
{
    long redirects = 0;
    char *url = NULL;
    if (!(transfer->request.flags & AGAIN_CURL_FOLLOW))
        return;
    curl_easy_getinfo(transfer->easy, CURLINFO_REDIRECT_COUNT, &redirects);
    curl_easy_getinfo(transfer->easy, CURLINFO_EFFECTIVE_URL, &url);
    if (redirects > 0 && !have_same_origin(transfer->request.url, url))
        curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, public_headers_of(transfer));
}
