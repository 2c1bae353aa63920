/* This file reads a head's lines. llhttp checks the fields that frame a request's body, and decodes
 * chunks. It is begun only for a message that needs it, with a fixed first line in place of the
 * real one. It is given one whole line at a time, always ending in CRLF, so that its versions
 * cannot differ on bare line feeds or on where the input was cut.
 *
 * A request is held to strict rules, since a proxy in front of us might read an ambiguous one in
 * another way. A reply is repaired where that is safe.
 *
 * Real servers pad a chunk's size with blanks, or end its line with a bare line feed, so a reply's
 * lines are tidied before llhttp gets them. That is safe, since the client gets our own framing. */
#include "proto/http1_parser.h"

#include "http/message.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

/* Each field is compared with the names in Connection, so that list has to be short. */
enum { LONGEST_CONNECTION_LIST = 1024, MOST_LENGTH_DIGITS = 18 };
/* A tiny field takes five times its size once it is parsed. So past this many bytes of fields, the
 * lines of a request's head are kept as they came until it ends. */
enum { MOST_PARSED_EARLY = 2 << 10 };
enum { FRAMING_FIELDS = FIELD_CONTENT_LENGTH | FIELD_TRANSFER_ENCODING };

/* ---- Bytes that wait ---- */

/* Thousands of clients may each be in the middle of a head. Buffers that grow would be partly
 * empty, and would leave holes in the heap as they move. Small blocks of one size do neither. */
enum { BLOCK_SIZE = 1000 };

typedef struct pile_block {
    struct pile_block *next;
    char bytes[BLOCK_SIZE];
} pile_block;

/* False if memory runs out. */
static bool pile_add(pile *self, span data)
{
    while (data.size > 0) {
        size_t used = self->size % BLOCK_SIZE, room = BLOCK_SIZE - used;
        if (used == 0) {
            pile_block *added = malloc(sizeof *added);
            if (!added)
                return false;
            added->next = NULL;
            *(self->last ? &self->last->next : &self->first) = added;
            self->last = added;
        }
        span piece = span_take(&data, data.size < room ? data.size : room);
        memcpy(self->last->bytes + used, piece.data, piece.size);
        self->size += piece.size;
    }
    return true;
}

static void pile_clear(pile *self)
{
    for (pile_block *one = self->first, *next; one; one = next) {
        next = one->next;
        free(one);
    }
    *self = (pile){0};
}

/* Empties the pile into one buffer, and adds `end`. */
static buffer pile_join(pile *self, span end)
{
    buffer whole = {0};
    buffer_reserve(&whole, self->size + end.size);
    for (const pile_block *one = self->first; one; one = one->next)
        buffer_add(&whole, one->bytes, one->next ? BLOCK_SIZE : self->size - whole.size);
    buffer_add(&whole, end.data, end.size);
    pile_clear(self);
    return whole;
}

/* ---- llhttp ---- */

static int on_chunk_header(llhttp_t *llhttp)
{
    parser *self = llhttp->data;
    self->data_left = llhttp->content_length;
    self->is_in_trailers = self->data_left == 0;
    return 0;
}

static int on_body(llhttp_t *llhttp, const char *data, size_t size)
{
    parser *self = llhttp->data;
    span *decoded = &self->body;
    if (size == 0)
        return 0;
    self->size = 0;
    if (decoded->size == 0)
        decoded->data = data;
    else
        memmove((char *)decoded->data + decoded->size, data, size);
    decoded->size += size;
    return 0;
}

static int on_message_end(llhttp_t *llhttp)
{
    ((parser *)llhttp->data)->is_complete = true;
    return HPE_PAUSED;
}

void parser_begin_request(parser *self, request *into, size_t head_limit)
{
    *self = (parser){.request = into, .limit = head_limit};
}

void parser_begin_reply(parser *self, reply *into, size_t head_limit, bool is_for_head)
{
    *self = (parser){.reply = into, .limit = head_limit, .has_body = !is_for_head};
}

void parser_clear(parser *self)
{
    pile_clear(&self->line_start);
    pile_clear(&self->postponed);
}

size_t parser_memory(const parser *self)
{
    size_t first_line = self->request->method ? strlen(self->request->target) : 0;
    return first_line + self->request->fields.records.room + self->request->trailers.records.room +
           self->line_start.size + self->postponed.size;
}

