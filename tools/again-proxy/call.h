/* Asking the upstream for one exchange, with as many attempts as libagain-curl allows. */
#ifndef PROXY_CALL_H
#define PROXY_CALL_H

#include "exchange.h"

typedef struct call call;

/* These two may tell the exchange that the call has ended, and so free it. */
void call_begin(exchange *owner);
void call_cancel(call *self);

/* For a call that streams. */
void call_pause(call *self, bool is_paused);
/* Nobody reads it any more, so it gets one more timeout in which to end. */
void call_finish_unheard(call *self);

void call_attempt_ended(CURL *easy, CURLcode result);
/* Frees those that were kept for reuse. */
void calls_free(worker *owner);

#endif
