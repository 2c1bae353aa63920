/* When a reply is passed on as it arrives, which gives up the chance to retry it. */
#ifndef PROXY_STREAMING_H
#define PROXY_STREAMING_H

#include "config/settings.h"
#include "http/reply.h"

/* How long after its head a reply that is still open begins to stream, or AGAIN_UNLIMITED. One
 * that is too large to buffer streams in any case. */
again_ns streaming_delay(auto_switch mode, const reply *head);
bool is_event_stream(const reply *head);

#endif
