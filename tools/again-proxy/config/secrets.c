#include "config/secrets.h"

#include "flags.h"
#include "store.h"

#include <string.h>

const char *misplaced_secret(const setting *row, const char *text)
{
    if (row->kind != &store_kind && store_may_be_in(text))
        return "a store's URI";
    bool has_fleet_url = strcasestr(text, "redis://") || strcasestr(text, "rediss://") ||
                         strcasestr(text, "valkey://");
    return has_fleet_url && row->kind != &secret_url_kind ? "a fleet's URL" : NULL;
}

/* A long message may have been cut short, so its last quotation mark ends the value only if the
 * value has none of its own. */
void hide_quoted_value(char *message, const char *value)
{
    char *first = strchr(message, '"'), rest[WHY_SIZE];
    if (!first)
        return;
    const char *last = value && strchr(value, '"') ? NULL : strrchr(first + 1, '"');
    (void)snprintf(rest, sizeof rest, "%s", last ? last + 1 : "");
    (void)snprintf(first, WHY_SIZE - (size_t)(first - message), "\"...\"%s", rest);
}
