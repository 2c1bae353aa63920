/* The batches form a ring. Workers append to the open batch under the lock, and seal it when it is
 * full; a timer seals one that is not. The exporter's loop sends the oldest sealed batch, which no
 * worker touches, with the proxy's own `attempt`, and libagain times its retries. When all batches
 * are sealed, new spans are dropped. */
#include "observe/exporter.h"

#include "observe/otlp.h"
#include "upstream/attempt.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FLUSH_TIMEOUT AGAIN_SECONDS(1)
enum { BATCH_SPANS = 512, BATCH_SIZE = 1 << 20 };
enum { BATCHES = 5 }; /* one is being sent, and 2,048 spans wait */
enum { HEAD_LIMIT = 32 << 10, LONGEST_ANSWER = 4 << 10 };

typedef struct batch {
    buffer json; /* it begins with the opening, and never grows */
    size_t count;
} batch;

struct exporter {
    const otel_settings *settings;
    uv_thread_t thread;
    loop *loop;
    size_t opening_size;
    _Atomic int64_t dropped;
    warning cannot_export, is_behind;

    uv_mutex_t lock;
    batch ring[BATCHES];
    size_t oldest, sealed;
    task wake;
    bool is_waking; /* `wake` is posted */

    /* These belong to the exporter's thread. */
    memory_total memory;
    origin_list origins;
    balancer *balancer;
    upstream *upstream;
    task next, stop;
    timer tick;  /* seals a batch, or ends the flush */
    timer retry; /* ends a wait or an attempt */
    bool is_stopping, is_stopped;
    batch *sending; /* or NULL */
    again_policy policy;
    again_call retries;
    request request;
    tried_endpoints tried;
    attempt_plan plan;
    attempt attempt;
};

/* ---- The ring ---- */

/* These two need the lock. NULL if all are sealed. */
static batch *open_batch(exporter *self)
{
    return self->sealed < BATCHES ? &self->ring[(self->oldest + self->sealed) % BATCHES] : NULL;
}

static void seal_batch(exporter *self)
{
    batch *open = open_batch(self);
    if (!open || open->count == 0)
        return;
    buffer_add_text(&open->json, OTLP_CLOSING);
    self->sealed++;
    if (!self->is_waking)
        loop_post(self->loop, &self->wake);
    self->is_waking = true;
}

static bool has_room(const batch *open, size_t size, size_t count)
{
    return open && open->count + count <= BATCH_SPANS &&
           open->json.size + size + sizeof "," OTLP_CLOSING <= open->json.room;
}

static bool enqueue(exporter *self, span spans, size_t count)
{
    uv_mutex_lock(&self->lock);
    if (!has_room(open_batch(self), spans.size, count))
        seal_batch(self);
    batch *open = open_batch(self);
    bool fits = has_room(open, spans.size, count);
    if (fits) {
        buffer_add(&open->json, ",", open->count > 0);
        buffer_add(&open->json, spans.data, spans.size);
        open->count += count;
        if (open->count == BATCH_SPANS)
            seal_batch(self);
    }
    uv_mutex_unlock(&self->lock);
    return fits;
}

void exporter_add(exporter *self, const buffer *spans, size_t count)
{
    if (!spans->has_failed && enqueue(self, buffer_span(spans), count))
        return;
    self->dropped += (int64_t)count;
    if (!spans->has_failed && warning_is_due(&self->is_behind))
        say("spans are dropped, since the collector does not keep up");
}

/* ---- Sending one batch ---- */

static void end_batch(exporter *self, int64_t lost, const char *cause)
{
    batch *sent = self->sending;
    self->dropped += lost < (int64_t)sent->count ? lost : (int64_t)sent->count;
    if (lost > 0 && warning_is_due(&self->cannot_export))
        say("cannot export spans to the collector: %s", cause);
    timer_set(&self->retry, AGAIN_UNLIMITED);
    attempt_clear(&self->attempt);
    self->sending = NULL;
    self->request.body = (body){0};
    uv_mutex_lock(&self->lock);
    sent->json.size = self->opening_size;
    sent->count = 0;
    self->oldest = (self->oldest + 1) % BATCHES;
    self->sealed--;
    uv_mutex_unlock(&self->lock);
    loop_defer(self->loop, &self->next);
}

