/* How a route's retry-on and resend-on change what <again/http.h> proposes. */
#ifndef PROXY_RETRY_RULES_H
#define PROXY_RETRY_RULES_H

#include "config/settings.h"

#include <again/http.h>

/* Whether a resent write was refused, perhaps only because its first attempt took effect. */
bool is_doubtful_refusal(again_outcome outcome);

again_outcome retry_rules_apply(const route *rules, const again_http_result *result,
                                again_outcome proposed);

#endif