static problem feed(parser *self, const char *data, size_t size)
{
    llhttp_errno_t error = llhttp_execute(&self->llhttp, data, size);
    if (error == HPE_OK || error == HPE_PAUSED)
        return NO_PROBLEM;
    return error == HPE_INVALID_CONTENT_LENGTH || error == HPE_UNEXPECTED_CONTENT_LENGTH ||
                   error == HPE_INVALID_TRANSFER_ENCODING
               ? BAD_FRAMING
               : BAD_REQUEST;
}

static problem feed_line(parser *self, span line)
{
    problem found = line.size > 0 ? feed(self, line.data, line.size) : NO_PROBLEM;
    return found ? found : feed(self, "\r\n", 2);
}

static problem begin_llhttp(parser *self, llhttp_type_t type, const char *stand_in)
{
    static const llhttp_settings_t callbacks = {.on_chunk_header = on_chunk_header,
                                                .on_body = on_body,
                                                .on_message_complete = on_message_end};
    llhttp_init(&self->llhttp, type, &callbacks);
    self->llhttp.data = self;
    return feed(self, stand_in, strlen(stand_in));
}

/* Leaves the value in *line. The name is empty if there is no colon. */
static span take_name(span *line)
{
    const char *colon = memchr(line->data, ':', line->size);
    span name = span_take(line, colon ? (size_t)(colon - line->data) : 0);
    span_take(line, colon != NULL);
    return name;
}

static problem add_field(parser *self, fields *to, span name, span value)
{
    if (span_is(name, "Connection"))
        self->connection_size += value.size + 1;
    fields_add_spans(to, name, value);
    return self->connection_size > LONGEST_CONNECTION_LIST ? HEAD_TOO_LARGE : NO_PROBLEM;
}

static bool asks_to_keep_alive(const fields *all, bool is_http_1_0)
{
    if (!(all->present & FIELD_CONNECTION))
        return !is_http_1_0;
    return !fields_have_word(all, FIELD_CONNECTION, "close") &&
           (!is_http_1_0 || fields_have_word(all, FIELD_CONNECTION, "keep-alive"));
}

/* ---- A request's head ---- */

static problem read_request_line(parser *self, span line)
{
    int error = request_read_line(self->request, line);
    self->has_http2_preface = error && span_is(line, HTTP2_FIRST_LINE);
    return !error ? NO_PROBLEM : error == -ENOMEM ? OUT_OF_MEMORY : BAD_REQUEST;
}

static problem read_framing_field(parser *self, span line)
{
    bool is_first = !(self->request->fields.present & FRAMING_FIELDS);
    problem found = is_first ? begin_llhttp(self, HTTP_REQUEST, "POST / HTTP/1.1\r\n") : NO_PROBLEM;
    return found ? found : feed_line(self, line);
}

static problem read_request_field(parser *self, span line)
{
    span value = line, name = take_name(&value), trimmed = span_trimmed(value);
    if (!is_token(name)) /* also a folded line, and a blank before the colon */
        return BAD_REQUEST;
    /* Servers differ on what may follow the word, even on a blank. */
    if (span_is(name, "Transfer-Encoding") &&
        !(span_is(trimmed, "chunked") && trimmed.data + trimmed.size == line.data + line.size))
        return BAD_FRAMING;
    self->has_login |= is_connection_login(name, trimmed);
    problem found = NO_PROBLEM;
    if (span_is(name, "Content-Length") || span_is(name, "Transfer-Encoding"))
        found = read_framing_field(self, line);
    else if (has_control_character(value))
        found = BAD_REQUEST;
    return found ? found : add_field(self, &self->request->fields, name, value);
}

/* An upgrade to another version of HTTP, or to TLS, would let later requests pass the proxy unseen.
 */
static bool asks_for_upgrade(const request *asked)
{
    static const char *const refused[] = {"h2", "HTTP", "TLS"};
    const fields *all = &asked->fields;
    const char *offer = fields_get(all, FIELD_UPGRADE);
    if (!offer || (all->repeated & FIELD_UPGRADE) || asked->version == VERSION_1_0 ||
        !fields_have_word(all, FIELD_CONNECTION, "upgrade"))
        return false;
    for (; *(offer += strspn(offer, ", \t")); offer += strcspn(offer, ", \t"))
        for (size_t i = 0; i < COUNT_OF(refused); i++)
            if (strncasecmp(offer, refused[i], strlen(refused[i])) == 0)
                return false;
    return true;
}

