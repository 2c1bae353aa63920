/* OTLP's JSON is protobuf's, except that ids are in hex and enums are numbers. 64-bit numbers are
 * strings. Every request may be sampled, so the text is put together from constants, without
 * printf.
 *
 * A span has no query, no idempotency key and no header but tracestate, since any of those may be a
 * credential. A client's span lacks url.full for the same reason: a base path may be a secret. */
#include "observe/otlp.h"

#include "config/settings.h"
#include "observe/history.h"
#include "observe/json_text.h"

#include <jansson.h>
#include <stdlib.h>

#define SERVER_KIND "2"
#define CLIENT_KIND "3"
#define ERROR_STATUS "2"
enum { LONGEST_TRACESTATE = 512 };
enum { KNOWS_IF_PARENT_IS_REMOTE = 0x100, PARENT_IS_REMOTE = 0x200 };

/* What all spans of one request share. */
typedef struct writer {
    buffer *out;
    const request_record *ended;
    const char *method; /* NULL unless it is a standard one */
    bool is_grpc;
    again_ns unix_offset;
} writer;

/* ---- Values ---- */

/* Attributes are followed by a comma each, and end_list takes the last one back. */
static inline void add_key(buffer *out, const char *key)
{
    buffer_add_text(out, "{\"key\":\"");
    buffer_add_text(out, key);
    buffer_add_text(out, "\",\"value\":{");
}

static void end_list(buffer *out)
{
    if (!out->has_failed && out->data[out->size - 1] == ',')
        out->size--;
    buffer_add_text(out, "]");
}

static void add_string(buffer *out, const char *key, span value)
{
    if (value.size == 0)
        return;
    add_key(out, key);
    buffer_add_text(out, "\"stringValue\":");
    json_add_text(out, value);
    buffer_add_text(out, "}},");
}

static void add_text(buffer *out, const char *key, const char *value)
{
    if (value)
        add_string(out, key, span_of(value));
}

static void add_integer(buffer *out, const char *key, int64_t value)
{
    add_key(out, key);
    buffer_add_text(out, "\"intValue\":\"");
    buffer_add_number(out, (uint64_t)value);
    buffer_add_text(out, "\"}},");
}

static void add_span_id(buffer *out, const char *before, uint64_t id)
{
    char digits[SPAN_ID_DIGITS];
    span_id_format(id, digits);
    buffer_add_text(out, before);
    buffer_add(out, digits, sizeof digits);
}

static void add_time(const writer *self, const char *before, again_ns instant)
{
    buffer_add_text(self->out, before);
    buffer_add_number(self->out, (uint64_t)(instant + self->unix_offset));
}

/* ---- What both kinds of span have ---- */

static const char *standard_method(const request *asked)
{
    static const char *const all[] = {"GET",  "POST",    "PUT",   "DELETE",  "PATCH",
                                      "HEAD", "OPTIONS", "TRACE", "CONNECT", "QUERY"};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (request_is(asked, all[i]))
            return all[i];
    return NULL;
}

/* A parameter after a semicolon may be a session's id. */
static span path_of(const request_record *ended)
{
    const char *target = ended->target;
    return target && *target == '/' ? (span){target, strcspn(target, "?#;")} : (span){0};
}

/* Backends group spans by name, so nothing that a client can make up goes into it. */
static void add_name(const writer *self)
{
    const char *matched = self->ended->route, *method = self->method ? self->method : "HTTP";
    buffer name = {0};
    buffer_add_text(&name, self->is_grpc ? "grpc" : method);
    if (matched && strcmp(matched, DEFAULT_ROUTE_NAME) != 0) {
        buffer_add_text(&name, " ");
        buffer_add_text(&name, matched);
    }
    buffer_add_text(self->out, ",\"name\":");
    json_add_text(self->out, buffer_span(&name));
    buffer_clear(&name);
}

