#include "filter.h"

#include "flags.h"

#include <stdlib.h>
#include <string.h>

void filter_add_causes(filter *self, const char *list)
{
    char *copy = allocated(strdup(list)), *rest = copy;
    for (const char *cause; (cause = strsep(&rest, ","));) {
        size_t size = trim_space(&cause);
        if (size == 0 || size > AGAIN_KEY_CAUSE_MAX)
            die("--cause needs causes as `list` shows them, like 503,timeout, not \"%s\"", list);
        if (self->cause_count == MOST_CAUSES)
            die("--cause takes at most %d causes", MOST_CAUSES);
        memcpy(self->causes[self->cause_count++], cause, size);
    }
    free(copy);
    self->in_doubt_only = true;
}

bool filter_passes(const filter *self, const again_key_info *info)
{
    /* Times are shown to the millisecond, and one that is copied from a row must match that row. */
    again_ns claimed = info->claimed_at / AGAIN_MS(1);
    if (claimed < self->since / AGAIN_MS(1) || claimed > self->until / AGAIN_MS(1))
        return false;
    for (size_t i = 0; i < self->cause_count; i++)
        if (is_word(info->cause, self->causes[i]))
            return true;
    return self->cause_count == 0;
}
