/* One attempt on the easy handle: libcurl's callbacks, which record in an again_wire what happens,
 * and then the options that install them and describe the request.
 *
 * The same functions set the options and restore their defaults. Options that were never changed
 * are not restored, because setting options is most of this library's overhead. */
#include "handle.h"

#include "../core/arithmetic.h"
#include "chain.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#ifndef POLLRDHUP /* elsewhere than on Linux, POLLHUP alone has to do */
#define POLLRDHUP 0
#endif

enum { MOST_HEADER_BYTES = 256 << 10, MOST_REDIRECTS = 30 };
#define LONGEST_SILENCE AGAIN_SECONDS(60)

/* ---- Callbacks ---- */

static int local_port_of(int fd)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_storage room;
    } address = {0};
    socklen_t size = sizeof address;
    if (getsockname(fd, &address.any, &size) != 0)
        return -1;
    if (address.any.sa_family == AF_INET)
        return ntohs(address.v4.sin_port);
    return address.any.sa_family == AF_INET6 ? ntohs(address.v6.sin6_port) : -1;
}

/* libcurl 8.22 and later do not check a connection that was used within the last second. They rely
 * on resending the request, which we must forbid since it may repeat a write. So we check. If the
 * server has closed, we shut our sending side and return true: libcurl's write then fails with no
 * byte sent, and it connects anew. */
static bool shut_if_closed(CURL *easy, int local_port)
{
    curl_socket_t fd = CURL_SOCKET_BAD;
    curl_easy_getinfo(easy, CURLINFO_ACTIVESOCKET, &fd);
    struct pollfd watch = {.fd = fd, .events = POLLRDHUP};
    if (fd == CURL_SOCKET_BAD || poll(&watch, 1, 0) <= 0)
        return false;
    /* libcurl does not promise which socket it gives during a transfer, so the port must match. */
    return local_port_of(fd) == local_port && (shutdown(fd, SHUT_WR) == 0 || errno == ENOTCONN);
}

static bool stop_attempt(again_wire *wire, again_reason reason)
{
    wire->stop = reason;
    return false;
}

const char *again_handle_url(const again_handle *handle)
{
    char *url = NULL;
    curl_easy_getinfo(handle->easy, CURLINFO_EFFECTIVE_URL, &url);
    return url;
}

static void guard_headers(const again_handle *handle)
{
    long redirects = 0;
    if (!(handle->request->given.flags & AGAIN_CURL_FOLLOW))
        return;
    curl_easy_getinfo(handle->easy, CURLINFO_REDIRECT_COUNT, &redirects);
    if (redirects > 0)
        again_request_redirect(handle->request, again_handle_url(handle));
}

/* When a reused connection dies before the response, libcurl sends the request anew, even a POST,
 * and no option prevents it. It calls this before each send, so a second call with no response
 * since the first is that resend. After a response it is a redirect or an auth round.
 *
 * On a new connection it resends only if an HTTP/2 server turned the request away. One that demands
 * HTTP/1.1 does so every time, so a request that is safe to repeat is let through once. */
static int before_send(void *user, char *remote, char *local, int remote_port, int local_port)
{
    (void)remote, (void)local, (void)remote_port;
    again_handle *handle = user;
    again_wire *wire = &handle->wire;
    bool is_resend = wire->phase == WIRE_SENT || wire->phase == WIRE_IN_HEADERS;
    if (is_resend && !wire->may_resend) {
        wire->fault = CURLE_GOT_NOTHING;
        return CURL_PREREQFUNC_ABORT;
    }
    if (wire->streams) { /* an auth round, but its challenge went to the sink already */
        stop_attempt(wire, AGAIN_STOP_CHANGED);
        return CURL_PREREQFUNC_ABORT;
    }
    guard_headers(handle);
    again_reply_clear(&wire->reply);
    long connections = 0;
    curl_easy_getinfo(handle->easy, CURLINFO_NUM_CONNECTS, &connections);
    bool is_reused = connections == wire->connections;
    if (is_reused && wire->phase == WIRE_UNSENT && shut_if_closed(handle->easy, local_port))
        return CURL_PREREQFUNC_OK;
    bool may_resend = !is_reused && !is_resend && again_http_can_repeat(&handle->request->http);
    *wire = (again_wire){.phase = WIRE_SENT, .connections = connections, .may_resend = may_resend};
    return CURL_PREREQFUNC_OK;
}

