/* Reads one request or one reply from bytes that may be cut at any point. */
#ifndef PROXY_HTTP1_PARSER_H
#define PROXY_HTTP1_PARSER_H

#include "http/message.h"

#include <llhttp.h>

typedef enum parse_result { PARSE_MORE, PARSE_DONE, PARSE_FAILED } parse_result;

/* Bytes that wait for the rest of their line or head. Zeroed, it is empty. */
typedef struct pile {
    struct pile_block *first, *last;
    size_t size;
} pile;

typedef struct parser {
    /* For its user to read. */
    problem problem;        /* after PARSE_FAILED, as if the message were a request */
    bool is_complete;       /* the message has ended, perhaps with its head */
    bool has_body;          /* a reply's status and its request's method allow one */
    bool keeps_alive;       /* another message may follow on the connection */
    bool has_http2_preface; /* in place of a request's first line */
    bool has_login; /* a request's credentials are of a kind that logs in its whole connection */

    llhttp_t llhttp;  /* zeroed until a message needs it */
    request *request; /* this or `reply` */
    reply *reply;
    pile line_start;    /* of a line whose end has not arrived */
    buffer line;        /* such a line once it is whole, while it is read */
    pile postponed;     /* whole lines of a large head that has not ended */
    size_t size, limit; /* of the head, and then of the framing between a body's bytes */
    size_t connection_size;
    bool has_first_line, can_fold;
    bool is_in_trailers;
    uint64_t data_left; /* of the current chunk, or of a body without chunks */
    span body;          /* decoded so far in this call */
} parser;

/* The parser must be zeroed or cleared, and *into empty. It is filled as the head is read. */
void parser_begin_request(parser *self, request *into, size_t head_limit);
void parser_begin_reply(parser *self, reply *into, size_t head_limit, bool is_for_head);
void parser_clear(parser *self);
/* What a request's unfinished head or trailers take. */
size_t parser_memory(const parser *self);

/* Both take what they use from the front of *input. */
parse_result parser_read_head(parser *self, span *input);
/* Removes the framing in place, so *input must be writable. *data is then the body's next bytes.
 * Trailers go into the message's `trailers`. */
parse_result parser_read_body(parser *self, span *input, span *data);
/* After the head: whether the body has no length or chunks, and so ends when the connection
 * does. */
bool parser_ends_at_close(const parser *self);

#endif
