/* Each setting is also a variable, such as AGAIN_PROXY_MAX_BODY for max-body. */
#ifndef PROXY_ENVIRONMENT_H
#define PROXY_ENVIRONMENT_H

#include "config/file.h"

/* Sets owner->variables. A name that is nearly a setting's is a mistake, with a message in `why`.
 * Any other unknown name is ignored, and named on stderr if `warns`. */
bool environment_read(settings *owner, bool warns, char *why);

#endif