static size_t on_read(char *buffer, size_t one, size_t size, void *user)
{
    (void)one;
    again_handle *handle = user;
    const again_curl_request *request = &handle->request->given;
    uint64_t left = request->body_size - handle->wire.body_offset;
    if (left < size)
        size = (size_t)left;
    if (size == 0)
        return 0;
    int64_t count = request->source(buffer, size, handle->wire.body_offset, request->user);
    if (count <= 0 || (uint64_t)count > size) {
        stop_attempt(&handle->wire, AGAIN_STOP_LOCAL);
        return CURL_READFUNC_ABORT;
    }
    handle->wire.body_offset += (uint64_t)count;
    return (size_t)count;
}

static int on_seek(void *handle, curl_off_t offset, int origin)
{
    if (origin != SEEK_SET || offset != 0)
        return CURL_SEEKFUNC_CANTSEEK;
    ((again_handle *)handle)->wire.body_offset = 0;
    return CURL_SEEKFUNC_OK;
}

static void report_download_progress(const again_curl_request *request, uint64_t done,
                                     uint64_t total)
{
    if (request->progress && request->body_size == 0)
        request->progress(done, total, request->user);
}

bool again_handle_obey_download(again_handle *handle, again_reason ruling)
{
    if (ruling == DOWNLOAD_TRY_AGAIN)
        handle->wire.fault = CURLE_PARTIAL_FILE;
    else if (ruling)
        handle->wire.stop = ruling;
    return ruling == 0;
}

static bool begin_download(again_handle *handle)
{
    handle->wire.streams = again_handle_obey_download(
        handle,
        again_download_begin(handle->download, &handle->wire.reply, again_handle_url(handle)));
    return handle->wire.streams;
}

static bool deliver_body(again_handle *handle, const char *data, size_t size)
{
    again_download *download = handle->download;
    if (!again_handle_obey_download(handle, again_download_take(download, data, size)))
        return false;
    report_download_progress(&handle->request->given, download->held.size,
                             download->notes.version.total);
    return true;
}

again_outcome again_handle_take_reply(const again_handle *handle, const again_reply *reply,
                                      again_ns now)
{
    again_http_result answer = again_reply_as_result(reply);
    if (handle->has_rate)
        again_http_report_quotas(handle->call, &answer, now);
    return again_http_judge(&handle->request->http, &answer, again_status_of(handle->call));
}

static bool offer_commit(again_handle *handle)
{
    again_reply *reply = &handle->wire.reply;
    again_curl_response so_far = again_reply_view(reply);
    so_far.retry = *again_status_of(handle->call);
    if (!handle->request->given.commit(&so_far, handle->request->given.user))
        return true;
    /* Report now, because a stream may never end, and a breaker would wait for its probe. No
     * time is known here, and INT64_MIN makes the call keep the latest that it has seen. */
    again_outcome outcome = again_handle_take_reply(handle, reply, INT64_MIN);
    outcome.flags |= AGAIN_NO_RETRY;
    again_report(handle->call, outcome, INT64_MIN);
    handle->download->has_begun = begin_download(handle);
    bool is_taken = so_far.body_size == 0 || deliver_body(handle, so_far.body, so_far.body_size);
    again_reply_drop_body(reply);
    return is_taken;
}

