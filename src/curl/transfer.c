/* A request from its first attempt to its end, for blocking callers and for multi loops.
 *
 * The core's again_call decides when to attempt. For each attempt, handle.c sets the options of
 * the easy handle, libcurl runs it, and the handle records what happens. again_curl_done turns
 * that into an outcome, and reports it. If a sink or a file has part of a body by then,
 * download.c decides what the next attempt asks for. */
#include "chain.h"
#include "failure.h"
#include "handle.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { STATUS_NOT_MODIFIED = 304, STATUS_FIRST_ERROR = 400 };

/* A file's defaults, which are as patient with a bad link as wget's. */
enum { FILE_ATTEMPTS = 20 };
#define FILE_MAX_DELAY AGAIN_SECONDS(10)

struct again_curl_transfer {
    again_call call;
    again_request request;
    again_download download;
    again_handle handle; /* which points to the three above */
    bool is_on_the_wire;
    again_reply last; /* the last complete response */
    CURLcode result;
    bool awaits_bad_link; /* it has FILE_ATTEMPTS by default, and no connection has broken yet */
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

static void begin_call(again_curl_transfer *transfer, const again_policy *policy,
                       const again_context *context, again_ns now)
{
    again_policy own = policy ? *policy : (again_policy){0};
    if (transfer->request.given.save_to) {
        transfer->awaits_bad_link = own.attempts == 0;
        if (own.attempts == 0)
            own.attempts = FILE_ATTEMPTS;
        if (own.max_delay == 0 && own.delay <= FILE_MAX_DELAY)
            own.max_delay = FILE_MAX_DELAY;
    }
    again_init(&transfer->call, &own, context, now);
    if (again_status_of(&transfer->call)->reason == AGAIN_STOP_INVALID) {
        (void)again_policy_check(&own, transfer->download.error, AGAIN_CURL_ERROR_SIZE);
        return;
    }
    again_reason stop = again_download_open(&transfer->download, &transfer->request.given);
    if (stop)
        again_abandon(&transfer->call, stop, now);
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
    return wire->phase == WIRE_IN_BODY ? CURLE_OK : CURLE_PARTIAL_FILE;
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

/* For a response that is complete. Returns whether the sink or the file now has a whole body. */
static bool end_download(again_curl_transfer *transfer)
{
    again_handle *handle = &transfer->handle;
    again_download *download = &transfer->download;
    const again_reply *reply = &handle->wire.reply;
    if (handle->wire.streams)
        return again_handle_obey_download(handle, again_download_end(download)) &&
               download->has_begun;
    return download->range[0] && reply->status == STATUS_BAD_RANGE &&
           again_handle_obey_download(
               handle, again_download_end_unsatisfied(download, reply, again_handle_url(handle)));
}

/* Stores the attempt's response in `last` or `download`. */
static void keep_response(again_curl_transfer *transfer, bool is_whole)
{
    again_wire *wire = &transfer->handle.wire;
    again_download *download = &transfer->download;
    if (download->has_begun && (wire->streams || is_whole)) {
        if (download->head.status == 0)
            again_reply_move(&download->head, &wire->reply);
        if (download->file) /* which an earlier run may have begun */
            download->head.status = STATUS_OK;
        again_reply_clear(&transfer->last);
    } else if (transfer->result == CURLE_OK) {
        again_reply_move(&transfer->last, &wire->reply);
    }
}

static again_reply *latest_response(again_curl_transfer *transfer)
{
    return transfer->last.status ? &transfer->last : &transfer->download.head;
}

static bool is_not_modified(const again_curl_request *request, const again_reply *reply)
{
    return reply->status == STATUS_NOT_MODIFIED &&
           (again_header_in(request->headers, "If-None-Match") ||
            again_header_in(request->headers, "If-Modified-Since"));
}

/* Whether a response that HTTP calls a success lacks the bytes that the caller will count on. A
 * relay passes any response on, and with a condition or If-Range the caller expects either. */
static bool lacks_wanted_body(const again_curl_transfer *transfer, const again_reply *reply)
{
    const again_curl_request *request = &transfer->request.given;
    if (request->commit)
        return false;
    if (request->save_to)
        return reply != &transfer->download.head && !is_not_modified(request, reply);
    if (is_success_status(reply->status))
        return !again_header_in(request->headers, "If-Range") &&
               again_range_is_missed(request, reply);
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

static bool is_retryable(again_outcome outcome)
{
    return outcome.verdict == AGAIN_TRANSIENT || outcome.verdict == AGAIN_UNSURE;
}

/* The sink cannot give bytes back. Once it has some, the call can end with all of them, or go on
 * to get the rest. Anything else is a reason to stop. */
static again_reason check_sink(const again_curl_transfer *transfer, again_outcome outcome,
                               bool is_whole)
{
    if (is_committed(transfer))
        return is_whole ? 0 : AGAIN_STOP_CHANGED;
    if (!transfer->download.has_begun || (is_whole && !is_retryable(outcome)))
        return 0;
    return is_retryable(outcome) && !is_whole && transfer->download.can_resume ? 0
                                                                               : AGAIN_STOP_CHANGED;
}

static again_reason check_saved_file(again_curl_transfer *transfer, again_outcome outcome,
                                     bool is_whole)
{
    if (is_whole && outcome.verdict == AGAIN_OK)
        return again_download_publish(&transfer->download);
    if (is_whole) { /* but the judge refused it */
        again_reply_move(&transfer->last, &transfer->download.head);
        return again_download_discard(&transfer->download);
    }
    /* A wrong address, or a server that only sends errors, gets no more attempts than usual. */
    if (transfer->result != CURLE_OK && transfer->handle.wire.phase != WIRE_UNSENT)
        transfer->awaits_bad_link = false;
    bool is_spent =
        again_status_of(&transfer->call)->attempts >= again_policy_resolve(NULL).attempts;
    return transfer->awaits_bad_link && is_spent && is_retryable(outcome) ? AGAIN_STOP_ATTEMPTS : 0;
}

void again_curl_done(again_curl_transfer *transfer, CURLcode result, again_ns now)
{
    if (!transfer->is_on_the_wire) {
        abandon_transfer(transfer, AGAIN_STOP_INVALID, now);
        return;
    }
    transfer->is_on_the_wire = false;
    bool is_whole = corrected_result(transfer, result) == CURLE_OK && end_download(transfer);
    transfer->result = result = corrected_result(transfer, result);
    again_reason stop = transfer->handle.wire.stop;
    again_outcome outcome = {0};
    if (result != CURLE_OK) {
        stop = reason_to_stop(&transfer->handle.wire, result);
        outcome = again_failure_judge(result, &transfer->handle);
    }
    /* libcurl calls it a write error when we stop it, which would point at the disk. */
    if (stop == AGAIN_STOP_CHANGED && transfer->handle.wire.reply.status)
        outcome.code = transfer->handle.wire.reply.status;
    keep_response(transfer, is_whole);
    if (result == CURLE_OK)
        outcome = judge_response(transfer, now);
    /* A 412 or 409 that the write's own first attempt may have caused is not its answer. */
    if ((outcome.flags & AGAIN_NOT_REPEATABLE) && (outcome.flags & AGAIN_HEALTHY))
        again_reply_clear(&transfer->last);
    if (result != CURLE_OK && transfer->download.can_resume &&
        again_download_note_progress(&transfer->download))
        outcome.flags |= AGAIN_PROGRESS;
    if (!stop)
        stop = transfer->download.file ? check_saved_file(transfer, outcome, is_whole)
                                       : check_sink(transfer, outcome, is_whole);
    if (stop)
        again_finish(&transfer->call, outcome, stop, now);
    else if (!is_committed(transfer))
        again_report(&transfer->call, outcome, now);
}

static const char *error_of(const again_curl_transfer *transfer, const again_reply *reply)
{
    const again_curl_request *request = &transfer->request.given;
    if (*transfer->download.error)
        return transfer->download.error;
    if (transfer->result != CURLE_OK)
        return curl_easy_strerror(transfer->result);
    /* A status that HTTP calls a success does not say why the call failed. */
    if (reply->status == 0 || reply->status >= STATUS_FIRST_ERROR ||
        is_whole_body_status(reply->status) || !lacks_wanted_body(transfer, reply))
        return "";
    if (request->save_to)
        return "the response has no file in it";
    return is_success_status(reply->status) ? "the response has other bytes than Range asked for"
                                            : "a sink gets no redirect; set AGAIN_CURL_FOLLOW";
}

static again_reason close_transfer(again_curl_transfer *transfer, again_curl_response *response)
{
    const again_status *status = again_status_of(&transfer->call);
    if (response) {
        again_reply *reply = latest_response(transfer);
        const char *error = error_of(transfer, reply);
        *response = again_reply_view(reply);
        *reply = (again_reply){0};
        response->result = transfer->result;
        response->retry = *status;
        (void)snprintf(response->error, sizeof response->error, "%s", error);
    }
    if (transfer->handle.easy)
        again_handle_restore(&transfer->handle);
    again_download_close(&transfer->download);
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
    again_ns now = own.clock ? own.clock->now : again_now();
    int error = request && request->commit
                    ? -EINVAL
                    : open_transfer(&transfer, easy, request, policy, &own, now);
    if (!error) {
        begin_call(&transfer, policy, &own, now);
    } else {
        again_init(&transfer.call, policy, &own, now);
        (void)again_curl_request_check(request, transfer.download.error, AGAIN_CURL_ERROR_SIZE);
        transfer.result = error == -EINVAL ? CURLE_BAD_FUNCTION_ARGUMENT : CURLE_OUT_OF_MEMORY;
        abandon_transfer(&transfer, error == -EINVAL ? AGAIN_STOP_INVALID : AGAIN_STOP_LOCAL, now);
    }
    while (again_next(&transfer.call)) {
        if (begin_transfer_attempt(&transfer, again_now_of(&transfer.call))) {
            CURLcode result = curl_easy_perform(easy);
            again_curl_done(&transfer, result, again_now_of(&transfer.call));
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
    begin_call(transfer, policy, &own, now);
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
