/* Which keys `list` shows. */
#ifndef KEYS_TOOL_FILTER_H
#define KEYS_TOOL_FILTER_H

#include <again/keys.h>

enum { MOST_CAUSES = 32 };

typedef struct filter {
    bool in_doubt_only;
    again_ns since, until; /* bounds on the time of the claim, which both count as inside */
    char causes[MOST_CAUSES][AGAIN_KEY_CAUSE_MAX + 1];
    size_t cause_count; /* with none, any cause passes */
} filter;

/* Adds causes that are separated by commas. Ends the program if one cannot be a cause. */
void filter_add_causes(filter *self, const char *list);
/* It leaves the state to the store, which has an index for keys in doubt. */
bool filter_passes(const filter *self, const again_key_info *info);

#endif
