#include "headers.h"

#include "flags.h"

#include <stdlib.h>
#include <string.h>

static void append(void *stream, const void *bytes, size_t size)
{
    if (size > 0 && fwrite(bytes, 1, size, stream) != size)
        die("out of memory");
}

static char *trimmed_copy(const char *text, size_t size)
{
    char *whole = allocated(strndup(text, size));
    const char *start = whole;
    size = trim_space(&start);
    memmove(whole, start, size);
    whole[size] = '\0';
    return whole;
}

static void begin(headers *self, bool is_settled_by_hand)
{
    self->stream = allocated(open_memstream(&self->record, &self->size));
    reply_record_begin((record_writer){append, self->stream}, is_settled_by_hand);
}

static again_bytes end(headers *self, again_bytes body)
{
    reply_record_begin_trailers((record_writer){append, self->stream});
    reply_record_end_head((record_writer){append, self->stream}, (again_bytes){0});
    append(self->stream, body.data, body.size);
    if (fclose(self->stream) != 0)
        die("out of memory");
    self->stream = NULL;
    return (again_bytes){self->record, self->size};
}

/* No message quotes the value, which may be a credential. */
void headers_add(headers *self, const char *line)
{
    const char *colon = strchr(line, ':');
    if (!colon)
        die("--header needs a colon, as in 'Location: /orders/17'");
    char *name = trimmed_copy(line, (size_t)(colon - line));
    char *value = trimmed_copy(colon + 1, strlen(colon + 1));
    const char *mistake = is_word(name, "via") ? "that field marks an upstream's own reply"
                                               : reply_record_field_mistake(name, value);
    if (mistake)
        die("--header '%s' is refused: %s", name, mistake);
    if (!self->stream)
        begin(self, true);
    reply_record_add_field((record_writer){append, self->stream}, name, value);
    self->has_type |= is_word(name, "content-type");
    free(name);
    free(value);
}

again_bytes headers_finish(headers *self, again_bytes body)
{
    record_writer out = {append, self->stream};
    const char *type = reply_record_guess_type(body);
    if (type && !self->has_type)
        reply_record_add_field(out, "Content-Type", type);
    return end(self, body);
}

again_bytes headers_copy_without_cookies(headers *self, reply_record reply)
{
    begin(self, reply.is_settled_by_hand);
    for (const char *name, *value; reply_record_next_field(&reply, &name, &value);)
        reply_record_add_field((record_writer){append, self->stream}, name, value);
    return end(self, reply.body);
}
