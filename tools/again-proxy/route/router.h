/* Which route a request takes. */
#ifndef PROXY_ROUTER_H
#define PROXY_ROUTER_H

#include "config/settings.h"
#include "http/fields.h"

/* The index of the request's route, or route_count for the default route. SIZE_MAX if memory runs
 * out. *rules gets the rules that apply. It may be called from any thread. */
size_t router_find(const settings *self, const char *method, const char *target,
                   const fields *headers, const route **rules);

#endif
