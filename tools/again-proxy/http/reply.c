#include "http/reply.h"

reply reply_from_text(int status, const char *type, buffer *text)
{
    reply made = {.status = status, .length = (int64_t)text->size};
    fields_add(&made.fields, "Content-Type", type);
    made.fields.records.has_failed |= text->has_failed;
    made.body = body_from_buffer(text);
    return made;
}

reply reply_from_problem(problem kind, const char *cause)
{
    buffer json = {0};
    problem_write_json(kind, cause, &json);
    reply made = reply_from_text(problem_status(kind), "application/problem+json", &json);
    made.problem = kind;
    problem_add_fields(kind, &made.fields);
    return made;
}

void reply_move(reply *to, reply *from)
{
    reply_clear(to);
    *to = *from;
    *from = (reply){0};
}

void reply_clear(reply *self)
{
    fields_clear(&self->fields);
    fields_clear(&self->trailers);
    body_clear(&self->body);
    *self = (reply){0};
}