static problem end_request_head(parser *self)
{
    request *asked = self->request;
    const fields *all = &asked->fields;
    unsigned framing = all->present & FRAMING_FIELDS;
    bool is_chunked = framing & FIELD_TRANSFER_ENCODING;
    bool is_http_1_0 = asked->version == VERSION_1_0;
    if (all->records.has_failed)
        return OUT_OF_MEMORY;
    self->is_complete = !framing;
    problem found = framing ? feed_line(self, (span){0}) : NO_PROBLEM;
    if (found)
        return found;
    uint64_t length = self->data_left = self->llhttp.content_length;
    asked->length = is_chunked ? UNKNOWN_LENGTH : length > INT64_MAX ? INT64_MAX : (int64_t)length;
    if ((all->repeated & framing) ||
        (is_chunked && (is_http_1_0 || framing != FIELD_TRANSFER_ENCODING)) ||
        (asked->length != 0 && request_is(asked, "HEAD")))
        return BAD_FRAMING;
    if (request_is(asked, "CONNECT"))
        return NO_TUNNELS;
    if ((all->repeated & FIELD_HOST) || (!(all->present & FIELD_HOST) && !is_http_1_0))
        return BAD_REQUEST;
    asked->has_body = framing && !request_is(asked, "HEAD");
    asked->is_upgrade = asks_for_upgrade(asked);
    asked->accepts_trailers = !is_http_1_0 && fields_have_word(all, FIELD_TE, "trailers");
    self->keeps_alive = asks_to_keep_alive(all, is_http_1_0);
    return request_settle_host(asked) ? NO_PROBLEM : BAD_REQUEST;
}

/* ---- A reply's head ---- */

/* The reason phrase is ignored, and may be missing. */
static problem read_status_line(parser *self, span line)
{
    const size_t version_size = strlen("HTTP/1.1 "), digits = 3;
    if (line.size < version_size + digits)
        return BAD_REQUEST;
    span version = span_take(&line, version_size), code = span_take(&line, digits);
    bool is_http_1_0 = memcmp(version.data, "HTTP/1.0 ", version_size) == 0;
    if ((!is_http_1_0 && memcmp(version.data, "HTTP/1.1 ", version_size) != 0) ||
        (line.size > 0 && *line.data != ' '))
        return BAD_REQUEST;
    int status = 0;
    for (size_t i = 0; i < digits; i++) {
        if (code.data[i] < '0' || code.data[i] > '9')
            return BAD_REQUEST;
        status = status * 10 + (code.data[i] - '0');
    }
    self->reply->status = status;
    self->reply->version = is_http_1_0 ? VERSION_1_0 : VERSION_1_1;
    return status < STATUS_CONTINUE ? BAD_REQUEST : NO_PROBLEM;
}

static problem read_reply_field(parser *self, span line)
{
    fields *all = &self->reply->fields;
    if (*line.data == ' ' || *line.data == '\t') {
        if (self->can_fold)
            fields_extend_last(all, line);
        return NO_PROBLEM;
    }
    span name = span_trimmed(take_name(&line));
    bool is_valid = is_token(name);
    self->can_fold = is_valid && !span_is(name, "Connection");
    return is_valid ? add_field(self, all, name, line) : NO_PROBLEM;
}

/* Some servers repeat the length. False unless all are the same number. */
static bool read_agreed_length(const fields *all, int64_t *length)
{
    for (field one = {0}; (all->present & FIELD_CONTENT_LENGTH) && fields_next(all, &one);) {
        for (const char *at = one.value; one.id == FIELD_CONTENT_LENGTH && *at;
             at += strspn(at, ", \t")) {
            size_t digits = strspn(at, "0123456789");
            int64_t number = 0;
            if (digits == 0 || digits > MOST_LENGTH_DIGITS)
                return false;
            while (digits-- > 0)
                number = number * 10 + (*at++ - '0');
            if (*length != UNKNOWN_LENGTH && *length != number)
                return false;
            *length = number;
        }
    }
    return true;
}

/* A server behind another proxy may say "chunked" twice and mean it once. */
static bool has_mixed_codings(const fields *all, const char *first)
{
    for (field one = {0}; (all->repeated & FIELD_TRANSFER_ENCODING) && fields_next(all, &one);)
        if (one.id == FIELD_TRANSFER_ENCODING && strcasecmp(one.value, first) != 0)
            return true;
    return false;
}

