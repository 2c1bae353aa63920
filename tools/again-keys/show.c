#include "show.h"

#include "headers.h"
#include "json.h"
#include "reply_record.h"
#include "request_note.h"
#include "run/output_record.h"
#include "run/run_key.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *show_state_name(again_key_state state)
{
    if (state == AGAIN_KEY_REPLAY)
        return "completed";
    return state == AGAIN_KEY_BUSY ? "busy" : "in-doubt";
}

static void put_base64(again_bytes bytes)
{
    unsigned char *text = allocated(malloc(bytes.size / 3 * 4 + 5));
    EVP_EncodeBlock(text, bytes.data, (int)bytes.size);
    printf(",\"result_base64\":\"%s\"", text);
    free(text);
}

void show_json_member(FILE *out, const char *name, const char *text)
{
    if (!text || !*text)
        return;
    fprintf(out, ",\"%s\":", name);
    put_json_text(out, text, strlen(text));
}

void show_note_as_json(FILE *out, const char *note)
{
    request_note request;
    request_note_read(note, &request);
    show_json_member(out, "note", note);
    show_json_member(out, "method", request.method);
    show_json_member(out, "path", request.path);
    show_json_member(out, "request_id", request.id);
    show_json_member(out, "trace_id", request.trace);
    show_json_member(out, "scope_name", request.scope_name);
}

static void put_result_members(again_bytes result)
{
    printf(",\"result\":");
    put_json_text(stdout, result.data, result.size);
    if (!is_utf8(result.data, result.size))
        put_base64(result);
}

/* Nobody can tell where the cookies are in a damaged reply, so none of it is shown. */
static void put_result_as_json(const again_key_info *info, again_bytes result)
{
    reply_record record;
    bool is_whole = reply_record_read(result, &record);
    if (!is_whole && is_proxy_key(info, &result)) {
        printf(",\"result_damaged\":true");
    } else if (is_whole && record.cookies.size > 0) {
        headers copy = {0};
        put_result_members(headers_copy_without_cookies(&copy, record));
        free(copy.record);
    } else {
        put_result_members(result);
    }
}

void show_as_json(const again_key_info *info, const again_bytes *result)
{
    printf("{\"scope\":");
    put_json_text(stdout, info->scope, strlen(info->scope));
    printf(",\"key\":");
    put_json_text(stdout, info->key, strlen(info->key));
    printf(",\"state\":\"%s\",\"fence\":%" PRIu64 ",\"claimed_at\":\"%s\",\"expires_at\":\"%s\"",
           show_state_name(info->state), info->fence, timestamp_text(info->claimed_at).text,
           timestamp_text(info->expires_at).text);
    show_json_member(stdout, "cause", info->cause);
    show_note_as_json(stdout, info->note);
    if (info->state == AGAIN_KEY_REPLAY)
        printf(",\"code\":%" PRId32 ",\"result_kept\":%s", info->code,
               info->result_size >= 0 ? "true" : "false");
    if (info->result_size >= 0)
        printf(",\"result_size\":%" PRId64, info->result_size);
    if (result)
        put_result_as_json(info, *result);
    printf("}");
}

static void put_name(const char *before, const char *name, const char *after)
{
    printf("%s", before);
    put_plain_text(stdout, name, strlen(name));
    printf("%s", after);
}

static void put_part(const char *before, const char *part, const char *after)
{
    if (*part)
        put_name(before, part, after);
}

static void put_note_in_full(const char *note)
{
    request_note request;
    if (request_note_read(note, &request)) {
        put_part("method:   ", request.method, "\n");
        put_part("path:     ", request.path, "\n");
        put_part("request:  ", request.id, "\n");
        put_part("trace:    ", request.trace, "\n");
        put_part("caller:   ", request.scope_name, "\n");
    } else if (*note) {
        put_name("note:     ", note, "\n");
    }
}

/* The body comes last and keeps its line feeds. Every other control character is escaped. */
static void put_as_http(int32_t code, reply_record *record)
{
    printf("reply:    %s\n\nHTTP/1.1 %d\n",
           record->is_settled_by_hand ? "settled by hand" : "from the upstream",
           reply_record_status(code));
    for (const char *name, *value; reply_record_next_field(record, &name, &value);) {
        put_name("", name, ": ");
        put_name("", value, "\n");
    }
    printf("\n");
    const char *body = record->body.data;
    for (size_t at = 0, size; at < record->body.size; at += size + 1) {
        const char *end = memchr(body + at, '\n', record->body.size - at);
        size = end ? (size_t)(end - body) - at : record->body.size - at;
        put_plain_text(stdout, body + at, size);
        printf("\n");
    }
}

