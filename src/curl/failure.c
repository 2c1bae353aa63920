/* Describes a failed attempt in the terms of <again/http.h>, which has the rules. */
#include "failure.h"

#include "../core/arithmetic.h"

enum { FIRST_ERROR_STATUS = 400 };

/* The codes that are not listed blame this side, such as a bad URL or an unreadable CA file. */
static const struct {
    CURLcode result;
    again_http_failure failure;
} failures[] = {
    {CURLE_COULDNT_RESOLVE_PROXY, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_COULDNT_RESOLVE_HOST, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_COULDNT_CONNECT, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_HTTP2, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_PARTIAL_FILE, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_SSL_CONNECT_ERROR, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_GOT_NOTHING, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_SEND_ERROR, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_RECV_ERROR, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_HTTP2_STREAM, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_HTTP3, AGAIN_HTTP_CONNECTION_FAILED},
    {CURLE_OPERATION_TIMEDOUT, AGAIN_HTTP_TIMED_OUT},
    {CURLE_WEIRD_SERVER_REPLY, AGAIN_HTTP_BAD_PEER},
    {CURLE_BAD_CONTENT_ENCODING, AGAIN_HTTP_BAD_PEER},
    {CURLE_PEER_FAILED_VERIFICATION, AGAIN_HTTP_BAD_PEER},
    {CURLE_SSL_ISSUER_ERROR, AGAIN_HTTP_BAD_PEER},
    {CURLE_SSL_PINNEDPUBKEYNOTMATCH, AGAIN_HTTP_BAD_PEER},
    {CURLE_SSL_INVALIDCERTSTATUS, AGAIN_HTTP_BAD_PEER},
};

/* A SOCKS proxy could not reach the server, or the connection to the proxy broke. */
static const long transient_socks_errors[] = {
    CURLPX_CLOSED,
    CURLPX_RECV_ADDRESS,
    CURLPX_RECV_AUTH,
    CURLPX_RECV_CONNECT,
    CURLPX_RECV_REQACK,
    CURLPX_REPLY_CONNECTION_REFUSED,
    CURLPX_REPLY_GENERAL_SERVER_FAILURE,
    CURLPX_REPLY_HOST_UNREACHABLE,
    CURLPX_REPLY_NETWORK_UNREACHABLE,
    CURLPX_REPLY_TTL_EXPIRED,
    CURLPX_REQUEST_FAILED,
    CURLPX_RESOLVE_HOST,
    CURLPX_SEND_AUTH,
    CURLPX_SEND_CONNECT,
    CURLPX_SEND_REQUEST,
};

static bool is_transient_socks_error(CURL *easy)
{
    long error = CURLPX_OK;
    curl_easy_getinfo(easy, CURLINFO_PROXY_ERROR, &error);
    for (size_t i = 0; i < COUNT_OF(transient_socks_errors); i++)
        if (error == transient_socks_errors[i])
            return true;
    return false;
}

/* libcurl reports any failed CONNECT, even a wrong password, as a failure of the connection. */
static bool is_refused_by_proxy(CURL *easy)
{
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_HTTP_CONNECTCODE, &status);
    return status >= FIRST_ERROR_STATUS &&
           again_from_http((int)status, 0).verdict == AGAIN_PERMANENT;
}

static again_http_failure failure_of(CURLcode result, const again_handle *handle)
{
    bool was_sent = handle->wire.phase != WIRE_UNSENT;
    if (handle->wire.stop == AGAIN_STOP_CANCELLED)
        return AGAIN_HTTP_CANCELLED;
    if (!was_sent && is_refused_by_proxy(handle->easy))
        return AGAIN_HTTP_LOCAL_ERROR;
    if (result == CURLE_PROXY && is_transient_socks_error(handle->easy))
        return AGAIN_HTTP_CONNECTION_FAILED;
    /* The same code stands for a URL's scheme, and for a reply without a status line. */
    if (result == CURLE_UNSUPPORTED_PROTOCOL && was_sent && handle->wire.phase != WIRE_IN_BODY)
        return AGAIN_HTTP_BAD_PEER;
    for (size_t i = 0; i < COUNT_OF(failures); i++)
        if (result == failures[i].result)
            return failures[i].failure;
    return AGAIN_HTTP_LOCAL_ERROR;
}

/* No CURLcode proves that nothing was sent: even a failure to connect may follow a resend. */
again_outcome again_failure_judge(CURLcode result, const again_handle *handle)
{
    const again_wire *wire = &handle->wire;
    again_http_result failed = again_reply_as_result(&wire->reply);
    if (wire->phase != WIRE_IN_BODY)
        failed.stage = wire->phase == WIRE_UNSENT ? AGAIN_HTTP_UNSENT : AGAIN_HTTP_SENT;
    failed.failure = failure_of(result, handle);
    failed.code = (int32_t)result;
    return again_http_judge(&handle->request->http, &failed, again_status_of(handle->call));
}