static bool begin_body(again_handle *handle)
{
    again_wire *wire = &handle->wire;
    if (wire->reply.status < 200) {
        again_reply_clear(&wire->reply);
        wire->phase = WIRE_SENT;
        return true;
    }
    if (!again_reply_read_length(&wire->reply)) {
        wire->fault = CURLE_WEIRD_SERVER_REPLY;
        return false;
    }
    wire->phase = WIRE_IN_BODY;
    if (handle->request->given.commit)
        return offer_commit(handle);
    int status = wire->reply.status;
    /* A 202 or 204 is a success, but it is not the file. */
    bool streams = handle->request->given.save_to
                       ? is_whole_body_status(status) || status == STATUS_PARTIAL
                       : handle->request->given.sink && is_success_status(status);
    return !streams || begin_download(handle);
}

static bool take_header_line(again_handle *handle, const char *line, size_t size)
{
    again_wire *wire = &handle->wire;
    wire->header_bytes += size;
    if (wire->header_bytes > MOST_HEADER_BYTES)
        return stop_attempt(wire, AGAIN_STOP_TOO_LARGE);
    if (wire->phase == WIRE_SENT) {
        long status = 0;
        curl_easy_getinfo(handle->easy, CURLINFO_RESPONSE_CODE, &status);
        wire->reply.status = (int)status;
        wire->phase = WIRE_IN_HEADERS;
        return true;
    }
    if (wire->phase != WIRE_IN_HEADERS) /* a proxy's answer to CONNECT, or a trailer */
        return true;
    if (line[0] == '\r' || line[0] == '\n')
        return begin_body(handle);
    return again_reply_add_header(&wire->reply, line, size) || stop_attempt(wire, AGAIN_STOP_LOCAL);
}

static size_t on_header(char *line, size_t one, size_t size, void *handle)
{
    (void)one;
    return size > 0 && take_header_line(handle, line, size) ? size : 0;
}

static bool keep_body(again_handle *handle, const char *data, size_t size)
{
    again_reply *reply = &handle->wire.reply;
    size_t limit = (size_t)handle->request->given.max_response_size;
    uint64_t length = handle->request->given.commit ? 0 : reply->length;
    if (size > limit - reply->body_size || length > limit)
        return stop_attempt(&handle->wire, AGAIN_STOP_TOO_LARGE);
    if (!again_reply_add_body(reply, data, size, limit))
        return stop_attempt(&handle->wire, AGAIN_STOP_LOCAL);
    if (is_success_status(reply->status))
        report_download_progress(&handle->request->given, reply->body_size, length);
    return !handle->request->given.commit || offer_commit(handle);
}

static size_t on_write(char *data, size_t one, size_t size, void *user)
{
    (void)one;
    again_handle *handle = user;
    if (size == 0)
        return 0;
    return (handle->wire.streams ? deliver_body : keep_body)(handle, data, size) ? size : 0;
}

/* libcurl's own low-speed limit would also end a stream that lives on a few bytes a minute. */
static bool has_gone_silent(again_wire *wire, uint64_t bytes_moved)
{
    again_ns now = again_now();
    if (wire->moved_at == 0 || bytes_moved != wire->bytes_moved) {
        wire->bytes_moved = bytes_moved;
        wire->moved_at = now;
    }
    return now - wire->moved_at >= LONGEST_SILENCE;
}

static int on_progress(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)to_get, (void)to_send;
    again_handle *handle = user;
    const again_curl_request *request = &handle->request->given;
    if (request->progress && request->body_size > 0)
        request->progress((uint64_t)sent, request->body_size, request->user);
    again_wire *wire = &handle->wire;
    bool is_relaying = request->commit && wire->streams; /* and perhaps paused */
    if (again_cancel_triggered(handle->cancel))
        wire->stop = AGAIN_STOP_CANCELLED;
    else if (handle->limits_silence && !is_relaying &&
             has_gone_silent(wire, (uint64_t)got + (uint64_t)sent + wire->header_bytes))
        wire->fault = CURLE_OPERATION_TIMEDOUT;
    return wire->stop == AGAIN_STOP_CANCELLED || wire->fault == CURLE_OPERATION_TIMEDOUT;
}

/* ---- Options ---- */

/* To libcurl 0 means no limit, so a limit is at least 1. */
static long timeout_ms(again_ns finish_by, again_ns now)
{
    if (finish_by == AGAIN_UNLIMITED)
        return 0;
    return (long)min64(time_between(now, finish_by) / AGAIN_MS(1) + 1, INT_MAX);
}

