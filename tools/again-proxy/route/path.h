/* A request's path, and the patterns by which a route names paths. Both are normalised, so that a
 * pattern matches a path however either is spelled. */
#ifndef PROXY_PATH_H
#define PROXY_PATH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- Paths ---- */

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

/* ---- Patterns: perhaps a method, and a path in which '*' stands for any characters ---- */

enum { LONGEST_PATTERN = 1024 };

/* The hashes of a text's runs of three bytes. A path can match a pattern only if it has all of the
 * pattern's, which rules out most patterns in a few instructions each. */
typedef struct trigram_set {
    uint64_t bits[256 / 64];
} trigram_set;

typedef struct pattern {
    trigram_set trigrams;
    const char *method; /* in upper case, or NULL for any */
    const char *path;   /* decoded */
    const char *header; /* that its route also needs, as in header_pattern.h; or NULL */
    size_t size;
    size_t prefix_size, suffix_size; /* before the first star, and after the last */
    size_t route;                    /* its index in the settings' routes */
} pattern;

/* It rewrites `text`, which has no space around it and must outlive the pattern. It fails as the
 * read functions of flags.h do. */
bool read_pattern(char *text, pattern *out, char *why);

trigram_set trigrams_of_path(const char *path, size_t size);

static inline bool pattern_may_match(const pattern *self, const trigram_set *path)
{
    const uint64_t *needed = self->trigrams.bits, *has = path->bits;
    return !((needed[0] & ~has[0]) | (needed[1] & ~has[1]) | (needed[2] & ~has[2]) |
             (needed[3] & ~has[3]));
}

/* A loose match needs a server that ignores letter case, a last slash or a suffix such as .json. */
typedef enum match_kind { MATCH_NONE, MATCH_LOOSE, MATCH_EXACT } match_kind;

/* The path is a normalised one. The header is left to the caller. */
match_kind pattern_match(const pattern *self, const char *method, const char *path, size_t size);
/* One of the `earlier` patterns, if together they leave no request for `later`. Otherwise NULL. */
const pattern *pattern_find_shadow(const pattern *earlier, size_t count, const pattern *later);

#endif
