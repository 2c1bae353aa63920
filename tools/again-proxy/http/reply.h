/* An answer for a client, from the upstream, the store or the proxy itself. */
#ifndef PROXY_REPLY_H
#define PROXY_REPLY_H

#include "http/problem.h"
#include "http/request.h"

/* Zeroed, there is no reply. One whose fields ran out of memory is never sent. */
typedef struct reply {
    int status;
    problem problem;
    bool is_settled_by_hand; /* a replay of what an operator gave to again-keys */
    int64_t length;          /* of the whole body, even one that is not here, or UNKNOWN_LENGTH */
    fields fields, trailers;
    body body;
} reply;

/* `cause`, if not NULL, is added to the problem's detail. */
reply reply_from_problem(problem kind, const char *cause);
/* Takes over the text. */
reply reply_from_text(int status, const char *type, buffer *text);
/* Frees what *to held, and leaves *from empty. */
void reply_move(reply *to, reply *from);
void reply_clear(reply *self);

#endif
