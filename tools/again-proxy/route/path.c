#include "route/path.h"

#include "flags.h"
#include "http/fields.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

/* The byte that an escape such as %2F at `text` stands for, or -1. */
static int escaped_byte(const char *text)
{
    if (text[0] != '%' || hex_value(text[1]) < 0 || hex_value(text[2]) < 0)
        return -1;
    return hex_value(text[1]) * 16 + hex_value(text[2]);
}

/* ---- Normalising ---- */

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

/* ---- Trigrams ---- */

/* For the sake of loose matches, letter case is ignored. */
static void add_trigram(trigram_set *set, const char *text)
{
    const uint32_t golden_ratio = 0x9E3779B1;
    uint32_t bytes = 0;
    for (size_t i = 0; i < 3; i++)
        bytes = bytes << 8 | (unsigned char)(text[i] | ' ');
    uint32_t hash = bytes * golden_ratio >> 24;
    set->bits[hash / 64] |= UINT64_C(1) << hash % 64;
}

trigram_set trigrams_of_path(const char *path, size_t size)
{
    trigram_set all = {0};
    for (size_t i = 0; i + 3 <= size; i++)
        add_trigram(&all, path + i);
    return all;
}

/* Those between the stars. A last slash is left out, since a loose match does without it. */
static trigram_set trigrams_of_pattern(const char *path, size_t size)
{
    trigram_set all = {0};
    size -= path[size - 1] == '/';
    for (size_t i = 0; i + 3 <= size; i++)
        if (!memchr(path + i, '*', 3))
            add_trigram(&all, path + i);
    return all;
}

/* ---- Matching ---- */

/* Some servers accept a method in any letter case, so a request must not escape its route by
 * changing the case. */
static bool matches_method(const pattern *self, const char *method)
{
    return !self->method || strcasecmp(self->method, method) == 0 ||
           (strcasecmp(method, "HEAD") == 0 && strcmp(self->method, "GET") == 0);
}

static inline bool is_same(const char *path, const char *part, size_t size, bool ignores_case)
{
    /* A path may hold a NUL, but a part does not. */
    return size == 0 ||
           (ignores_case ? strncasecmp(path, part, size) : memcmp(path, part, size)) == 0;
}

static const char *find_part(const char *at, const char *end, const char *part, size_t size,
                             bool ignores_case)
{
    if (!ignores_case)
        return memmem(at, (size_t)(end - at), part, size);
    for (; size <= (size_t)(end - at); at++)
        if ((*at | ' ') == (*part | ' ') && is_same(at, part, size, true))
            return at;
    return NULL;
}

/* Each part between two stars is matched at its first occurrence, which needs no backtracking. */
static inline bool matches_path(const pattern *self, const char *path, size_t size,
                                bool ignores_case)
{
    size_t prefix = self->prefix_size, suffix = self->suffix_size;
    if (prefix + suffix > size || (prefix == self->size && prefix != size) ||
        !is_same(path, self->path, prefix, ignores_case))
        return false;
    const char *parts_end = self->path + self->size - suffix;
    const char *at = path + prefix, *end = path + size - suffix;
    if (!is_same(end, parts_end, suffix, ignores_case))
        return false;
    for (const char *part = self->path + prefix + 1; part < parts_end;) {
        size_t part_size = (size_t)(strchr(part, '*') - part);
        at = find_part(at, end, part, part_size, ignores_case);
        if (!at)
            return false;
        at += part_size;
        part += part_size + 1;
    }
    return true;
}

static pattern without_last_slash(pattern self)
{
    if (self.size < 2 || self.path[self.size - 1] != '/')
        return self;
    if (self.prefix_size == self.size)
        self.prefix_size--;
    else
        self.suffix_size--;
    self.size--;
    return self;
}

static bool matches_path_loosely(const pattern *self, const char *path, size_t size)
{
    if (matches_path(self, path, size, true))
        return true;
    if (self->path[self->size - 1] == '*')
        return false;
    pattern bare = without_last_slash(*self);
    size -= size > 1 && path[size - 1] == '/';
    if (matches_path(&bare, path, size, true))
        return true;
    while (size > 0 && path[size - 1] != '.' && path[size - 1] != '/')
        size--;
    return size > 2 && path[size - 1] == '.' && matches_path(&bare, path, size - 1, true);
}

match_kind pattern_match(const pattern *self, const char *method, const char *path, size_t size)
{
    if (!matches_method(self, method))
        return MATCH_NONE;
    if (matches_path(self, path, size, false))
        return MATCH_EXACT;
    return matches_path_loosely(self, path, size) ? MATCH_LOOSE : MATCH_NONE;
}

