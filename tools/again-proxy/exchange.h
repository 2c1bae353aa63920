/* One request and its reply. It lasts while its client, its call or its key does.
 *
 *   client -> exchange_begin -> [keyed: claim] -> call -> [keyed: settle] -> exchange_answer
 */
#ifndef PROXY_EXCHANGE_H
#define PROXY_EXCHANGE_H

#include "client.h"
#include "reply.h"
#include "request.h"

typedef struct exchange {
    LIST_ENTRY(exchange) link;
    worker *worker;
    client *client; /* each of these three is NULL when it is over */
    struct call *call;
    struct keyed *keyed;
    struct relay *relay; /* if the reply streams */
    bool is_orphan;      /* it goes on without its client, and counts as a connection */

    request request;
    reply reply;
    bool is_queued;

    /* For the log and the metrics. */
    address_text client_host;
    again_ns began, answered;
    int status; /* once there is an answer */
    problem problem;
    int64_t attempts;
    const char *stop_reason, *key_state;
} exchange;

/* From the client. */
exchange *exchange_new(client *asker, const char *target);
void exchange_begin(exchange *self);
enum MHD_Result exchange_queue_reply(exchange *self);
/* Refuses a request that is still arriving. The connection has to be closed next. */
void exchange_interrupt(exchange *self, problem kind);
void exchange_lose_client(exchange *self, bool has_whole_reply);

/* From the call. */
void exchange_stream_begins(exchange *self, const again_curl_response *head);
void exchange_call_ended(exchange *self, const again_curl_response *response);

/* These two do nothing if there is an answer already. The first gives self->reply. */
void exchange_answer(exchange *self);
void exchange_refuse(exchange *self, problem kind);
void exchange_answer_with(exchange *self, reply given);

/* Why there is no point in starting anything more for it, if that is so. */
problem exchange_obstacle(const exchange *self);
/* Whether its call should be cancelled. */
bool exchange_is_unwanted(const exchange *self);
/* Frees it if nothing holds it. */
void exchange_let_go(exchange *self);
/* Ends the calls that nobody waits for. */
void exchanges_sweep(worker *owner, again_ns now);

#endif