static problem end_reply_head(parser *self)
{
    static const char in_chunks[] = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    reply *answer = self->reply;
    const fields *all = &answer->fields;
    const char *coding = fields_get(all, FIELD_TRANSFER_ENCODING);
    bool is_chunked = coding && strcasecmp(coding, "chunked") == 0;
    answer->length = UNKNOWN_LENGTH;
    if (all->records.has_failed)
        return OUT_OF_MEMORY;
    if ((coding && !is_chunked && strcasecmp(coding, "identity") != 0) ||
        (coding && has_mixed_codings(all, coding)) ||
        (!is_chunked && !read_agreed_length(all, &answer->length)))
        return BAD_FRAMING;
    self->has_body &= status_allows_body(answer->status);
    self->keeps_alive = asks_to_keep_alive(all, answer->version == VERSION_1_0) &&
                        !(is_chunked && (all->present & FIELD_CONTENT_LENGTH));
    self->is_complete = !self->has_body || answer->length == 0;
    if (is_chunked && self->has_body)
        return begin_llhttp(self, HTTP_RESPONSE, in_chunks);
    self->data_left = answer->length == UNKNOWN_LENGTH ? UINT64_MAX : (uint64_t)answer->length;
    self->keeps_alive &= !parser_ends_at_close(self);
    return NO_PROBLEM;
}

/* ---- Lines ---- */

static parse_result result_of(parser *self, problem found, parse_result otherwise)
{
    self->problem = found;
    return found ? PARSE_FAILED : otherwise;
}

/* The line comes without its line feed. */
static parse_result read_line(parser *self, span line)
{
    if (line.size > 0 && line.data[line.size - 1] == '\r')
        line.size--;
    if (line.size == 0 && !self->has_first_line)
        return PARSE_MORE;
    if (line.size == 0)
        return result_of(self, self->request ? end_request_head(self) : end_reply_head(self),
                         PARSE_DONE);
    if (memchr(line.data, '\r', line.size) || memchr(line.data, '\0', line.size))
        return result_of(self, BAD_REQUEST, PARSE_MORE);
    bool is_first = !self->has_first_line;
    self->has_first_line = true;
    if (self->request)
        return result_of(self, (is_first ? read_request_line : read_request_field)(self, line),
                         PARSE_MORE);
    return result_of(self, (is_first ? read_status_line : read_reply_field)(self, line),
                     PARSE_MORE);
}

/* Another protocol, such as TLS, may never send a line feed. */
static bool may_begin_a_message(span start)
{
    return *start.data == '\r' || is_token((span){start.data, 1});
}

/* Takes the next line off *input, without its line feed. PARSE_MORE if its end has not come. After
 * PARSE_DONE, call drop_line once it has been used. */
static inline parse_result take_line(parser *self, span *input, span *line)
{
    const char *end = memchr(input->data, '\n', input->size);
    *line = span_take(input, end ? (size_t)(end - input->data) : input->size);
    self->size += line->size + span_take(input, end != NULL).size;
    if (self->size > self->limit)
        return result_of(self,
                         self->request && !self->has_first_line ? TARGET_TOO_LONG : HEAD_TOO_LARGE,
                         PARSE_MORE);
    if (!end)
        return result_of(self, pile_add(&self->line_start, *line) ? NO_PROBLEM : OUT_OF_MEMORY,
                         PARSE_MORE);
    if (self->line_start.size > 0) {
        self->line = pile_join(&self->line_start, *line);
        *line = buffer_span(&self->line);
    }
    return result_of(self, self->line.has_failed ? OUT_OF_MEMORY : NO_PROBLEM, PARSE_DONE);
}

static void drop_line(parser *self)
{
    if (self->line.size > 0)
        buffer_clear(&self->line);
}

static parse_result read_postponed_lines(parser *self)
{
    buffer lines = pile_join(&self->postponed, (span){0});
    parse_result result =
        result_of(self, lines.has_failed ? OUT_OF_MEMORY : NO_PROBLEM, PARSE_MORE);
    for (span rest = buffer_span(&lines); result == PARSE_MORE; span_take(&rest, 1)) {
        const char *end = memchr(rest.data, '\n', rest.size);
        result = read_line(self, span_take(&rest, (size_t)(end - rest.data)));
    }
    buffer_clear(&lines);
    return result;
}

