#include "reply.h"

#include "fields.h"
#include "say.h"

#include <inttypes.h>
#include <string.h>

enum { READ_SIZE = 64 << 10 };

reply reply_from_problem(problem kind, const char *cause)
{
    reply made = {.status = problem_status(kind), .problem = kind};
    problem_describe(kind, cause, &made.fields, &made.body);
    made.announced_length = (int64_t)made.body.size;
    return made;
}

static void extend_via(buffer *fields)
{
    buffer list = {0};
    fields_join(fields, "Via", &list);
    if (list.size)
        fields_drop(fields, (const char *[]){"Via", NULL});
    list_add(&list, "1.1 " OUR_NAME_IN_VIA);
    fields_add(fields, "Via", list.data);
    buffer_clear(&list);
}

reply reply_from_head(const again_curl_response *response)
{
    reply made = {.status = response->status};
    for (const struct curl_slist *line = response->headers; line; line = line->next) {
        const char *colon = strchr(line->data, ':');
        if (colon)
            fields_add_sized(&made.fields, line->data, (size_t)(colon - line->data), colon + 1);
    }
    made.announced_length = fields_body_length(&made.fields);
    fields_drop_for_next_hop(&made.fields, (const char *[]){NULL});
    extend_via(&made.fields);
    return made;
}

reply reply_from_call(const again_curl_response *response)
{
    if (response->status) {
        reply made = reply_from_head(response);
        buffer_add(&made.body, response->body, response->body_size);
        return made;
    }
    if (response->retry.attempts == 0 && response->retry.reason == AGAIN_STOP_BREAKER)
        return reply_from_problem(BREAKER_OPEN, NULL);
    if (response->retry.reason == AGAIN_STOP_TOO_LARGE)
        return reply_from_problem(REPLY_HEAD_TOO_LARGE, NULL);
    bool was_sent = response->retry.flags & AGAIN_MAYBE_APPLIED;
    if (response->result == CURLE_OPERATION_TIMEDOUT)
        return reply_from_problem(UPSTREAM_TIMEOUT, was_sent ? "the request may have taken effect"
                                                             : "the request was never sent");
    return reply_from_problem(was_sent ? UPSTREAM_FAILED : UPSTREAM_UNREACHABLE,
                              curl_easy_strerror(response->result));
}

static bool call_failed(const again_curl_response *response)
{
    again_reason reason = response->retry.reason;
    if (reason == AGAIN_RUNNING) /* it has begun to stream */
        return again_from_http(response->status, 0).verdict == AGAIN_UNSURE;
    return reason != AGAIN_SUCCEEDED && (reason != AGAIN_STOP_PERMANENT || response->result);
}

static void replace_field(buffer *fields, const char *name, const char *value)
{
    fields_drop(fields, (const char *[]){name, NULL});
    fields_add(fields, name, value);
}

void reply_add_advice(reply *to, const again_curl_response *response, bool invites_retry)
{
    const again_status *retry = &response->retry;
    if (!call_failed(response))
        return;
    short_text attempts;
    snprintf(attempts.text, sizeof attempts.text, "%" PRId64, retry->attempts);
    replace_field(&to->fields, "Again-Attempts", attempts.text);
    bool was_refused = retry->reason == AGAIN_STOP_BUDGET || retry->reason == AGAIN_STOP_DOWN;
    if ((retry->attempts > 1 || was_refused) && !invites_retry)
        replace_field(&to->fields, "X-Should-Retry", "false");
}

bool reply_head_fits(const reply *given, size_t room)
{
    size_t size = given->fields.size;
    for (field one = {0}; fields_next(&given->fields, &one);)
        size += strlen(" \r\n");
    /* A replay has to fit wherever the first reply did. What is set aside for framing covers it. */
    if (given->is_replay)
        room += strlen("Idempotent-Replayed: true\r\n ");
    return size <= room;
}

static ssize_t read_nothing(void *unused, uint64_t offset, char *into, size_t size)
{
    (void)unused, (void)offset, (void)into, (void)size;
    return MHD_CONTENT_READER_END_OF_STREAM;
}

static struct MHD_Response *make_response(reply *given, bool is_for_head,
                                          MHD_ContentReaderCallback reader, void *source)
{
    uint64_t length =
        given->announced_length < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)given->announced_length;
    if (is_for_head || given->status == MHD_HTTP_NOT_MODIFIED) {
        struct MHD_Response *bodiless =
            allocated(MHD_create_response_from_callback(length, 1, read_nothing, NULL, NULL));
        /* It would otherwise send a last chunk, or claim a length of 0. This way it closes. */
        if (length == MHD_SIZE_UNKNOWN)
            MHD_set_response_options(bodiless, MHD_RF_HTTP_1_0_COMPATIBLE_STRICT, MHD_RO_END);
        return bodiless;
    }
    if (reader)
        return allocated(
            MHD_create_response_from_callback(length, READ_SIZE, reader, source, NULL));
    buffer body = given->body;
    given->body = (buffer){0};
    return allocated(MHD_create_response_from_buffer(body.size, body.data, MHD_RESPMEM_MUST_FREE));
}

enum MHD_Result reply_queue(reply *given, struct MHD_Connection *connection, bool is_for_head,
                            MHD_ContentReaderCallback reader, void *source)
{
    struct MHD_Response *response = make_response(given, is_for_head, reader, source);
    /* It refuses an empty value, and a field that is not valid HTTP, which is best left out. */
    for (field one = {0}; fields_next(&given->fields, &one);)
        MHD_add_response_header(response, one.name, *one.value ? one.value : " ");
    enum MHD_Result result = MHD_queue_response(connection, (unsigned)given->status, response);
    MHD_destroy_response(response);
    reply_clear(given);
    return result;
}

void reply_clear(reply *done)
{
    buffer_clear(&done->fields);
    buffer_clear(&done->body);
    *done = (reply){0};
}