/* A stop does not wait for a retry. */
static void after_failure(exporter *self, bool may_retry, again_ns retry_after, const char *cause)
{
    again_ns now = again_now();
    again_verdict verdict = may_retry && !self->is_stopping ? AGAIN_TRANSIENT : AGAIN_PERMANENT;
    again_report(&self->retries, (again_outcome){.verdict = verdict, .retry_after = retry_after},
                 now);
    const again_status *status = again_status_of(&self->retries);
    if (status->reason == AGAIN_RUNNING)
        timer_set(&self->retry, time_after(now, status->wait));
    else
        end_batch(self, BATCH_SPANS, cause);
}

static void on_failed(void *owner, attempt *from)
{
    bool may_retry =
        from->stage == AGAIN_HTTP_UNSENT && from->failure.kind == AGAIN_HTTP_CONNECTION_FAILED;
    after_failure(owner, may_retry, 0, from->failure.cause);
}

static again_ns retry_after_of(const reply *answer)
{
    const char *text = fields_find(&answer->fields, "Retry-After", 0);
    again_ns wait;
    return text && again_retry_after_parse(text, strlen(text), time(NULL), &wait) == 0 ? wait : 0;
}

static void on_received(void *owner, attempt *from, const stream_part *part)
{
    enum { FIRST_REDIRECT = 300 };
    buffer *answer = &from->reply.body.memory;
    int status = from->reply.status;
    if (answer->size + part->data.size <= LONGEST_ANSWER)
        buffer_add(answer, part->data.data, part->data.size);
    if (!part->is_last)
        return;
    if (status >= STATUS_OK && status < FIRST_REDIRECT) {
        end_batch(owner, otlp_read_rejected(buffer_span(answer)), "it has rejected some");
        return;
    }
    char cause[sizeof "status 2147483647"];
    (void)snprintf(cause, sizeof cause, "status %d", status);
    bool may_retry = status == STATUS_TOO_MANY_REQUESTS ||
                     (status >= STATUS_BAD_GATEWAY && status <= STATUS_GATEWAY_TIMEOUT);
    after_failure(owner, may_retry, retry_after_of(&from->reply), cause);
}

static void step(exporter *self)
{
    again_ns now = again_now(), until;
    again_action action = again_step(&self->retries, now, &until);
    if (action == AGAIN_STOP) {
        end_batch(self, BATCH_SPANS, "no answer in time");
        return;
    }
    timer_set(&self->retry, until);
    if (action == AGAIN_GO)
        attempt_start(&self->attempt, &self->plan, now);
}

static void on_retry_timer(timer *due)
{
    exporter *self = CONTAINER_OF(due, exporter, retry);
    if (self->attempt.state == ATTEMPT_OVER)
        step(self);
    else
        end_batch(self, BATCH_SPANS, "no answer in time");
}

/* ---- The exporter's thread ---- */

static void end_loop(exporter *self)
{
    self->is_stopped = true;
    if (self->sending)
        end_batch(self, BATCH_SPANS, "no answer before the stop");
    upstream_close(self->upstream);
    timer_close(&self->tick, NULL);
    timer_close(&self->retry, NULL);
    loop_stop(self->loop);
}

static void send_next(task *next)
{
    exporter *self = CONTAINER_OF(next, exporter, next);
    if (self->sending || self->is_stopped)
        return;
    uv_mutex_lock(&self->lock);
    self->sending = self->sealed > 0 ? &self->ring[self->oldest] : NULL;
    uv_mutex_unlock(&self->lock);
    if (self->sending) {
        const buffer *json = &self->sending->json;
        self->request.body = (body){.memory = *json, .size = json->size};
        self->request.length = (int64_t)json->size;
        self->tried = (tried_endpoints){0};
        again_init(&self->retries, &self->policy, NULL, again_now());
        step(self);
    } else if (self->is_stopping) {
        end_loop(self);
    }
}

