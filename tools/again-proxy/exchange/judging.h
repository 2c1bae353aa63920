/* What the end of the current attempt means for the call, the guards and the log. */
#ifndef PROXY_JUDGING_H
#define PROXY_JUDGING_H

#include "exchange/exchange.h"

again_http_request judging_describe_request(const exchange *self);
/* The outcome according to <again/http.h> and the route's rules. With a `failure` of 0, it judges
 * the head alone. */
again_outcome judging_outcome(const exchange *self, const reply *head, again_http_failure failure);
/* Tells the balancer of a wait that the attempt's head asks for, and returns the head's outcome. */
again_outcome judging_note_head(const exchange *self);
/* Records the attempt's failure for the log, and returns its outcome. */
again_outcome judging_note_failure(exchange *self);
/* Records the answer for the log, if it is a failure. */
void judging_note_answer(exchange *self, again_outcome outcome);
/* The same for a whole reply, which the client gets unless a later attempt brings another. */
void judging_keep_answer(exchange *self, again_outcome outcome);
/* Tells the rate guard what the head says about the quota. */
void judging_report_quota(const exchange *self, const reply *head);

#endif
