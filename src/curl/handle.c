/* Sets the options of the easy handle that a call uses, and restores their defaults afterwards.
 * The same functions do both. Options that were never changed are not restored, because setting
 * options is most of this library's overhead. */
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
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, transfer ? again_wire_before_send : NULL);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, transfer ? again_wire_header : NULL);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, transfer ? again_wire_write : NULL);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer ? (void *)transfer : stdout);
}

static bool needs_ticks(const again_curl_transfer *transfer)
{
    return transfer->request.progress || transfer->cancel || transfer->limits_silence;
}

static bool is_plain(const again_curl_transfer *transfer)
{
    return !transfer->request.source && !needs_ticks(transfer);
}

/* A loop on curl_multi_socket_action visits a silent transfer only when a timer of libcurl is due.
 * A speed limit sets one each second, and without CURLOPT_LOW_SPEED_TIME it ends nothing. */
static void set_tick_timer(const again_curl_transfer *transfer, bool is_on)
{
    if (transfer->is_in_multi && transfer->limits_silence)
        curl_easy_setopt(transfer->easy, CURLOPT_LOW_SPEED_LIMIT, (long)is_on);
}

static void set_rare_callbacks(CURL *easy, again_curl_transfer *transfer)
{
    bool ticks = transfer && needs_ticks(transfer);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, transfer ? again_wire_read : NULL);
    curl_easy_setopt(easy, CURLOPT_READDATA, transfer ? (void *)transfer : stdin);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, transfer ? again_wire_seek : NULL);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, ticks ? again_wire_progress : NULL);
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

static bool is_bare_get(const again_curl_request *request)
{
    return strcmp(request->method, "GET") == 0 && !request_has_body(request);
}

/* The protocols to allow. libcurl is slow to parse such a list, so this is NULL for an HTTP URL
 * whose redirects are not followed. */
static const char *protocols_for(const again_curl_request *request)
{
    if (request->flags & AGAIN_CURL_HTTPS_ONLY)
        return "https";
    bool is_http = !strncmp(request->url, "http://", 7) || !strncmp(request->url, "https://", 8);
    return is_http && !(request->flags & AGAIN_CURL_FOLLOW) ? NULL : "http,https";
}

static CURLcode set_redirects_and_protocols(CURL *easy, bool follows, const char *protocols)
{
    curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, (long)follows);
    return curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, protocols ? protocols : "all");
}

static CURLcode set_request(CURL *easy, const char *url, const struct curl_slist *headers,
                            long timeout)
{
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, timeout);
    return curl_easy_setopt(easy, CURLOPT_URL, url);
}

CURLcode again_handle_prepare(again_curl_transfer *transfer, again_ns now)
{
    CURL *easy = transfer->easy;
    const again_curl_request *request = &transfer->request;
    again_ns finish_by = again_status_of(&transfer->call)->finish_by;
    curl_easy_setopt(easy, CURLOPT_CURLU, NULL);
    curl_easy_setopt(easy, CURLOPT_HEADER, 0L);
    curl_easy_setopt(easy, CURLOPT_FAILONERROR, 0L);
    curl_easy_setopt(easy, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    set_callbacks(easy, transfer);
    set_rare_callbacks(easy, is_plain(transfer) ? NULL : transfer);
    set_tick_timer(transfer, true);
    CURLcode result = set_method(easy, request);
    if (!result)
        result = set_redirects_and_protocols(easy, request->flags & AGAIN_CURL_FOLLOW,
                                             protocols_for(request));
    return result ? result
                  : set_request(easy, request->url, again_request_headers(transfer),
                                request->commit ? 0 : timeout_ms(finish_by, now));
}

void again_handle_restore(const again_curl_transfer *transfer)
{
    static const again_curl_request blank = {.method = "GET"};
    CURL *easy = transfer->easy;
    set_callbacks(easy, NULL);
    set_request(easy, NULL, NULL, 0);
    set_tick_timer(transfer, false);
    if (!is_plain(transfer))
        set_rare_callbacks(easy, NULL);
    if (!is_bare_get(&transfer->request))
        set_method(easy, &blank);
    if (!transfer->request.url || protocols_for(&transfer->request))
        set_redirects_and_protocols(easy, false, NULL);
}
