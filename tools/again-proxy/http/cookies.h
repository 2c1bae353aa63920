/* The cookies of a request (RFC 6265). */
#ifndef PROXY_COOKIES_H
#define PROXY_COOKIES_H

#include "http/fields.h"

/* Both are without the blanks around them. A cookie with no equals sign has no name. */
typedef struct cookie {
    span name, value;
} cookie;

/* Takes the next cookie off the front of *header. False after the last. */
static inline bool cookie_next(const char **header, cookie *out)
{
    *header += strspn(*header, "; \t");
    span pair = {*header, strcspn(*header, ";")};
    *header += pair.size;
    const char *equals = memchr(pair.data, '=', pair.size);
    span rest = pair;
    out->name = span_trimmed(span_take(&rest, equals ? (size_t)(equals - pair.data) : 0));
    span_take(&rest, equals != NULL);
    out->value = span_trimmed(rest);
    return pair.size > 0;
}

#endif
