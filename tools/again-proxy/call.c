#include "call.h"

#include "bounds.h"
#include "relay.h"
#include "say.h"
#include "upstream.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct call {
    uv_timer_t timer; /* for the wait or the attempt */
    LIST_ENTRY(call) idle;
    CURL *easy;
    exchange *exchange;
    again_curl_transfer *transfer;
    bool is_attempting;
    bool is_paused, is_unheard;
};

static int64_t read_body(void *into, size_t size, uint64_t offset, void *self)
{
    return body_read(&((call *)self)->exchange->request.body, into, size, offset);
}

static bool pass_on(const void *data, size_t size, void *self)
{
    relay_write(((call *)self)->exchange->relay, data, size);
    return true;
}

static bool is_event_stream(const again_curl_response *head)
{
    static const char wanted[] = "text/event-stream";
    const char *type = again_curl_header(head, "Content-Type");
    return type && strncasecmp(type, wanted, strlen(wanted)) == 0 &&
           strchr("; \t", type[strlen(wanted)]);
}

static bool should_stream(const again_curl_response *so_far, void *arg)
{
    call *self = arg;
    if (so_far->body_size ? so_far->body_size <= MOST_BUFFERED_REPLY : !is_event_stream(so_far))
        return false;
    uv_timer_stop(&self->timer);
    exchange_stream_begins(self->exchange, so_far);
    return true;
}

static void stop_attempt(call *self)
{
    if (self->is_attempting)
        upstream_remove(self->exchange->worker->upstream, self->easy);
    self->is_attempting = false;
}

void call_cancel(call *self)
{
    exchange *owner = self->exchange;
    again_curl_response response;
    stop_attempt(self);
    uv_timer_stop(&self->timer);
    again_curl_finish(self->transfer, again_now(), &response);
    LIST_INSERT_HEAD(&owner->worker->idle_calls, self, idle);
    exchange_call_ended(owner, &response);
    again_curl_response_clear(&response);
}

static void on_timer(uv_timer_t *timer);

static void step(call *self)
{
    again_ns until;
    again_action action = again_curl_step(self->transfer, again_now(), &until);
    if (action == AGAIN_STOP) {
        call_cancel(self); /* which leaves the reason of a call that has stopped */
        return;
    }
    if (until == AGAIN_UNLIMITED)
        uv_timer_stop(&self->timer);
    else
        timer_set(&self->timer, on_timer, until);
    self->is_attempting = action == AGAIN_GO;
    if (self->is_attempting)
        upstream_add(self->exchange->worker->upstream, self->easy);
}

static void end_attempt(call *self, CURLcode result)
{
    stop_attempt(self);
    again_curl_done(self->transfer, result, again_now());
    /* Even with no wait, a retry goes by way of the timer, which first looks for the client. */
    if (again_curl_status_of(self->transfer)->reason == AGAIN_RUNNING)
        timer_set(&self->timer, on_timer, 0);
    else
        step(self);
}

static void on_timer(uv_timer_t *timer)
{
    call *self = (call *)timer;
    if (self->is_attempting)
        end_attempt(self, CURLE_OPERATION_TIMEDOUT);
    else if (exchange_is_unwanted(self->exchange))
        call_cancel(self);
    else
        step(self);
}

void call_attempt_ended(CURL *easy, CURLcode result)
{
    char *self;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &self);
    end_attempt((call *)self, result);
}

void call_pause(call *self, bool is_paused)
{
    if (self->is_paused == is_paused)
        return;
    self->is_paused = is_paused;
    if (curl_easy_pause(self->easy, is_paused ? CURLPAUSE_RECV : CURLPAUSE_CONT) != CURLE_OK)
        timer_set(&self->timer, on_timer, 0); /* bytes may be lost, so the stream has to break */
}

void call_finish_unheard(call *self)
{
    again_ns patience = config->policy.timeout;
    if (self->is_unheard)
        return;
    self->is_unheard = true;
    timer_set(&self->timer, on_timer,
              again_now() + (patience == AGAIN_UNLIMITED ? config->idle_timeout : patience));
    call_pause(self, false);
}

static call *take_idle_call(worker *owner)
{
    call *self = LIST_FIRST(&owner->idle_calls);
    if (self) {
        LIST_REMOVE(self, idle);
        return self;
    }
    self = allocated(calloc(1, sizeof *self));
    uv_timer_init(&owner->loop, &self->timer);
    self->easy = upstream_new_handle();
    curl_easy_setopt(self->easy, CURLOPT_PRIVATE, self);
    return self;
}

void call_begin(exchange *owner)
{
    const request *asked = &owner->request;
    call *self = owner->call = take_idle_call(owner->worker);
    self->exchange = owner;
    self->is_paused = self->is_unheard = false;
    bool is_in_memory = asked->has_body && !asked->body.is_on_disk;
    again_curl_request forwarded = {
        .method = asked->method,
        .url = config->upstream,
        .headers = asked->headers,
        .body = is_in_memory ? buffer_text(&asked->body.memory) : NULL,
        .source = asked->body.is_on_disk ? read_body : NULL,
        .body_size = asked->body.size,
        .commit = should_stream,
        .sink = pass_on,
        .user = self,
        .flags = config->upstream_dedupes ? 0 : AGAIN_CURL_KEY_UNTRUSTED,
    };
    upstream_aim(self->easy, asked->target,
                 !request_is(asked, "GET") && !request_is(asked, "HEAD"));
    int error = again_curl_start(self->easy, &forwarded, &config->policy, &config->guards,
                                 again_now(), &self->transfer);
    if (error) /* the request was checked, so this is memory */
        die("cannot call the upstream: %s", strerror(-error));
    if (owner->worker->stage == STOPPING)
        call_cancel(self);
    else
        step(self);
}

void calls_free(worker *owner)
{
    for (call *one = LIST_FIRST(&owner->idle_calls); one; one = LIST_NEXT(one, idle)) {
        curl_easy_cleanup(one->easy);
        uv_close((uv_handle_t *)&one->timer, free_handle);
    }
}
