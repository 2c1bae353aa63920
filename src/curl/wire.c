/* libcurl's callbacks: following one attempt on the wire. */
#include "socket.h"
#include "transfer.h"

#include <stdio.h>
#include <string.h>

enum { MOST_HEADER_BYTES = 256 << 10 };
#define LONGEST_SILENCE AGAIN_SECONDS(60)

static bool stop_attempt(again_wire *wire, again_reason reason)
{
    wire->stop = reason;
    return false;
}

/* When a reused connection dies before the response, libcurl sends the request anew, even a POST,
 * and no option prevents it. It calls this before each send, so a second call with no response
 * since the first is that resend. After a response it is a redirect or an auth round.
 *
 * On a new connection it resends only if an HTTP/2 server turned the request away. One that demands
 * HTTP/1.1 does so every time, so a request that is safe to repeat is let through once. */
int again_wire_before_send(void *user, char *remote, char *local, int remote_port, int local_port)
{
    (void)remote, (void)local, (void)remote_port;
    again_curl_transfer *transfer = user;
    again_wire *wire = &transfer->wire;
    bool is_resend = wire->phase == WIRE_SENT || wire->phase == WIRE_IN_HEADERS;
    if (is_resend && !wire->may_resend) {
        wire->fault = CURLE_GOT_NOTHING;
        return CURL_PREREQFUNC_ABORT;
    }
    if (wire->streams) { /* an auth round, but its challenge went to the sink already */
        stop_attempt(wire, AGAIN_STOP_CHANGED);
        return CURL_PREREQFUNC_ABORT;
    }
    again_redirect_guard_headers(transfer);
    again_reply_clear(&wire->reply);
    long connections = 0;
    curl_easy_getinfo(transfer->easy, CURLINFO_NUM_CONNECTS, &connections);
    bool is_reused = connections == wire->connections;
    if (is_reused && wire->phase == WIRE_UNSENT &&
        again_socket_shut_if_closed(transfer->easy, local_port))
        return CURL_PREREQFUNC_OK;
    bool may_resend = !is_reused && !is_resend && again_http_can_repeat(&transfer->http);
    *wire = (again_wire){.phase = WIRE_SENT, .connections = connections, .may_resend = may_resend};
    return CURL_PREREQFUNC_OK;
}

size_t again_wire_read(char *buffer, size_t one, size_t size, void *user)
{
    (void)one;
    again_curl_transfer *transfer = user;
    const again_curl_request *request = &transfer->request;
    uint64_t left = request->body_size - transfer->wire.body_offset;
    if (left < size)
        size = (size_t)left;
    if (size == 0)
        return 0;
    int64_t count = request->source(buffer, size, transfer->wire.body_offset, request->user);
    if (count <= 0 || (uint64_t)count > size) {
        stop_attempt(&transfer->wire, AGAIN_STOP_LOCAL);
        return CURL_READFUNC_ABORT;
    }
    transfer->wire.body_offset += (uint64_t)count;
    return (size_t)count;
}

int again_wire_seek(void *transfer, curl_off_t offset, int origin)
{
    if (origin != SEEK_SET || offset != 0)
        return CURL_SEEKFUNC_CANTSEEK;
    ((again_curl_transfer *)transfer)->wire.body_offset = 0;
    return CURL_SEEKFUNC_OK;
}

static void report_download_progress(const again_curl_request *request, uint64_t done,
                                     uint64_t total)
{
    if (request->progress && request->body_size == 0)
        request->progress(done, total, request->user);
}

static bool deliver_body(again_curl_transfer *transfer, const char *data, size_t size)
{
    again_download *download = &transfer->download;
    if (transfer->wire.range_end && size > transfer->wire.range_end - download->delivered)
        return stop_attempt(&transfer->wire, AGAIN_STOP_CHANGED);
    if (!transfer->request.sink(data, size, transfer->request.user))
        return stop_attempt(&transfer->wire, AGAIN_STOP_LOCAL);
    download->has_begun = true;
    download->delivered += size;
    report_download_progress(&transfer->request, download->delivered, download->total);
    return true;
}

