/* Reads a fuzzer's input as one HTTP message: whole, byte by byte, and in uneven pieces. */
#ifndef TESTS_HTTP_STREAM_H
#define TESTS_HTTP_STREAM_H

#include "../support/strict_http.h"
#include "fuzz.h"
#include "http/forward.h"
#include "proto/http1_parser.h"
#include "proto/http1_writer.h"

/* It is small, so that short inputs reach it. */
enum { HEAD_LIMIT = 200 };

typedef struct reading {
    parser parser;
    request request;
    reply reply;
    parse_result result;
    bool has_head;
    size_t used;
    buffer body, written;
} reading;

typedef struct message_kind {
    void (*begin)(reading *self);
    /* Fills `written` with what the next hop would get. */
    void (*write)(reading *self);
    const char *(*read_strictly)(const char *data, size_t size, strict_message *out);
} message_kind;

static inline bool are_equal(span one, span other)
{
    return one.size == other.size && (one.size == 0 || !memcmp(one.data, other.data, one.size));
}

/* The piece gets memory of its own, so that a pointer which outlives it is caught. */
static inline void read_piece(reading *self, span piece)
{
    char *copy = malloc(piece.size);
    require(copy);
    span input = {memcpy(copy, piece.data, piece.size), piece.size}, data;
    if (!self->has_head) {
        self->result = parser_read_head(&self->parser, &input);
        self->has_head = self->result == PARSE_DONE;
    }
    if (self->has_head) {
        self->result = parser_read_body(&self->parser, &input, &data);
        buffer_add(&self->body, data.data, data.size);
    }
    require(self->result != PARSE_MORE || input.size == 0);
    self->used += piece.size - input.size;
    free(copy);
}

static inline void read_in_pieces(reading *self, const message_kind *kind, span input, size_t most)
{
    kind->begin(self);
    for (size_t seed = input.size; input.size > 0 && self->result == PARSE_MORE;) {
        seed = seed * 31 + (unsigned char)*input.data;
        size_t size = most == SIZE_MAX ? most : 1 + seed % most;
        read_piece(self, span_take(&input, size < input.size ? size : input.size));
    }
    if (self->result == PARSE_MORE && self->has_head && parser_ends_at_close(&self->parser))
        self->result = PARSE_DONE;
    if (self->result != PARSE_DONE)
        return;
    kind->write(self);
    buffer_add(&self->written, self->body.data, self->body.size);
    strict_message seen;
    require(!kind->read_strictly(self->written.data, self->written.size, &seen));
    require(are_equal((span){seen.body, seen.body_size}, buffer_span(&self->body)));
}

static inline bool is_too_long(problem found)
{
    return found == HEAD_TOO_LARGE || found == TARGET_TOO_LONG;
}

static inline void require_same(const reading *one, const reading *other)
{
    require(one->result == other->result && one->has_head == other->has_head);
    require(are_equal(buffer_span(&one->written), buffer_span(&other->written)));
    if (one->result == PARSE_DONE)
        require(one->used == other->used && one->parser.keeps_alive == other->parser.keeps_alive);
    /* A message that is both malformed and too long may be refused for either. */
    if (!is_too_long(one->parser.problem) && !is_too_long(other->parser.problem))
        require(one->parser.problem == other->parser.problem);
}

static inline void reading_clear(reading *self)
{
    parser_clear(&self->parser);
    request_clear(&self->request);
    reply_clear(&self->reply);
    buffer_clear(&self->body);
    buffer_clear(&self->written);
}

static inline void check_stream(const message_kind *kind, span input)
{
    static const size_t largest_pieces[] = {1, 7, 300};
    reading whole = {0};
    read_in_pieces(&whole, kind, input, SIZE_MAX);
    for (size_t i = 0; i < COUNT_OF(largest_pieces); i++) {
        reading cut = {0};
        read_in_pieces(&cut, kind, input, largest_pieces[i]);
        require_same(&whole, &cut);
        reading_clear(&cut);
    }
    reading_clear(&whole);
}

/* The input is also tried behind each of some valid starts, which chance would seldom find. */
static inline void check_behind(const message_kind *kind, const char *const *starts, span input)
{
    for (; *starts; starts++) {
        buffer joined = {0};
        buffer_add_text(&joined, *starts);
        buffer_add(&joined, input.data, input.size);
        check_stream(kind, buffer_span(&joined));
        buffer_clear(&joined);
    }
}

#endif
