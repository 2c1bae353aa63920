#include "keys/effect.h"

#include "http/message.h"
#include "http/problem.h"

#include <strings.h>

/* A bare 503 proves nothing: timeout handlers send it while the work goes on. One that asks for a
 * retry was meant as a refusal. */
static bool is_refusal(const reply *head)
{
    const char *advice = fields_find(&head->fields, "X-Should-Retry", 0);
    return head->status == STATUS_UNAVAILABLE && (fields_find(&head->fields, "Retry-After", 0) ||
                                                  (advice && strcasecmp(advice, "true") == 0));
}

static bool is_inconclusive(int status)
{
    return status == STATUS_REQUEST_TIMEOUT ||
           (status >= STATUS_BAD_GATEWAY && status <= STATUS_GATEWAY_TIMEOUT);
}

/* An inner proxy's own account comes first, since its status says nothing about the service. */
key_result effect_of_reply(const reply *head, const route *rules)
{
    proxy_error inner =
        head->status >= FIRST_ERROR_STATUS ? proxy_status_read(&head->fields) : NO_PROXY_ERROR;
    if (inner != NO_PROXY_ERROR)
        return inner == PROXY_NEVER_SENT ? KEY_NOT_RUN : KEY_MAYBE_RUN;
    if (status_set_has(&rules->release_on, head->status) ||
        (!rules->has_release_on && is_refusal(head)))
        return KEY_NOT_RUN;
    return is_inconclusive(head->status) ? KEY_MAYBE_RUN : KEY_ANSWERED;
}
