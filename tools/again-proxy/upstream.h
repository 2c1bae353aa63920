/* A worker's connections to the upstream: a libcurl multi handle on a libuv loop. */
#ifndef PROXY_UPSTREAM_H
#define PROXY_UPSTREAM_H

#include <curl/curl.h>
#include <stdbool.h>
#include <uv.h>

typedef struct upstream upstream;
typedef void attempt_ended(CURL *easy, CURLcode result);

upstream *upstream_open(uv_loop_t *loop, attempt_ended *on_end);
void upstream_close(upstream *self);

CURL *upstream_new_handle(void);
void upstream_aim(CURL *easy, const char *target, bool is_write);
void upstream_add(upstream *self, CURL *easy);
void upstream_remove(upstream *self, CURL *easy);

#endif
