#include "route/path.h"

#include "config/pattern.h"
#include "http/fields.h"

#include <string.h>

/* This stands for a slash that is part of a segment. No pattern has a NUL, so only
 * a star matches it, as with a server that routes before it decodes. */
enum { SLASH_IN_SEGMENT = '\0' };

/* Drops the last segment if it is "." or "..", and with ".." the one before it too. */
static size_t resolve_dots(const char *path, size_t size)
{
    if (size >= 2 && path[size - 1] == '.' && path[size - 2] == '/')
        return size - 1;
    if (size < 3 || path[size - 1] != '.' || path[size - 2] != '.' || path[size - 3] != '/')
        return size;
    size -= 3;
    while (size > 0 && path[size - 1] != '/')
        size--;
    return size ? size : 1;
}

static unsigned ambiguity_of(int byte, bool is_escaped)
{
    switch (byte) {
    case '/':
        return is_escaped ? PATH_KEEPS_ENCODED_SLASH : 0;
    case '\0':
        return PATH_ENDS_AT_NUL;
    case '#':
        return is_escaped ? 0 : PATH_KEEPS_FRAGMENT;
    case '\\':
        return PATH_SPLITS_AT_BACKSLASH;
    case ';':
        return PATH_DROPS_PARAMETERS;
    default:
        return 0;
    }
}

size_t path_normalise(const char *target, unsigned interpretation, char *out, unsigned *ambiguities)
{
    static const bool is_special[256] = {
        ['/'] = true, ['%'] = true, ['#'] = true, ['\\'] = true, [';'] = true};
    size_t size = 0;
    unsigned found = 0;
    for (const char *at = target; *at && *at != '?'; at++) {
        if (!is_special[(unsigned char)*at]) {
            out[size++] = *at;
            continue;
        }
        int escaped = escaped_byte(at);
        int byte = escaped < 0 ? (unsigned char)*at : escaped;
        at += escaped < 0 ? 0 : 2;
        unsigned ambiguity = ambiguity_of(byte, escaped >= 0);
        if (ambiguity) {
            found |= ambiguity;
            bool is_chosen = interpretation & ambiguity;
            if (is_chosen ? ambiguity == PATH_ENDS_AT_NUL : ambiguity == PATH_KEEPS_FRAGMENT)
                break;
            if (is_chosen && ambiguity == PATH_DROPS_PARAMETERS) {
                at += strcspn(at + 1, "/?");
                continue;
            }
            if (is_chosen && ambiguity == PATH_KEEPS_ENCODED_SLASH)
                byte = SLASH_IN_SEGMENT;
            if (is_chosen && ambiguity == PATH_SPLITS_AT_BACKSLASH)
                byte = '/';
        }
        if (byte == '/')
            size = resolve_dots(out, size);
        if (byte != '/' || size == 0 || out[size - 1] != '/')
            out[size++] = (char)byte;
    }
    *ambiguities = found;
    return resolve_dots(out, size);
}

/* ---- Leaving the root ---- */

static int take_decoded(const char **at)
{
    int escaped = escaped_byte(*at), plain = (unsigned char)**at;
    *at += escaped >= 0 ? 3 : plain != '\0';
    return escaped >= 0 ? escaped : plain;
}

/* A gateway and the server behind it may each decode the path. */
static int take_twice_decoded(const char **at)
{
    int byte = take_decoded(at);
    if (byte != '%')
        return byte;
    const char *after = *at;
    int high = hex_value((char)take_decoded(&after)), low = hex_value((char)take_decoded(&after));
    if (high < 0 || low < 0)
        return byte;
    *at = after;
    return high * 16 + low;
}

/* The least that a segment adds to the path's depth on any server. The segment is cut into pieces
 * wherever a server might cut it. Each piece that might be ".." counts against it, and it counts as
 * a level only if there is none and it begins with a name. */
static int least_depth_of(const char *at, const char *end)
{
    int climbs = 0, dots = 0;
    bool is_first = true, has_only_dots = true, begins_with_name = false;
    for (bool is_over = false; !is_over;) {
        is_over = at >= end;
        int byte = is_over ? '/' : take_twice_decoded(&at);
        if (byte == '.') {
            dots++;
            continue;
        }
        bool ends_piece = byte == '/' || byte == '\\';
        bool ends_name = ends_piece || byte == ';' || byte == '#' || byte == '?' || byte <= ' ';
        climbs += has_only_dots && ends_name && dots == 2;
        begins_with_name |= is_first && (!ends_name || dots > 2);
        is_first = false;
        has_only_dots = ends_piece;
        dots = 0;
    }
    return climbs ? -climbs : begins_with_name;
}

bool path_may_leave_root(const char *target)
{
    if (!strchr(target, '%') && !strstr(target, ".."))
        return false;
    int depth = 0;
    for (const char *at = target; *at == '/' && depth >= 0;) {
        const char *segment = at + 1;
        at = segment + strcspn(segment, "/?");
        depth += least_depth_of(segment, at);
    }
    return depth < 0;
}