static bool offer_commit(again_curl_transfer *transfer)
{
    again_reply *reply = &transfer->wire.reply;
    again_curl_response so_far = again_reply_view(reply);
    so_far.retry = *again_status_of(&transfer->call);
    if (!transfer->request.commit(&so_far, transfer->request.user))
        return true;
    /* Report now, because a stream may never end, and a breaker would wait for its probe. No
     * time is known here, and INT64_MIN makes the call keep the latest that it has seen. */
    again_outcome outcome = again_verdict_on_response(reply, transfer);
    outcome.flags |= AGAIN_NO_RETRY;
    again_report_reply_quota(reply, transfer, INT64_MIN);
    again_report(&transfer->call, outcome, INT64_MIN);
    transfer->wire.streams = transfer->download.has_begun = true;
    transfer->download.total = reply->length;
    bool is_taken = so_far.body_size == 0 || deliver_body(transfer, so_far.body, so_far.body_size);
    again_reply_drop_body(reply);
    return is_taken;
}

static bool begin_body(again_curl_transfer *transfer)
{
    again_wire *wire = &transfer->wire;
    again_download *download = &transfer->download;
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
    if (transfer->request.commit)
        return offer_commit(transfer);
    wire->streams = transfer->request.sink && is_success_status(wire->reply.status);
    if (wire->streams && again_resume_misses_range(&transfer->request, &wire->reply))
        return stop_attempt(wire, AGAIN_STOP_CHANGED);
    if (wire->streams && !download->has_begun)
        download->total = wire->reply.length;
    else if (wire->streams && !again_resume_accepts(download, wire))
        return stop_attempt(wire, AGAIN_STOP_CHANGED);
    return true;
}

static bool take_header_line(again_curl_transfer *transfer, const char *line, size_t size)
{
    again_wire *wire = &transfer->wire;
    wire->header_bytes += size;
    if (wire->header_bytes > MOST_HEADER_BYTES)
        return stop_attempt(wire, AGAIN_STOP_TOO_LARGE);
    if (wire->phase == WIRE_SENT) {
        long status = 0;
        curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
        wire->reply.status = (int)status;
        wire->phase = WIRE_IN_HEADERS;
        return true;
    }
    if (wire->phase != WIRE_IN_HEADERS) /* a proxy's answer to CONNECT, or a trailer */
        return true;
    if (line[0] == '\r' || line[0] == '\n')
        return begin_body(transfer);
    return again_reply_add_header(&wire->reply, line, size) || stop_attempt(wire, AGAIN_STOP_LOCAL);
}

size_t again_wire_header(char *line, size_t one, size_t size, void *transfer)
{
    (void)one;
    return size > 0 && take_header_line(transfer, line, size) ? size : 0;
}

static bool keep_body(again_curl_transfer *transfer, const char *data, size_t size)
{
    again_reply *reply = &transfer->wire.reply;
    size_t limit = (size_t)transfer->request.max_response_size;
    uint64_t length = transfer->request.commit ? 0 : reply->length;
    if (size > limit - reply->body_size || length > limit)
        return stop_attempt(&transfer->wire, AGAIN_STOP_TOO_LARGE);
    if (!again_reply_add_body(reply, data, size, limit))
        return stop_attempt(&transfer->wire, AGAIN_STOP_LOCAL);
    if (is_success_status(reply->status))
        report_download_progress(&transfer->request, reply->body_size, length);
    return !transfer->request.commit || offer_commit(transfer);
}

size_t again_wire_write(char *data, size_t one, size_t size, void *user)
{
    (void)one;
    again_curl_transfer *transfer = user;
    if (size == 0)
        return 0;
    return (transfer->wire.streams ? deliver_body : keep_body)(transfer, data, size) ? size : 0;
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

int again_wire_progress(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                        curl_off_t sent)
{
    (void)to_get, (void)to_send;
    again_curl_transfer *transfer = user;
    const again_curl_request *request = &transfer->request;
    if (request->progress && request->body_size > 0)
        request->progress((uint64_t)sent, request->body_size, request->user);
    again_wire *wire = &transfer->wire;
    bool is_relaying = request->commit && wire->streams; /* and perhaps paused */
    if (again_cancel_triggered(transfer->cancel))
        wire->stop = AGAIN_STOP_CANCELLED;
    else if (transfer->limits_silence && !is_relaying &&
             has_gone_silent(wire, (uint64_t)got + (uint64_t)sent + wire->header_bytes))
        wire->fault = CURLE_OPERATION_TIMEDOUT;
    return wire->stop == AGAIN_STOP_CANCELLED || wire->fault == CURLE_OPERATION_TIMEDOUT;
}