static void add_identity(const writer *self, uint64_t id, uint64_t parent_id, bool is_remote)
{
    buffer *out = self->out;
    const trace_context *trace = self->ended->forwarded->trace;
    const fields *all = &self->ended->forwarded->request->fields;
    buffer_add_text(out, "{\"traceId\":\"");
    buffer_add(out, trace->trace_id, TRACE_ID_DIGITS);
    add_span_id(out, "\",\"spanId\":\"", id);
    if (parent_id)
        add_span_id(out, "\",\"parentSpanId\":\"", parent_id);
    buffer_add_text(out, "\",\"flags\":");
    buffer_add_number(out, trace->flags | KNOWS_IF_PARENT_IS_REMOTE |
                               (is_remote ? PARENT_IS_REMOTE : 0U));
    const char *state = trace->parent_id ? fields_get(all, FIELD_TRACESTATE) : NULL;
    if (state && strlen(state) <= LONGEST_TRACESTATE) {
        buffer_add_text(out, ",\"traceState\":");
        json_add_text(out, span_of(state));
    }
    add_name(self);
}

static void begin_attributes(const writer *self, again_ns began, again_ns ended)
{
    add_time(self, ",\"startTimeUnixNano\":\"", began);
    add_time(self, "\",\"endTimeUnixNano\":\"", ended);
    buffer_add_text(self->out, "\",\"attributes\":[");
}

static void add_call(const writer *self, int status, int grpc_status)
{
    buffer *out = self->out;
    if (self->is_grpc) {
        span method = path_of(self->ended);
        span_take(&method, method.size > 0);
        add_text(out, "rpc.system.name", "grpc");
        add_string(out, "rpc.method", method);
        add_text(out, "rpc.response.status_code", again_grpc_status_name(grpc_status));
        return;
    }
    add_text(out, "http.request.method", self->method ? self->method : "_OTHER");
    if (status)
        add_integer(out, "http.response.status_code", status);
}

/* `error` is NULL if there is none. */
static void end_attributes(buffer *out, const char *error)
{
    add_text(out, "error.type", error);
    end_list(out);
    if (error)
        buffer_add_text(out, ",\"status\":{\"code\":" ERROR_STATUS "}");
}

/* ---- The request's span ---- */

/* A status or a failure_cause, or 0. What the client did wrong is not the server's error. */
static int server_error(const request_record *ended)
{
    enum {
        GRPC_ERRORS = 1 << GRPC_UNKNOWN | 1 << GRPC_DEADLINE_EXCEEDED | 1 << GRPC_UNIMPLEMENTED |
                      1 << GRPC_INTERNAL | 1 << GRPC_UNAVAILABLE | 1 << GRPC_DATA_LOSS
    };
    if (ended->grpc_status != NO_GRPC_STATUS)
        return GRPC_ERRORS >> ended->grpc_status & 1 ? FIRST_GRPC_CAUSE + ended->grpc_status : 0;
    if (ended->status >= FIRST_SERVER_ERROR_STATUS)
        return ended->status;
    return ended->call && ended->call->reason == AGAIN_STOP_CHANGED ? CAUSE_RESET : 0;
}

static void add_waits(const writer *self)
{
    buffer *out = self->out;
    const past_wait *one;
    buffer_add_text(out, ",\"events\":[");
    for (size_t i = 0; (one = history_wait(self->ended->history, i)); i++) {
        add_time(self, "{\"name\":\"again.wait\",\"timeUnixNano\":\"", one->began);
        buffer_add_text(out, "\",\"attributes\":[");
        add_text(out, "again.wait.reason", wait_reason_name(one->reason));
        add_key(out, "again.wait.seconds");
        buffer_printf(out, "\"doubleValue\":%.6f}}]},", (double)(one->ended - one->began) / 1e9);
    }
    end_list(out);
}