/* Whether every request that has the later pattern's header has the earlier one's too. */
static bool covers_header(const pattern *earlier, const pattern *later)
{
    size_t size = earlier->header ? strlen(earlier->header) : 0;
    if (size == 0 || !later->header || strncmp(earlier->header, later->header, size) != 0)
        return size == 0;
    return !later->header[size] || (later->header[size] == ':' && !strchr(earlier->header, ':'));
}

static const pattern *pattern_find(const pattern *patterns, size_t count, const pattern *later,
                                   const char *path, size_t size)
{
    const char *method = later->method ? later->method : "*";
    for (size_t i = 0; i < count; i++)
        if (covers_header(&patterns[i], later) &&
            pattern_match(&patterns[i], method, path, size) == MATCH_EXACT)
            return &patterns[i];
    return NULL;
}

/* The later pattern's own text is used as a path. Only a star can match its stars, so an earlier
 * pattern that matches this text matches every path that the later one does. */
const pattern *pattern_find_shadow(const pattern *earlier, size_t count, const pattern *later)
{
    if (later->path[0] == '/')
        return pattern_find(earlier, count, later, later->path, later->size);
    /* The pattern begins with a star, and a real path with a slash. That slash is either matched by
     * the star, or is the one right after it. Both cases must be covered. */
    if (later->path[1] == '/' &&
        !pattern_find(earlier, count, later, later->path + 1, later->size - 1))
        return NULL;
    char rooted[LONGEST_PATTERN + 1] = "/";
    memcpy(rooted + 1, later->path, later->size);
    return pattern_find(earlier, count, later, rooted, later->size + 1);
}

/* ---- Reading ---- */

/* Each of these returns what is wrong, or NULL. */

static const char *take_method(char **text, pattern *out)
{
    char *word = *text;
    size_t size = strcspn(word, " \t");
    if (!word[size] || memchr(word, '/', size))
        return NULL;
    *text += size + strspn(word + size, " \t");
    word[size] = '\0';
    if (strcmp(word, "*") == 0)
        return NULL;
    if (is_word(word, "any") || is_word(word, "all"))
        return "names no method; for any method, give the path alone";
    for (char *at = word; *at; at++) {
        if (!isalnum((unsigned char)*at) && *at != '-' && *at != '_')
            return "needs one method before its path; for several, list a pattern for each";
        *at = (char)toupper((unsigned char)*at);
    }
    out->method = word;
    return NULL;
}

static const char *check_spelling(const char *path)
{
    if (*path != '/' && *path != '*')
        return "needs a path that begins with / or *, as in POST /orders/*; a comma in a path is "
               "written %2C";
    if (strpbrk(path, "?#"))
        return "can never match, since a path is compared without its query or fragment";
    if (strpbrk(path, " \t\r\n"))
        return "has a space in its path; put a comma between patterns, or write %20";
    if (strpbrk(path, "{}<>") || strstr(path, "/:"))
        return "seems to have a placeholder; write * for it, or percent-encode the character";
    return NULL;
}

/* In place. A run of stars becomes one. */
static const char *decode(char *path)
{
    char *to = path;
    for (const char *at = path; *at; at++) {
        int escaped = escaped_byte(at);
        if (escaped == '\0' || escaped == '*')
            return "cannot have %00 or %2A; let a * match it";
        if (escaped >= 0) {
            *to++ = (char)escaped;
            at += 2;
        } else if (*at != '*' || at[1] != '*') {
            *to++ = *at;
        }
    }
    *to = '\0';
    return NULL;
}

static const char *check_segments(const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        size_t dots = strspn(slash + 1, ".");
        char next = slash[1 + dots];
        if (dots <= 2 && (next == '/' || (dots > 0 && !next)))
            return "can never match, since a path is compared with its dot segments and double "
                   "slashes resolved";
    }
    return NULL;
}

static void set_path(pattern *self, const char *path)
{
    const char *last_star = strrchr(path, '*');
    self->path = path;
    self->size = strlen(path);
    self->trigrams = trigrams_of_pattern(path, self->size);
    self->prefix_size = strcspn(path, "*");
    self->suffix_size = last_star ? strlen(last_star + 1) : 0;
}

bool read_pattern(char *text, pattern *out, char *why)
{
    char original[LONGEST_PATTERN + 1];
    size_t size = strlen(text);
    if (size > LONGEST_PATTERN)
        return refuse_value(why, "a pattern can have at most %d bytes", LONGEST_PATTERN);
    memcpy(original, text, size + 1);
    *out = (pattern){0};
    const char *mistake = take_method(&text, out);
    if (!mistake)
        mistake = check_spelling(text);
    if (!mistake)
        mistake = decode(text);
    if (!mistake)
        mistake = check_segments(text);
    if (mistake)
        return refuse_value(why, "the pattern \"%.200s\" %s", original, mistake);
    set_path(out, text);
    return true;
}
