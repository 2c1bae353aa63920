#include "upstream.h"

#include "loop.h"
#include "options.h"
#include "say.h"
#include "watches.h"

#include <stdlib.h>

/* libcurl counts whole seconds, rounded down, so 0 allows just under one. */
enum { WRITE_MAX_IDLE = 0, READ_MAX_IDLE = 60 };

struct upstream {
    uv_timer_t timer;
    CURLM *multi;
    attempt_ended *on_end;
    watches *watches;
};

static void must_curl(long result)
{
    if (result != 0)
        die("libcurl has failed; it may be out of memory");
}

static void act(void *arg, curl_socket_t socket, int events)
{
    upstream *self = arg;
    int count;
    curl_multi_socket_action(self->multi, socket, events, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(self->multi, &count));)
        self->on_end(message->easy_handle, message->data.result);
}

static int on_socket_change(CURL *easy, curl_socket_t socket, int what, void *self, void *unused)
{
    (void)easy, (void)unused;
    watches_change(((upstream *)self)->watches, socket, what);
    return 0;
}

static void on_timeout(uv_timer_t *timer)
{
    act(timer, CURL_SOCKET_TIMEOUT, 0);
}

static int on_timer_change(CURLM *multi, long milliseconds, void *arg)
{
    (void)multi;
    upstream *self = arg;
    if (milliseconds < 0)
        uv_timer_stop(&self->timer);
    else
        uv_timer_start(&self->timer, on_timeout, (uint64_t)milliseconds, 0);
    return 0;
}

upstream *upstream_open(uv_loop_t *loop, attempt_ended *on_end)
{
    upstream *self = allocated(malloc(sizeof *self));
    *self = (upstream){.multi = allocated(curl_multi_init()), .on_end = on_end};
    self->watches = watches_open(loop, act, self);
    uv_timer_init(loop, &self->timer);
    curl_multi_setopt(self->multi, CURLMOPT_SOCKETFUNCTION, on_socket_change);
    curl_multi_setopt(self->multi, CURLMOPT_SOCKETDATA, self);
    curl_multi_setopt(self->multi, CURLMOPT_TIMERFUNCTION, on_timer_change);
    curl_multi_setopt(self->multi, CURLMOPT_TIMERDATA, self);
    curl_multi_setopt(self->multi, CURLMOPT_PIPELINING, CURLPIPE_NOTHING);
    curl_multi_setopt(self->multi, CURLMOPT_MAXCONNECTS,
                      (long)(config->max_connections / config->workers + 1));
    return self;
}

void upstream_close(upstream *self)
{
    curl_multi_cleanup(self->multi);
    watches_close(self->watches);
    uv_close((uv_handle_t *)&self->timer, free_handle);
}

CURL *upstream_new_handle(void)
{
    CURL *easy = allocated(curl_easy_init());
    /* HTTP/2 would change the case of names, and buffer a stream that is paused. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L); /* a stream has no time limit */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);    /* or a name lookup could block the loop */
    must_curl(curl_easy_setopt(easy, CURLOPT_PROXY, ""));
    if (config->cacert) {
        must_curl(curl_easy_setopt(easy, CURLOPT_CAINFO, config->cacert));
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    return easy;
}

/* The target is never part of a URL, so it is not normalised and cannot name a host. A write avoids
 * a connection that the server may be closing, as that would leave its outcome unknown. */
void upstream_aim(CURL *easy, const char *target, bool is_write)
{
    must_curl(curl_easy_setopt(easy, CURLOPT_REQUEST_TARGET, target));
    curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, (long)(is_write ? WRITE_MAX_IDLE : READ_MAX_IDLE));
}

void upstream_add(upstream *self, CURL *easy)
{
    must_curl(curl_multi_add_handle(self->multi, easy));
}

void upstream_remove(upstream *self, CURL *easy)
{
    must_curl(curl_multi_remove_handle(self->multi, easy));
}
