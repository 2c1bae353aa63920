/* What a response, or the lack of one, says about retrying. */
#include "../core/arithmetic.h"
#include "transfer.h"

#include <string.h>
#include <time.h>

enum { FIRST_ERROR_STATUS = 400, STATUS_CONFLICT = 409 };

static const CURLcode passing_faults[] = {
    CURLE_COULDNT_RESOLVE_PROXY,
    CURLE_COULDNT_RESOLVE_HOST,
    CURLE_COULDNT_CONNECT,
    CURLE_HTTP2,
    CURLE_PARTIAL_FILE,
    CURLE_OPERATION_TIMEDOUT,
    CURLE_SSL_CONNECT_ERROR,
    CURLE_GOT_NOTHING,
    CURLE_SEND_ERROR,
    CURLE_RECV_ERROR,
    CURLE_HTTP2_STREAM,
    CURLE_HTTP3,
};

/* CURLINFO_RETRY_AFTER misreads past dates, other date forms and large numbers. */
static again_ns retry_after_in(const struct curl_slist *headers)
{
    again_ns wait = 0;
    const char *text = again_header_in(headers, "retry-after-ms");
    if (text && *text >= '0' && *text <= '9' &&
        again_retry_after_parse(text, strlen(text), 0, &wait) == 0)
        return wait == AGAIN_UNLIMITED ? wait : wait / 1000;

    text = again_header_in(headers, "Retry-After");
    if (!text)
        return 0;
    int64_t now = time(NULL);
    const char *date = again_header_in(headers, "Date");
    if (date)
        again_http_date_parse(date, strlen(date), now, &now);
    again_retry_after_parse(text, strlen(text), now, &wait);
    return wait;
}

static bool header_says(const again_reply *reply, const char *name, const char *word)
{
    const char *value = again_header_in(reply->headers, name);
    return value && curl_strequal(value, word);
}

static bool should_retry_says(const again_reply *reply, const char *word)
{
    return header_says(reply, "X-Should-Retry", word) ||
           header_says(reply, "Stripe-Should-Retry", word);
}

again_outcome again_verdict_on_response(const again_reply *reply, bool is_keyed)
{
    if (reply->status < FIRST_ERROR_STATUS)
        return again_from_http(reply->status, 0);
    again_outcome outcome = again_from_http(reply->status, retry_after_in(reply->headers));
    /* A keyed 409 means that the first attempt is still running. */
    if ((reply->status == STATUS_CONFLICT && is_keyed) || should_retry_says(reply, "true")) {
        outcome.verdict = AGAIN_UNSURE;
        outcome.flags |= outcome.retry_after > 0 ? AGAIN_OVERLOAD : 0;
    }
    if (should_retry_says(reply, "false") || header_says(reply, "Idempotent-Replayed", "true"))
        outcome.flags |= AGAIN_NO_RETRY;
    return outcome;
}

/* libcurl reports any failed CONNECT, even a wrong password, as a failure to receive. */
static bool is_refused_by_proxy(CURL *easy)
{
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_HTTP_CONNECTCODE, &status);
    return status >= FIRST_ERROR_STATUS &&
           again_from_http((int)status, 0).verdict == AGAIN_PERMANENT;
}

/* No CURLcode proves that nothing was sent: even a failure to connect may follow a resend. */
again_outcome again_verdict_on_failure(CURLcode result, const again_curl_transfer *transfer)
{
    const again_wire *wire = &transfer->wire;
    again_outcome outcome = {.verdict = AGAIN_PERMANENT, .code = (int32_t)result};
    for (size_t i = 0; i < COUNT_OF(passing_faults); i++)
        if (result == passing_faults[i])
            outcome.verdict = wire->phase == WIRE_UNSENT ? AGAIN_TRANSIENT : AGAIN_UNSURE;
    if (wire->phase == WIRE_UNSENT && is_refused_by_proxy(transfer->easy))
        outcome.verdict = AGAIN_PERMANENT;
    if (result == CURLE_OPERATION_TIMEDOUT)
        outcome.flags = AGAIN_OVERLOAD;
    /* What the headers ask for holds, even if the body was cut. */
    if (wire->phase == WIRE_IN_BODY) {
        again_outcome asked = again_verdict_on_response(&wire->reply, transfer->is_keyed);
        outcome.flags |= asked.flags;
        outcome.retry_after = asked.retry_after;
    }
    return outcome;
}
