/* libagain's rate for each caller, with the mutex that lets all workers share it. */
#ifndef PROXY_CALLER_RATES_H
#define PROXY_CALLER_RATES_H

#include <again/guards.h>

/* NULL if memory runs out. */
again_callers *caller_rates_new(void);
void caller_rates_free(again_callers *callers);
/* The callers' status, and that of the shared rate with the callers' counts added. */
void caller_rates_read(again_callers *callers, const again_rate *shared, again_callers_status *each,
                       again_rate_status *all);

#endif
