/* The options of the easy handle that are ours. One list serves to set and to restore them. */
#include "../core/arithmetic.h"
#include "transfer.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { MOST_REDIRECTS = 30 };

/* To libcurl 0 means no limit, so a limit is at least 1. */
static long timeout_ms(again_ns finish_by, again_ns now)
{
    if (finish_by == AGAIN_UNLIMITED)
        return 0;
    return (long)min64(time_between(now, finish_by) / AGAIN_MS(1) + 1, INT_MAX);
}

/* `transfer` is NULL for the defaults. None of these options can fail. */
static void set_callbacks(CURL *easy, again_curl_transfer *transfer)
{
    bool ticks = transfer && (transfer->cancel || transfer->request.progress);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, transfer ? again_wire_before_send : NULL);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, transfer ? again_wire_read : NULL);
    curl_easy_setopt(easy, CURLOPT_READDATA, transfer ? (void *)transfer : stdin);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, transfer ? again_wire_seek : NULL);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, transfer ? again_wire_header : NULL);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, transfer ? again_wire_write : NULL);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer ? (void *)transfer : stdout);
    curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, ticks ? again_wire_tick : NULL);
    curl_easy_setopt(easy, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(easy, CURLOPT_NOPROGRESS, (long)!ticks);
}

/* In this order, because each of the last three changes the kind of request. */
static CURLcode set_method(CURL *easy, const again_curl_request *request)
{
    bool has_body = request_has_body(request);
    bool is_head = strcmp(request->method, "HEAD") == 0;
    bool is_implied = is_head || strcmp(request->method, has_body ? "POST" : "GET") == 0;
    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE,
                     has_body ? (curl_off_t)request->body_size : (curl_off_t)-1);
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->body);
    curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L);
    if (has_body || is_head)
        curl_easy_setopt(easy, has_body ? CURLOPT_POST : CURLOPT_NOBODY, 1L);
    return curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, is_implied ? NULL : request->method);
}

static CURLcode set_request(CURL *easy, const again_curl_request *request,
                            const struct curl_slist *headers, long timeout, const char *protocols)
{
    curl_easy_setopt(easy, CURLOPT_CURLU, NULL);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_HEADER, 0L);
    curl_easy_setopt(easy, CURLOPT_FAILONERROR, 0L);
    curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, request->flags & AGAIN_CURL_FOLLOW ? 1L : 0L);
    curl_easy_setopt(easy, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, timeout);
    CURLcode result = set_method(easy, request);
    if (!result)
        result = curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, protocols);
    return result ? result : curl_easy_setopt(easy, CURLOPT_URL, request->url);
}

CURLcode again_handle_prepare(again_curl_transfer *transfer, again_ns now)
{
    again_ns finish_by = again_status_of(&transfer->call)->finish_by;
    set_callbacks(transfer->easy, transfer);
    return set_request(transfer->easy, &transfer->request, again_request_headers(transfer),
                       transfer->request.commit ? 0 : timeout_ms(finish_by, now),
                       transfer->request.flags & AGAIN_CURL_HTTPS_ONLY ? "https" : "http,https");
}

void again_handle_restore(CURL *easy)
{
    static const again_curl_request blank = {.method = "GET"};
    set_callbacks(easy, NULL);
    set_request(easy, &blank, NULL, 0, "all");
}
