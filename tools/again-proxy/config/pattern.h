/* A route's pattern: perhaps a method, and a path in which '*' stands for any characters. */
#ifndef PROXY_PATTERN_H
#define PROXY_PATTERN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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
    size_t size;
    size_t prefix_size, suffix_size; /* before the first star, and after the last */
    size_t route;                    /* its index in the settings' routes */
} pattern;

/* The byte that an escape such as %2F at `text` stands for, or -1. */
int escaped_byte(const char *text);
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

/* The path is a normalised one. */
match_kind pattern_match(const pattern *self, const char *method, const char *path, size_t size);
/* One of the `earlier` patterns, if together they leave no request for `later`. Otherwise NULL. */
const pattern *pattern_find_shadow(const pattern *earlier, size_t count, const pattern *later);

#endif
