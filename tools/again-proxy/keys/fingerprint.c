/* A multipart body is hashed twice: as it came, and without its boundary, which is new in each try.
 *
 * A delimiter is CRLF, two dashes and the boundary. At each one the hash is ended, and a new one
 * begins with a NUL and that digest. So the result covers every other byte and where the delimiters
 * were, and no bytes in a part can pass for a delimiter.
 *
 * A delimiter's only CR is its first byte. So when a match fails, no other can have begun inside
 * it, and the search never has to go back to an earlier piece of the body. */
#include "keys/fingerprint.h"

#include "http/fields.h"

#include <strings.h>

/* Reads a parameter's value, bare or quoted, and returns what follows it. *size may come out larger
 * than LONGEST_BOUNDARY, but no more than that is written. */
static const char *read_value(const char *at, char value[LONGEST_BOUNDARY], size_t *size)
{
    at += strspn(at, " \t");
    bool is_quoted = *at == '"';
    const char *ends = is_quoted ? "\"\r" : "; \t\r";
    *size = 0;
    for (at += is_quoted; *at && !strchr(ends, *at); at++, ++*size) {
        if (is_quoted && at[0] == '\\' && at[1] && at[1] != '\r')
            at++;
        if (*size < LONGEST_BOUNDARY)
            value[*size] = *at;
    }
    return at;
}

/* Returns its size, or 0. */
static size_t find_boundary(const char *content_type, char boundary[LONGEST_BOUNDARY])
{
    static const char wanted[] = "boundary";
    for (const char *at = strchr(content_type, ';'); at; at = strchr(at, ';')) {
        size_t name_size = strcspn(++at, "=;"), size;
        span name = span_trimmed((span){at, name_size});
        if (at[name_size] != '=')
            continue;
        at = read_value(at + name_size + 1, boundary, &size);
        if (name.size == strlen(wanted) && strncasecmp(name.data, wanted, name.size) == 0)
            return size <= LONGEST_BOUNDARY ? size : 0;
    }
    return 0;
}

static void begin_hash(hash *work, const char *method, const char *target)
{
    hash_begin(work);
    hash_add_text(work, method);
    hash_add_text(work, target);
}

void fingerprint_begin(fingerprint *self, const char *method, const char *target,
                       const char *content_type)
{
    static const char type[] = "multipart/", start[] = "\r\n--";
    *self = (fingerprint){0};
    begin_hash(&self->raw_hashing, method, target);
    if (!content_type || strncasecmp(content_type, type, strlen(type)) != 0)
        return;
    size_t size = find_boundary(content_type, stpcpy(self->delimiter, start));
    if (size == 0)
        return;
    self->delimiter_size = strlen(start) + size;
    /* The first delimiter needs no line break before it, so the body counts as following one. */
    self->matched = strlen("\r\n");
    begin_hash(&self->parts_hashing, method, target);
}

static void add_delimiter(fingerprint *self)
{
    digest before = hash_end(&self->parts_hashing);
    hash_begin(&self->parts_hashing);
    hash_add_text(&self->parts_hashing, "");
    hash_add(&self->parts_hashing, digest_span(&before));
    self->has_parts = true;
    self->matched = 0;
}

static void give_up_match(fingerprint *self)
{
    hash_add(&self->parts_hashing, (span){self->delimiter, self->matched});
    self->matched = 0;
}

/* How many bytes come before the first delimiter, or before what may begin one at the end. */
static size_t content_size(const fingerprint *self, span data)
{
    const char *found = memmem(data.data, data.size, self->delimiter, self->delimiter_size);
    if (!found) {
        size_t tail = data.size < self->delimiter_size ? data.size : self->delimiter_size - 1;
        found = memrchr(data.data + data.size - tail, '\r', tail);
    }
    return found ? (size_t)(found - data.data) : data.size;
}

void fingerprint_add_body(fingerprint *self, span data)
{
    hash_add(&self->raw_hashing, data);
    while (self->delimiter_size > 0 && data.size > 0) {
        if (self->matched == 0)
            hash_add(&self->parts_hashing, span_take(&data, content_size(self, data)));
        while (data.size > 0 && self->matched < self->delimiter_size &&
               *data.data == self->delimiter[self->matched]) {
            span_take(&data, 1);
            self->matched++;
        }
        if (self->matched == self->delimiter_size)
            add_delimiter(self);
        else if (data.size > 0)
            give_up_match(self);
    }
}

bool fingerprint_end(fingerprint *self)
{
    self->raw = hash_end(&self->raw_hashing);
    if (self->has_parts) {
        give_up_match(self);
        self->of_parts = hash_end(&self->parts_hashing);
    }
    return !self->raw_hashing.has_failed && !self->parts_hashing.has_failed;
}

void fingerprint_clear(fingerprint *self)
{
    hash_clear(&self->raw_hashing);
    hash_clear(&self->parts_hashing);
}