static void on_wake(task *wake)
{
    exporter *self = CONTAINER_OF(wake, exporter, wake);
    uv_mutex_lock(&self->lock);
    self->is_waking = false;
    uv_mutex_unlock(&self->lock);
    send_next(&self->next);
}

/* While an older batch waits, the open one stays open, so that an outage wastes no room. */
static void on_tick(timer *tick)
{
    exporter *self = CONTAINER_OF(tick, exporter, tick);
    if (self->is_stopping) {
        end_loop(self);
        return;
    }
    timer_set(tick, again_now() + self->settings->batch_delay);
    uv_mutex_lock(&self->lock);
    if (self->sealed == 0)
        seal_batch(self);
    uv_mutex_unlock(&self->lock);
}

static void begin_flush(task *stop)
{
    exporter *self = CONTAINER_OF(stop, exporter, stop);
    self->is_stopping = true;
    timer_set(&self->tick, again_now() + FLUSH_TIMEOUT);
    uv_mutex_lock(&self->lock);
    seal_batch(self);
    uv_mutex_unlock(&self->lock);
    send_next(&self->next);
}

static void run(void *arg)
{
    loop_run(((exporter *)arg)->loop);
}

/* ---- For the other threads ---- */

static void make_batches(exporter *self)
{
    for (batch *one = self->ring; one < self->ring + BATCHES; one++) {
        one->json = (buffer){.data = allocated(malloc(BATCH_SIZE)), .room = BATCH_SIZE};
        otlp_write_opening(&self->settings->resource, &one->json);
        self->opening_size = one->json.size;
    }
}

static void make_plan(exporter *self)
{
    static const attempt_events events = {.received = on_received, .failed = on_failed};
    const otel_settings *chosen = self->settings;
    self->origins = (origin_list){.items = {&chosen->collector}, .count = 1};
    self->balancer = allocated(balancer_new((uint64_t)again_now()));
    self->upstream = allocated(upstream_new(self->loop, self->balancer));
    upstream_configure(self->upstream, &self->origins, chosen->tls, 1);
    must(request_set_line(&self->request, span_of("POST"), span_of(chosen->path)));
    self->request.fields = chosen->headers; /* borrowed */
    self->request.has_body = true;
    self->policy = (again_policy){.deadline = chosen->timeout};
    self->plan = (attempt_plan){.loop = self->loop,
                                .upstream = self->upstream,
                                .tried = &self->tried,
                                .request = {.request = &self->request, .client_host = ""},
                                .protocol = PROTOCOL_HTTP1,
                                .head_limit = HEAD_LIMIT,
                                .events = &events,
                                .owner = self};
}

exporter *exporter_open(const otel_settings *chosen)
{
    exporter *self = allocated(calloc(1, sizeof *self));
    self->settings = chosen;
    self->memory.limit = INT32_MAX; /* only one batch is ever in transit */
    self->loop = loop_new(&self->memory);
    self->wake.run = on_wake;
    self->next.run = send_next;
    self->stop.run = begin_flush;
    must(uv_mutex_init(&self->lock));
    make_batches(self);
    make_plan(self);
    timer_init(&self->retry, self->loop, on_retry_timer);
    timer_init(&self->tick, self->loop, on_tick);
    timer_set(&self->tick, again_now() + chosen->batch_delay);
    must(uv_thread_create(&self->thread, run, self));
    return self;
}

int64_t exporter_dropped(const exporter *self)
{
    return self->dropped;
}

void exporter_close(exporter *self)
{
    loop_post(self->loop, &self->stop);
    uv_thread_join(&self->thread);
    loop_free(self->loop);
    balancer_free(self->balancer);
    self->request.fields = (fields){0};
    request_clear(&self->request);
    for (size_t i = 0; i < BATCHES; i++)
        free(self->ring[i].json.data);
    uv_mutex_destroy(&self->lock);
    free(self);
}