/* `handle` is NULL for the defaults. None of these options can fail. */
static void set_callbacks(CURL *easy, again_handle *handle)
{
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, handle ? before_send : NULL);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, handle);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, handle ? on_header : NULL);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, handle);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, handle ? on_write : NULL);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, handle ? (void *)handle : stdout);
}

static bool needs_ticks(const again_handle *handle)
{
    return handle->request->given.progress || handle->cancel || handle->limits_silence;
}

static bool is_plain(const again_handle *handle)
{
    return !handle->request->given.source && !needs_ticks(handle);
}

/* A loop on curl_multi_socket_action visits a silent transfer only when a timer of libcurl is due.
 * A speed limit sets one each second, and without CURLOPT_LOW_SPEED_TIME it ends nothing. */
static void set_tick_timer(const again_handle *handle, bool is_on)
{
    if (handle->is_in_multi && handle->limits_silence)
        curl_easy_setopt(handle->easy, CURLOPT_LOW_SPEED_LIMIT, (long)is_on);
}

/* A range counts the bytes as they are sent, so a file has to hold those. */
static void set_decoding(const again_handle *handle, bool is_on)
{
    if (handle->request->given.save_to)
        curl_easy_setopt(handle->easy, CURLOPT_HTTP_CONTENT_DECODING, (long)is_on);
}

static void set_rare_callbacks(CURL *easy, again_handle *handle)
{
    bool ticks = handle && needs_ticks(handle);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, handle ? on_read : NULL);
    curl_easy_setopt(easy, CURLOPT_READDATA, handle ? (void *)handle : stdin);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, handle ? on_seek : NULL);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, handle);
    curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, ticks ? on_progress : NULL);
    curl_easy_setopt(easy, CURLOPT_XFERINFODATA, handle);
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

CURLcode again_handle_prepare(again_handle *handle, again_ns now)
{
    CURL *easy = handle->easy;
    const again_curl_request *request = &handle->request->given;
    again_ns finish_by = again_status_of(handle->call)->finish_by;
    again_reply_clear(&handle->wire.reply);
    handle->wire = (again_wire){0};
    curl_easy_setopt(easy, CURLOPT_CURLU, NULL);
    curl_easy_setopt(easy, CURLOPT_HEADER, 0L);
    curl_easy_setopt(easy, CURLOPT_FAILONERROR, 0L);
    curl_easy_setopt(easy, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    set_callbacks(easy, handle);
    set_rare_callbacks(easy, is_plain(handle) ? NULL : handle);
    set_tick_timer(handle, true);
    set_decoding(handle, false);
    again_download_ask(handle->download);
    if ((request->flags & AGAIN_CURL_CHAIN) &&
        !again_chain_headers(request->headers, handle->call, now, &handle->request->chained))
        return CURLE_OUT_OF_MEMORY;
    const struct curl_slist *headers =
        again_request_headers(handle->request, handle->download->if_range, handle->download->range);
    CURLcode result = set_method(easy, request);
    if (!result)
        result = set_redirects_and_protocols(easy, request->flags & AGAIN_CURL_FOLLOW,
                                             protocols_for(request));
    return result ? result
                  : set_request(easy, request->url, headers,
                                request->commit ? 0 : timeout_ms(finish_by, now));
}

void again_handle_restore(again_handle *handle)
{
    static const again_curl_request blank = {.method = "GET"};
    CURL *easy = handle->easy;
    again_reply_clear(&handle->wire.reply);
    set_callbacks(easy, NULL);
    set_request(easy, NULL, NULL, 0);
    set_tick_timer(handle, false);
    set_decoding(handle, true);
    if (!is_plain(handle))
        set_rare_callbacks(easy, NULL);
    if (!is_bare_get(&handle->request->given))
        set_method(easy, &blank);
    if (!handle->request->given.url || protocols_for(&handle->request->given))
        set_redirects_and_protocols(easy, false, NULL);
}
