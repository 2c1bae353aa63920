#include "route/header_pattern.h"

#include "flags.h"

#include <ctype.h>
#include <strings.h>

enum { LONGEST_HEADER_PATTERN = 256 };

bool read_header_pattern(char *text, char *why)
{
    const char *colon = strchr(text, ':');
    span name = span_trimmed((span){text, strcspn(text, ":")});
    span value = span_trimmed(span_of(colon ? colon + 1 : ""));
    if (strlen(text) > LONGEST_HEADER_PATTERN)
        return refuse_value(why, "match-header can have at most %d bytes", LONGEST_HEADER_PATTERN);
    if (!is_token(name) || memchr(name.data, '*', name.size))
        return refuse_value(why, "match-header needs one header's whole name, and perhaps a value, "
                                 "as in X-Job or \"X-Job: nightly*\"");
    if (colon && (value.size == 0 || has_control_character(value)))
        return refuse_value(why, "match-header needs one line of text after its colon; for any "
                                 "value, give the name alone");
    char *end = (char *)memmove(text, name.data, name.size) + name.size;
    if (colon) {
        *end++ = ':';
        end = (char *)memmove(end, value.data, value.size) + value.size;
    }
    *end = '\0';
    for (char *at = text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return true;
}

/* After a mismatch, only the latest star has to take one more character. */
static bool value_matches(const char *wanted, const char *value)
{
    const char *after_star = NULL, *star_end = NULL;
    while (*value) {
        if (*wanted == '*') {
            after_star = ++wanted;
            star_end = value;
        } else if ((unsigned char)*wanted == tolower((unsigned char)*value)) {
            wanted++;
            value++;
        } else if (after_star) {
            wanted = after_star;
            value = ++star_end;
        } else {
            return false;
        }
    }
    return !wanted[strspn(wanted, "*")];
}

bool header_pattern_matches(const char *text, const fields *all)
{
    size_t size = strcspn(text, ":");
    for (field one = {0}; fields_next(all, &one);)
        if (one.name_size == size && strncasecmp(one.name, text, size) == 0 &&
            (!text[size] || value_matches(text + size + 1, one.value)))
            return true;
    return false;
}
