/* ${NAME} in a value of the file stands for that variable of the environment, and $${ for ${. */
#ifndef PROXY_EXPAND_H
#define PROXY_EXPAND_H

#include "config/settings.h"

/* The state of one file's expansions. Set `owner`, and zero the rest. */
typedef struct expansion {
    settings *owner;
    size_t total_size;
    const char *variables; /* the names used since it was last set to NULL, for a message */
} expansion;

/* What a variable holds is not expanded in turn. The result is `text`, or belongs to the owner.
 * NULL, with a message in `why`, if a variable is not set or a ${ is malformed. */
const char *expand_variables(expansion *self, const char *text, char *why);

#endif
