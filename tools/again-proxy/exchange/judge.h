/* What requests, replies and failures mean. These are rules only, and keep no state. */
#ifndef PROXY_JUDGE_H
#define PROXY_JUDGE_H

#include "keys/life_cycle.h"
#include "observe/metrics.h"
#include "upstream/attempt.h"

/* ---- A request ---- */

again_http_request judge_describe_request(const route *rules, const request *asked);
/* Whether two attempts of it may be in flight at once. */
bool judge_may_race(const route *rules, const request *asked);

/* ---- An attempt ---- */

/* With a `failure` of 0, it describes the head alone. */
again_http_result judge_describe_reply(const reply *head, again_http_stage stage,
                                       again_http_failure failure);
/* True if the reply's body can change the outcome that its head gave. */
bool judge_needs_body(const reply *head);
/* The outcome according to <again/http.h> and the route's retry-on and resend-on. */
again_outcome judge_outcome(const route *rules, const again_http_request *asked,
                            const again_http_result *result, const again_status *call);
/* The same for a reply that has a gRPC status. */
again_outcome judge_grpc_outcome(const route *rules, const reply *answer);
bool judge_may_retry(const again_http_request *asked, again_outcome outcome);
/* Whether a resent write was refused, perhaps only because its first attempt took effect. */
bool is_doubtful_refusal(again_outcome outcome);
/* Whether the service was well enough to answer, even if that was to refuse. */
bool judge_is_answer(again_outcome outcome);
/* Whether a failed attempt says nothing about the service. `deadline` is its call's. */
bool judge_was_cut_short(const attempt *failed, const route *rules, again_ns deadline,
                         again_ns now);
failure_cause judge_cause(const attempt *failed);
/* Its status, or its gRPC status, as cause_label takes it. */
int judge_cause_of_reply(const request *asked, const reply *answer);
/* The same for an outcome, or 0 if that is no failure. */
int judge_cause_of_outcome(again_outcome outcome);
/* What a reply's head, or its gRPC status, shows about whether its request ran: KEY_NOT_RUN,
 * KEY_MAYBE_RUN or KEY_ANSWERED. */
key_result judge_effect(const reply *head, const route *rules);

/* How long after its head a reply that is still open begins to stream, or AGAIN_UNLIMITED. That
 * gives up the chance to retry it. One that is too large to buffer streams in any case. */
again_ns streaming_delay(auto_switch mode, const reply *head);
bool is_event_stream(const reply *head);

/* ---- A call that has ended ---- */

/* The proxy's own reply, for a call that has none, or was aborted or refused a permit. */
reply judge_explain(const request *asked, const again_status *call, const attempt_failure *last,
                    problem abort_reason);
/* Adds headers to an error reply that say how many attempts the proxy made, and whether the client
 * should retry. `invites_retry` is for a request whose key was freed. */
void judge_advise(reply *to, const again_status *call, bool invites_retry);

#endif
