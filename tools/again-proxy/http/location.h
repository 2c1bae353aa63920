/* Makes a reply's Location and Content-Location lead through the proxy. */
#ifndef PROXY_LOCATION_H
#define PROXY_LOCATION_H

#include "http/forward.h"

/* The fields of a reply as the client of `asked` should get them. The caller clears them. */
fields location_rewrite(const fields *all, const forwarded_request *asked,
                        const origin_list *upstreams);
/* For a reply that will be stored. Its replay may go through a proxy with another address and other
 * upstreams, so a URL that leads through this one gets a host that stands for any. */
void location_make_portable(fields *all, const forwarded_request *asked,
                            const origin_list *upstreams);

#endif