static parse_result postpone_line(parser *self, span line)
{
    buffer *parsed = &self->request->fields.records;
    if (self->postponed.size == 0) /* they will not grow for a while, so their spare room can go */
        parsed->has_failed |= !buffer_resize(parsed, parsed->size);
    if (!pile_add(&self->postponed, line) || !pile_add(&self->postponed, (span){"\n", 1}))
        return result_of(self, OUT_OF_MEMORY, PARSE_MORE);
    bool ends_head = line.size == 0 || (line.size == 1 && *line.data == '\r');
    return ends_head ? read_postponed_lines(self) : PARSE_MORE;
}

parse_result parser_read_head(parser *self, span *input)
{
    parse_result result = PARSE_MORE;
    while (input->size > 0 && result == PARSE_MORE) {
        span line;
        bool is_start = !self->has_first_line && self->line_start.size == 0;
        result = take_line(self, input, &line);
        if (result == PARSE_MORE && is_start && !may_begin_a_message(line))
            return result_of(self, BAD_REQUEST, result);
        if (result != PARSE_DONE)
            return result;
        bool is_large = self->request && self->request->fields.records.size > MOST_PARSED_EARLY;
        result = is_large ? postpone_line(self, line) : read_line(self, line);
        drop_line(self);
    }
    if (result == PARSE_DONE)
        self->size = 0;
    return result;
}

/* ---- A body ---- */

static bool is_in_chunks(const parser *self)
{
    return self->llhttp.flags & F_CHUNKED;
}

static problem read_trailer(parser *self, span line)
{
    fields *all = self->request ? &self->request->trailers : &self->reply->trailers;
    span value = line, name = take_name(&value);
    if (!is_token(name) || has_control_character(value))
        return self->request ? BAD_FRAMING : NO_PROBLEM;
    if (may_be_trailer(name))
        fields_add_spans(all, name, value);
    return all->records.has_failed ? OUT_OF_MEMORY : NO_PROBLEM;
}

/* A chunk's size, the end of its data, or a trailer. The line comes without its line feed. */
static problem read_chunk_line(parser *self, span line)
{
    bool has_return = line.size > 0 && line.data[line.size - 1] == '\r';
    line.size -= has_return;
    if (self->request && (!has_return || memchr(line.data, '\r', line.size)))
        return BAD_FRAMING;
    if (self->is_in_trailers && line.size > 0)
        return read_trailer(self, line);
    for (size_t i = 1; self->reply && i < line.size; i++)
        if (line.data[i] && strchr("; \t\r", line.data[i]))
            line.size = i;
    return feed_line(self, line) ? BAD_FRAMING : NO_PROBLEM;
}

static span take_data(parser *self, span *input)
{
    size_t size = self->data_left < input->size ? (size_t)self->data_left : input->size;
    self->data_left -= size;
    return span_take(input, size);
}

static problem read_chunks(parser *self, span *input)
{
    problem found = NO_PROBLEM;
    while (!found && input->size > 0 && !self->is_complete) {
        span piece;
        if (self->data_left > 0) {
            piece = take_data(self, input);
            found = feed(self, piece.data, piece.size);
        } else if (take_line(self, input, &piece) == PARSE_DONE) {
            found = read_chunk_line(self, piece);
            drop_line(self);
        } else {
            found = self->problem;
        }
    }
    return found;
}

static void read_plain_body(parser *self, span *input)
{
    self->body = take_data(self, input);
    self->is_complete = self->data_left == 0;
}

parse_result parser_read_body(parser *self, span *input, span *data)
{
    *data = self->body = (span){0};
    if (self->is_complete || input->size == 0)
        return self->is_complete ? PARSE_DONE : PARSE_MORE;
    problem found = NO_PROBLEM;
    if (is_in_chunks(self))
        found = read_chunks(self, input);
    else
        read_plain_body(self, input);
    if (!found)
        *data = self->body;
    return result_of(self, found, self->is_complete ? PARSE_DONE : PARSE_MORE);
}

bool parser_ends_at_close(const parser *self)
{
    return self->reply && !self->is_complete && !is_in_chunks(self) &&
           self->reply->length == UNKNOWN_LENGTH;
}
