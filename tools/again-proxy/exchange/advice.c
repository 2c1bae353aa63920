#include "exchange/advice.h"

#include "http/status.h"

#include <inttypes.h>
#include <stdio.h>

void advice_add(reply *to, const again_status *call, bool invites_retry)
{
    if (to->problem == RATE_LIMITED) {
        short_text seconds;
        snprintf(seconds.text, sizeof seconds.text, "%" PRId64, call->wait / AGAIN_SECONDS(1) + 1);
        fields_set(&to->fields, "Retry-After", seconds.text);
        return;
    }
    /* A refusal such as 404 is a real answer, and a reply that was cut keeps its own status. */
    bool is_refusal = call->reason == AGAIN_STOP_PERMANENT && call->last.code == to->status;
    bool gave_up = call->reason != AGAIN_SUCCEEDED && !is_refusal;
    if (to->status < FIRST_ERROR_STATUS || to->problem == OVERLOADED ||
        (!gave_up && call->attempts <= 1))
        return;
    short_text attempts;
    snprintf(attempts.text, sizeof attempts.text, "%" PRId64, call->attempts);
    fields_set(&to->fields, "Again-Attempts", attempts.text);

    /* If the client retried as well, the layers would multiply the load. */
    bool was_refused = call->reason == AGAIN_STOP_BUDGET || call->reason == AGAIN_STOP_DOWN;
    if (!gave_up || invites_retry || (call->attempts <= 1 && !was_refused))
        return;
    problem_advise_retry(&to->fields, false);
}
