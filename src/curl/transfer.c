/* A request from its first attempt to its end, for blocking callers and for multi loops.
 *
 * The core's again_call decides when to attempt. For each attempt, handle.c sets the options of
 * the easy handle, libcurl runs it, and the handle records what happens. again_curl_done turns
 * that into an outcome, and reports it. If the sink has part of a body by then, the next attempt
 * may only ask for the rest, which download.c arranges. */
#include "chain.h"
#include "failure.h"
#include "handle.h"

#include <errno.h>
#include <stdlib.h>

enum { STATUS_NOT_MODIFIED = 304 };

struct again_curl_transfer {
    again_call call;
    again_request request;
    again_download download;
    again_handle handle; /* which points to the three above */
    bool is_on_the_wire;
    again_reply last; /* the last complete response */
    CURLcode result;
};

static int open_transfer(again_curl_transfer *transfer, CURL *easy,
                         const again_curl_request *request, const again_policy *policy,
                         again_context *context, again_ns now)
{
    if (!easy || !request)
        return -EINVAL;
    transfer->handle = (again_handle){.easy = easy,
                                      .call = &transfer->call,
                                      .request = &transfer->request,
                                      .download = &transfer->download,
                                      .cancel = context->cancel,
                                      .has_rate = context->rate != NULL,
                                      .limits_silence = !policy || policy->timeout == 0};
    int error = again_request_init(&transfer->request, request);
    if (!error && (request->flags & AGAIN_CURL_CHAIN))
        again_chain_obey(request->headers, now, context);
    if (context->flags & AGAIN_IDEMPOTENT)
        transfer->request.http.is_idempotent = true;
    if (again_http_can_repeat(&transfer->request.http))
        context->flags |= AGAIN_IDEMPOTENT;
    if (again_http_is_safe(transfer->request.http.method))
        context->flags |= AGAIN_READ_ONLY;
    return error;
}

static bool is_committed(const again_curl_transfer *transfer)
{
    return transfer->request.given.commit && transfer->download.has_begun;
}

static void abandon_transfer(again_curl_transfer *transfer, again_reason reason, again_ns now)
{
    if (!transfer->is_on_the_wire) {
        again_abandon(&transfer->call, reason, now);
        return;
    }
    transfer->is_on_the_wire = false;
    transfer->handle.wire.stop = reason;
    again_finish(&transfer->call, again_failure_judge(CURLE_ABORTED_BY_CALLBACK, &transfer->handle),
                 reason, now);
}

static bool begin_transfer_attempt(again_curl_transfer *transfer, again_ns now)
{
    transfer->is_on_the_wire = true;
    CURLcode result = again_handle_prepare(&transfer->handle, now);
    if (result != CURLE_OK)
        again_curl_done(transfer, result, now);
    return result == CURLE_OK;
}

/* libcurl's result, corrected for what it cannot know or gets wrong. */
static CURLcode corrected_result(const again_curl_transfer *transfer, CURLcode result)
{
    const again_wire *wire = &transfer->handle.wire;
    if (wire->fault)
        return wire->fault;
    if (result != CURLE_OK)
        return result;
    bool is_short = wire->range_end && transfer->download.delivered < transfer->download.total;
    return wire->phase != WIRE_IN_BODY || is_short ? CURLE_PARTIAL_FILE : CURLE_OK;
}

/* libcurl gives up on a header line of over 100 KiB before we see it. From 8.6 it has a code for
 * that, and before it says that memory ran out. */
static again_reason reason_to_stop(const again_wire *wire, CURLcode result)
{
    enum { CURLE_TOO_LARGE_SINCE_8_6 = 100 };
    bool awaits_header = wire->phase == WIRE_SENT || wire->phase == WIRE_IN_HEADERS;
    if (wire->stop)
        return wire->stop;
    if (awaits_header && (int)result == CURLE_TOO_LARGE_SINCE_8_6)
        return AGAIN_STOP_TOO_LARGE;
    if (result == CURLE_OUT_OF_MEMORY)
        return wire->phase == WIRE_IN_HEADERS ? AGAIN_STOP_TOO_LARGE : AGAIN_STOP_LOCAL;
    return 0;
}

/* Stores the attempt's response in `last` or `download`. Returns whether the sink now has a
 * whole body. */
static bool keep_response(again_curl_transfer *transfer)
{
    again_wire *wire = &transfer->handle.wire;
    again_download *download = &transfer->download;
    bool is_complete = transfer->result == CURLE_OK;
    if (!download->has_begun) {
        if (is_complete)
            again_reply_move(&transfer->last, &wire->reply);
        return false;
    }
    if (download->head.status == 0)
        again_reply_move(&download->head, &wire->reply);
    bool is_whole =
        is_complete && (wire->streams || again_download_has_nothing_left(download, &wire->reply));
    if (wire->streams || is_whole)
        again_reply_clear(&transfer->last);
    else if (is_complete)
        again_reply_move(&transfer->last, &wire->reply);
    return is_whole;
}

static again_reply *latest_response(again_curl_transfer *transfer)
{
    return transfer->last.status ? &transfer->last : &transfer->download.head;
}

/* Whether a response that HTTP calls a success lacks the bytes that the caller will count on. A
 * relay passes any response on, and with a condition or If-Range the caller expects either. */
static bool lacks_wanted_body(const again_curl_transfer *transfer, const again_reply *reply)
{
    const again_curl_request *request = &transfer->request.given;
    if (request->commit)
        return false;
    if (is_success_status(reply->status))
        return !again_header_in(request->headers, "If-Range") &&
               again_download_misses_range(request, reply);
    return request->sink && reply->status != STATUS_NOT_MODIFIED;
}

