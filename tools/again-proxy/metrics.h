/* Counting, from any thread, and telling Prometheus. */
#ifndef PROXY_METRICS_H
#define PROXY_METRICS_H

#include "problem.h"

#include <again/core.h>
#include <stdio.h>

/* How a keyed request ended. */
typedef enum key_state {
    KEY_STATE_COMPLETED,
    KEY_STATE_RELEASED,
    KEY_STATE_LEFT_IN_DOUBT,
    KEY_STATE_REPLAYED,
    KEY_STATE_BUSY,
    KEY_STATE_MISMATCH,
    KEY_STATE_IN_DOUBT,
    KEY_STATE_STORE_DOWN,
    KEY_STATES
} key_state;
const char *key_state_name(key_state state);

void metrics_count_request(int status, again_ns latency);
void metrics_count_call(const again_status *ended);
void metrics_count_key(key_state state);
void metrics_count_problem(problem kind);
void metrics_count_lost_line(void);
void metrics_add_connections(int change);
unsigned metrics_connections(void);

void metrics_write(FILE *out);

#endif