static void put_piece(int stream, again_bytes piece, void *unused)
{
    (void)unused;
    printf("%s:   ", stream == STDOUT_FILENO ? "stdout" : "stderr");
    put_plain_text(stdout, piece.data, piece.size);
    printf("\n");
}

static void put_output(again_bytes result)
{
    output_kind kind = output_record_read(result, put_piece, NULL);
    if (kind != OUTPUT_WHOLE)
        printf("result:   (%s)\n", kind == OUTPUT_TOO_LARGE ? "too large to keep" : "damaged");
}

void show_in_full(const again_key_info *info, const again_bytes *result)
{
    put_name("key:      ", info->key, "\n");
    put_name("scope:    ", info->scope, "\n");
    put_note_in_full(info->note);
    printf("state:    %s\nfence:    %" PRIu64 "\nclaimed:  %s\n", show_state_name(info->state),
           info->fence, timestamp_text(info->claimed_at).text);
    if (info->state != AGAIN_KEY_REPLAY) {
        put_part("cause:    ", info->cause, "\n");
        printf("lease:    until %s\n", timestamp_text(info->expires_at).text);
        return;
    }
    printf("expires:  %s\ncode:     %" PRId32 "\n",
           info->expires_at == AGAIN_UNLIMITED ? "never" : timestamp_text(info->expires_at).text,
           info->code);
    reply_record record;
    if (!result) {
        puts("result:   (not kept: it has expired, or there was none)");
    } else if (is_run_key(info)) {
        put_output(*result);
    } else if (!is_proxy_key(info, result)) {
        printf("result:   ");
        put_plain_text(stdout, result->data, result->size);
        printf("\n");
    } else if (reply_record_read(*result, &record)) {
        put_as_http(info->code, &record);
    } else {
        puts("result:   (a damaged reply)");
    }
}

static const char heading_start[] = "STATE      CLAIMED                   SCOPE\tKEY";

void show_heading(void)
{
    printf("%s\tMETHOD\tPATH\tREQUEST-ID\tDETAILS\n", heading_start);
}

bool show_is_heading(const char *line)
{
    return strncmp(line, heading_start, strlen(heading_start)) == 0;
}

enum { ROW_PREFIX_ROOM = 64 };

static void write_row_prefix(char prefix[ROW_PREFIX_ROOM], const again_key_info *info)
{
    snprintf(prefix, ROW_PREFIX_ROOM, "%-9s  %s  ", show_state_name(info->state),
             timestamp_text(info->claimed_at).text);
}

/* Scripts count the first five columns, so those are there even when empty. The rest have labels.
 */
void show_as_row(const again_key_info *info)
{
    char prefix[ROW_PREFIX_ROOM];
    request_note request;
    write_row_prefix(prefix, info);
    put_name(prefix, info->scope, "\t");
    put_name("", info->key, "\t");
    put_name("", request_note_read(info->note, &request) ? request.method : info->note, "\t");
    put_name("", request.path, "\t");
    put_name("", request.id, "\t");
    printf(ROW_FENCE_LABEL "%" PRIu64, info->fence);
    put_part("\t" ROW_CAUSE_LABEL, info->cause, "");
    if (info->state == AGAIN_KEY_REPLAY && info->result_size < 0)
        printf("\tresult=not-kept");
    put_part("\ttrace=", request.trace, "");
    put_part("\tcaller=", request.scope_name, "");
    printf("\n");
}

bool show_row_prefix_fits(const char *row, const again_key_info *info)
{
    char prefix[ROW_PREFIX_ROOM];
    write_row_prefix(prefix, info);
    return strncmp(row, prefix, strlen(prefix)) == 0;
}

size_t show_row_prefix_size(const char *line)
{
    /* A 'w' stands for a character of the state, and a '0' for a digit. */
    static const char shape[] = "wwwwwwwww  0000-00-00T00:00:00.000Z  ";
    for (size_t i = 0; shape[i]; i++) {
        const char *allowed = shape[i] == 'w'   ? "abcdefghijklmnopqrstuvwxyz- "
                              : shape[i] == '0' ? "0123456789"
                                                : NULL;
        if (!line[i] || (allowed ? !strchr(allowed, line[i]) : line[i] != shape[i]))
            return 0;
    }
    return strlen(shape);
}