static again_outcome judge_response(again_curl_transfer *transfer, again_ns now)
{
    const again_reply *reply = latest_response(transfer);
    again_outcome outcome = again_handle_take_reply(&transfer->handle, reply, now);
    if (outcome.verdict == AGAIN_OK && lacks_wanted_body(transfer, reply)) {
        outcome.verdict = AGAIN_PERMANENT;
        outcome.flags |= AGAIN_EFFECT_UNKNOWN; /* a write is often answered with a redirect */
    }
    if (!transfer->request.given.judge)
        return outcome;
    again_curl_response response = again_reply_view(reply);
    response.retry = *again_status_of(&transfer->call);
    again_outcome judged =
        transfer->request.given.judge(&response, outcome, transfer->request.given.user);
    /* If the judge changed only the verdict, drop the flags that went with the old one. */
    if (judged.verdict != outcome.verdict && judged.flags == outcome.flags)
        judged.flags &= (uint16_t) ~(AGAIN_HEALTHY | AGAIN_NOT_REPEATABLE);
    return judged;
}

/* The sink cannot give bytes back. Once it has some, the call can end with all of them, or go on
 * to get the rest. Anything else is a reason to stop. */
static again_reason check_download(again_curl_transfer *transfer, again_outcome outcome,
                                   bool is_whole)
{
    if (is_committed(transfer))
        return is_whole ? 0 : AGAIN_STOP_CHANGED;
    bool is_retryable = outcome.verdict == AGAIN_TRANSIENT || outcome.verdict == AGAIN_UNSURE;
    if (!transfer->download.has_begun || (is_whole && !is_retryable))
        return 0;
    return is_retryable && !is_whole
               ? again_download_resume(&transfer->download, &transfer->request.given)
               : AGAIN_STOP_CHANGED;
}

void again_curl_done(again_curl_transfer *transfer, CURLcode result, again_ns now)
{
    if (!transfer->is_on_the_wire) {
        abandon_transfer(transfer, AGAIN_STOP_INVALID, now);
        return;
    }
    transfer->is_on_the_wire = false;
    transfer->result = result = corrected_result(transfer, result);
    again_reason stop = 0;
    again_outcome outcome = {0};
    if (result != CURLE_OK) {
        stop = reason_to_stop(&transfer->handle.wire, result);
        outcome = again_failure_judge(result, &transfer->handle);
    }
    bool is_whole = keep_response(transfer);
    if (result == CURLE_OK)
        outcome = judge_response(transfer, now);
    /* A 412 or 409 that the write's own first attempt may have caused is not its answer. */
    if ((outcome.flags & AGAIN_NOT_REPEATABLE) && (outcome.flags & AGAIN_HEALTHY))
        again_reply_clear(&transfer->last);
    if (stop || (stop = check_download(transfer, outcome, is_whole)))
        again_finish(&transfer->call, outcome, stop, now);
    else if (!is_committed(transfer))
        again_report(&transfer->call, outcome, now);
}

static again_reason close_transfer(again_curl_transfer *transfer, again_curl_response *response)
{
    const again_status *status = again_status_of(&transfer->call);
    if (response) {
        again_reply *reply = latest_response(transfer);
        *response = again_reply_view(reply);
        *reply = (again_reply){0};
        response->result = transfer->result;
        response->retry = *status;
    }
    if (transfer->handle.easy)
        again_handle_restore(&transfer->handle);
    again_download_clear(&transfer->download);
    again_reply_clear(&transfer->last);
    again_request_clear(&transfer->request);
    return status->reason;
}

again_reason again_curl_perform(CURL *easy, const again_curl_request *request,
                                const again_policy *policy, const again_context *context,
                                again_curl_response *response)
{
    again_context own = context ? *context : (again_context){0};
    again_curl_transfer transfer = {0};
    again_ns now = again_now();
    int error = request && request->commit
                    ? -EINVAL
                    : open_transfer(&transfer, easy, request, policy, &own, now);
    again_init(&transfer.call, policy, &own, now);
    if (error) {
        transfer.result = error == -EINVAL ? CURLE_BAD_FUNCTION_ARGUMENT : CURLE_OUT_OF_MEMORY;
        abandon_transfer(&transfer, error == -EINVAL ? AGAIN_STOP_INVALID : AGAIN_STOP_LOCAL,
                         again_now());
    }
    while (again_next(&transfer.call)) {
        if (begin_transfer_attempt(&transfer, again_now())) {
            CURLcode result = curl_easy_perform(easy);
            again_curl_done(&transfer, result, again_now());
        }
    }
    return close_transfer(&transfer, response);
}

int again_curl_start(CURL *easy, const again_curl_request *request, const again_policy *policy,
                     const again_context *context, again_ns now, again_curl_transfer **out)
{
    again_context own = context ? *context : (again_context){0};
    again_curl_transfer *transfer = calloc(1, sizeof *transfer);
    int error = transfer ? open_transfer(transfer, easy, request, policy, &own, now) : -ENOMEM;
    if (error) {
        free(transfer);
        return error;
    }
    transfer->handle.is_in_multi = true;
    again_init(&transfer->call, policy, &own, now);
    *out = transfer;
    return 0;
}

again_action again_curl_step(again_curl_transfer *transfer, again_ns now, again_ns *until)
{
    if (transfer->is_on_the_wire)
        abandon_transfer(transfer, AGAIN_STOP_INVALID, now);
    again_action action;
    do
        action = again_step(&transfer->call, now, until);
    while (action == AGAIN_GO && !begin_transfer_attempt(transfer, now));
    return action;
}

again_reason again_curl_finish(again_curl_transfer *transfer, again_ns now,
                               again_curl_response *response)
{
    abandon_transfer(transfer, AGAIN_STOP_CANCELLED, now);
    again_reason reason = close_transfer(transfer, response);
    free(transfer);
    return reason;
}
