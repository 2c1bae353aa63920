#include "http/trace.h"

/* Takes a field of `size` hex digits off the front of *text, and the dash after it if there is one.
 * The span is empty if the field is anything else. */
static span take_hex_field(const char **text, size_t size)
{
    span digits = {*text, strspn(*text, "0123456789abcdef")};
    char next = digits.data[digits.size];
    if (digits.size != size || (next != '-' && next != '\0'))
        return (span){"", 0};
    *text += size + (next == '-');
    return digits;
}

static bool is_valid_id(span id)
{
    return strspn(id.data, "0") < id.size;
}

/* W3C Trace Context: VERSION-TRACE-PARENT-FLAGS. Only versions after 00 may have more fields. */
span trace_id_of(const char *traceparent)
{
    const char *rest = traceparent ? traceparent : "";
    span version = take_hex_field(&rest, 2);
    if (!version.size || strncmp(version.data, "ff", 2) == 0)
        return (span){0};
    span trace = take_hex_field(&rest, 32);
    span parent = take_hex_field(&rest, 16);
    span flags = take_hex_field(&rest, 2);
    bool may_have_more = strncmp(version.data, "00", 2) != 0;
    if (is_valid_id(trace) && is_valid_id(parent) && flags.size &&
        (may_have_more || flags.data[flags.size] == '\0'))
        return trace;
    return (span){0};
}
