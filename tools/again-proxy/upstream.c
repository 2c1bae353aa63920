#include "upstream.h"

#include "mailbox.h"
#include "options.h"
#include "say.h"

#include <stdlib.h>

/* libcurl counts whole seconds, rounded down, so 0 allows just under one. */
enum { WRITE_MAX_IDLE = 0, READ_MAX_IDLE = 60 };

struct upstream {
    uv_timer_t timer;
    CURLM *multi;
    attempt_ended *on_end;
};

typedef struct watch {
    uv_poll_t poll;
    upstream *upstream;
    curl_socket_t socket;
} watch;

static void must_curl(int result)
{
    if (result != 0)
        die("libcurl has failed; it may be out of memory");
}

static void act(upstream *self, curl_socket_t socket, int events)
{
    int count;
    curl_multi_socket_action(self->multi, socket, events, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(self->multi, &count));)
        self->on_end(message->easy_handle, message->data.result);
}

static void on_socket_ready(uv_poll_t *poll, int status, int events)
{
    watch *one = (watch *)poll;
    /* After an error libuv stops watching, but a reply may still be there to read. */
    if (status < 0) {
        events = UV_READABLE | UV_WRITABLE;
        uv_poll_start(poll, events, on_socket_ready);
    }
    act(one->upstream, one->socket,
        (events & UV_READABLE ? CURL_CSELECT_IN : 0) |
            (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static int on_socket_change(CURL *easy, curl_socket_t socket, int what, void *arg, void *assigned)
{
    (void)easy;
    upstream *self = arg;
    watch *one = assigned;
    if (what == CURL_POLL_REMOVE) {
        if (one)
            uv_close((uv_handle_t *)&one->poll, free_handle);
        return 0;
    }
    if (!one) {
        one = allocated(malloc(sizeof *one));
        *one = (watch){.upstream = self, .socket = socket};
        must(uv_poll_init_socket(self->timer.loop, &one->poll, socket));
        curl_multi_assign(self->multi, socket, one);
    }
    uv_poll_start(&one->poll,
                  (what & CURL_POLL_IN ? UV_READABLE : 0) |
                      (what & CURL_POLL_OUT ? UV_WRITABLE : 0),
                  on_socket_ready);
    return 0;
}

static void on_timeout(uv_timer_t *timer)
{
    act((upstream *)timer, CURL_SOCKET_TIMEOUT, 0);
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