static void add_server_span(const writer *self)
{
    buffer *out = self->out;
    const request_record *ended = self->ended;
    const trace_context *trace = ended->forwarded->trace;
    add_identity(self, trace->span_id, trace->parent_id, trace->parent_id != 0);
    buffer_add_text(out, ",\"kind\":" SERVER_KIND);
    begin_attributes(self, ended->began, ended->ended);
    add_call(self, ended->status, ended->grpc_status);
    if (!self->is_grpc) {
        add_string(out, "url.path", path_of(ended));
        add_text(out, "url.scheme", ended->forwarded->came_over_tls ? "https" : "http");
    }
    add_text(out, "client.address", ended->client);
    add_text(out, "again.service", ended->service);
    add_text(out, "again.route", ended->route);
    add_integer(out, "again.attempts", ended->call ? ended->call->attempts : 0);
    add_text(out, "again.reason", ended->call ? again_reason_name(ended->call->reason) : NULL);
    add_text(out, "again.problem", problem_name(ended->problem));
    add_text(out, "again.key_state", key_state_name(ended->key_state));
    int error = server_error(ended);
    end_attributes(out, error ? cause_label(error).text : NULL);
    if (history_wait(ended->history, 0))
        add_waits(self);
    buffer_add_text(out, "}");
}

/* ---- An attempt's span ---- */

/* An attempt that was called off has not failed. */
static bool is_client_error(const past_attempt *one)
{
    if (one->has_lost_race || one->failure == CAUSE_CANCELLED)
        return false;
    return one->failure || one->was_cut || one->status >= FIRST_ERROR_STATUS ||
           one->grpc_status > GRPC_OK;
}

static void add_endpoint(buffer *out, const endpoint *to)
{
    add_text(out, "server.address", to->origin.host);
    if (to->address.any.sa_family != AF_UNIX)
        add_integer(out, "server.port", strtol(to->origin.port, NULL, 10));
    add_text(out, "again.endpoint", health_name(to->health));
}

static void add_client_span(const writer *self, const past_attempt *one, size_t resends)
{
    buffer *out = self->out;
    add_identity(self, one->span_id, self->ended->forwarded->trace->span_id, false);
    buffer_add_text(out, ",\"kind\":" CLIENT_KIND);
    begin_attributes(self, one->began, one->ended);
    add_call(self, one->status, one->grpc_status);
    if (one->endpoint)
        add_endpoint(out, one->endpoint);
    if (resends > 0)
        add_integer(out, "http.request.resend_count", (int64_t)resends);
    if (one->is_hedge) {
        add_key(out, "again.hedge");
        buffer_add_text(out, "\"boolValue\":true}},");
    }
    label_text result = past_attempt_result(one);
    add_text(out, "again.result", result.text);
    end_attributes(out, is_client_error(one) ? result.text : NULL);
    buffer_add_text(out, "}");
}

size_t otlp_write_spans(const request_record *ended, buffer *out)
{
    const request *asked = ended->forwarded->request;
    writer self = {out, ended, standard_method(asked), asked->is_grpc, unix_offset()};
    add_server_span(&self);
    size_t count = 0;
    for (const past_attempt *one; (one = history_attempt(ended->history, count)); count++) {
        buffer_add_text(out, ",");
        add_client_span(&self, one, count);
    }
    return count + 1;
}

/* ---- An export ---- */

void otlp_write_opening(const fields *resource, buffer *out)
{
    buffer_add_text(out, "{\"resourceSpans\":[{\"resource\":{\"attributes\":[");
    for (field one = {0}; fields_next(resource, &one);) {
        buffer_add_text(out, "{\"key\":");
        json_add_text(out, span_of(one.name));
        buffer_add_text(out, ",\"value\":{\"stringValue\":");
        json_add_text(out, span_of(one.value));
        buffer_add_text(out, "}},");
    }
    end_list(out);
    buffer_add_text(out, "},\"scopeSpans\":[{\"scope\":{\"name\":\"again-proxy\"},\"spans\":[");
}

int64_t otlp_read_rejected(span answer)
{
    json_t *all = answer.size > 0 ? json_loadb(answer.data, answer.size, 0, NULL) : NULL;
    const json_t *count = json_object_get(json_object_get(all, "partialSuccess"), "rejectedSpans");
    int64_t rejected = json_is_string(count) ? strtoll(json_string_value(count), NULL, 10)
                                             : json_integer_value(count);
    json_decref(all);
    return rejected > 0 ? rejected : 0;
}
