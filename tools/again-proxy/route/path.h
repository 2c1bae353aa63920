/* Normalises a request's path, so that patterns match it however it is spelled. */
#ifndef PROXY_PATH_H
#define PROXY_PATH_H

#include <stdbool.h>
#include <stddef.h>

/* Servers disagree on these points. An interpretation is a set of them, and 0 is the usual one. */
enum {
    PATH_KEEPS_ENCODED_SLASH = 1 << 0, /* %2F does not end a segment */
    PATH_ENDS_AT_NUL = 1 << 1,         /* at %00 */
    PATH_KEEPS_FRAGMENT = 1 << 2,      /* '#' is a character like any other */
    PATH_SPLITS_AT_BACKSLASH = 1 << 3,
    PATH_DROPS_PARAMETERS = 1 << 4, /* from ';' to the segment's end */
};

/* Decodes a target's path once, and resolves its dot segments and double slashes. `out` needs room
 * for the target up to its query. Returns the size of the result, which may hold NULs and does not
 * end with one. *ambiguities gets the points above that the target touches. */
size_t path_normalise(const char *target, unsigned interpretation, char *out,
                      unsigned *ambiguities);
/* Whether some server could resolve the target's path to a place above its root. */
bool path_may_leave_root(const char *target);

#endif
