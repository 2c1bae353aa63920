/* The proxy cannot know how the upstream reads a path. One server takes /Pay/, /pay;a and
 * /x/..%2Fpay for /pay, and another does not. So every reading is tried. If they lead to different
 * routes, the strictest applies, so that no spelling avoids a rule. It then applies with its
 * cautious rules, so that no spelling borrows a route's leave to repeat a write. */
#include "route/router.h"

#include "route/header_pattern.h"
#include "route/path.h"
#include "say.h"

#include <stdlib.h>
#include <string.h>

typedef struct search {
    const settings *settings;
    const char *method;
    const fields *headers;
    size_t best; /* the index of a route, or NO_ROUTE */
    bool is_disputed;
} search;

#define NO_ROUTE SIZE_MAX

static const route *route_at(const settings *self, size_t index)
{
    return index < self->route_count ? &self->routes[index] : &self->default_route;
}

static unsigned strictness_of(const route *rules, const char *method)
{
    const bool in_order_of_weight[] = {route_requires_key(rules, method),
                                       route_takes_keys(rules, method),
                                       !rules->cautious->is_idempotent,
                                       !rules->cautious->upstream_dedupes,
                                       rules->rate.has_settings,
                                       rules->concurrency > 0,
                                       rules->has_concurrency};
    unsigned strictness = 0;
    for (size_t i = 0; i < COUNT_OF(in_order_of_weight); i++)
        strictness = strictness << 1 | in_order_of_weight[i];
    return strictness;
}

static bool beats_best(const search *self, size_t index)
{
    const route *one = route_at(self->settings, index),
                *best = route_at(self->settings, self->best);
    unsigned own = strictness_of(one, self->method), to_beat = strictness_of(best, self->method);
    if (own != to_beat)
        return own > to_beat;
    return one->max_body != best->max_body ? one->max_body < best->max_body : index < self->best;
}

static void consider(search *self, size_t index)
{
    if (self->best == NO_ROUTE) {
        self->best = index;
    } else if (index != self->best) {
        self->is_disputed = true;
        self->best = beats_best(self, index) ? index : self->best;
    }
}

/* The first pattern that matches exactly gives a route, and so does each one before it that matches
 * loosely. But a path that a pattern spells out in full is that pattern's alone, however like an
 * earlier one it is. */
static void consider_path(search *self, const char *path, size_t size)
{
    const search before = *self;
    const trigram_set trigrams = trigrams_of_path(path, size);
    const pattern *one = self->settings->patterns, *end = one + self->settings->pattern_count;
    for (; one < end; one++) {
        if (!pattern_may_match(one, &trigrams))
            continue;
        match_kind kind = pattern_match(one, self->method, path, size);
        if (kind != MATCH_NONE && one->header &&
            !header_pattern_matches(one->header, self->headers))
            continue;
        if (kind == MATCH_EXACT && one->prefix_size == one->size)
            *self = before;
        if (kind != MATCH_NONE)
            consider(self, one->route);
        if (kind == MATCH_EXACT)
            return;
    }
    consider(self, self->settings->route_count);
}

/* `path` is room for the target. */
static void consider_readings(search *self, const char *target, char *path)
{
    unsigned ambiguities, more;
    consider_path(self, path, path_normalise(target, 0, path, &ambiguities));
    if (!ambiguities)
        return;
    /* The usual interpretation stops at a fragment, which may hold more ambiguities. */
    path_normalise(target, PATH_KEEPS_FRAGMENT, path, &ambiguities);
    for (unsigned interpretation = 1; interpretation <= ambiguities; interpretation++)
        if (!(interpretation & ~ambiguities))
            consider_path(self, path, path_normalise(target, interpretation, path, &more));
}

size_t router_find(const settings *self, const char *method, const char *target,
                   const fields *headers, const route **rules)
{
    enum { ORDINARY_SIZE = 4096 };
    *rules = &self->default_route;
    if (self->route_count == 0)
        return 0;
    char ordinary[ORDINARY_SIZE];
    size_t size = (size_t)(strchrnul(target, '?') - target);
    char *path = size <= sizeof ordinary ? ordinary : malloc(size);
    if (!path)
        return SIZE_MAX;
    search found = {.settings = self, .method = method, .headers = headers, .best = NO_ROUTE};
    consider_readings(&found, target, path);
    if (path != ordinary)
        free(path);
    const route *chosen = route_at(self, found.best);
    *rules = found.is_disputed ? chosen->cautious : chosen;
    return found.best;
}
