/* Once a second the prober refreshes the names that are due, so that the admin port knows the
 * endpoints even without traffic. With --health-path it then asks each endpoint for that page.
 *
 * Without --health-path, real requests find out when an endpoint has recovered. But a proxy that
 * says it is not ready may get none. So while no endpoint is in service, the prober tries a bare
 * connection to each, on which it sends nothing. */
#include "upstream/prober.h"

#include "http/grpc.h"
#include "upstream/attempt.h"

#include <stdio.h>
#include <stdlib.h>

#define PROBE_INTERVAL AGAIN_SECONDS(1)
#define PROBE_TIMEOUT AGAIN_SECONDS(2)
enum { PROBE_HEAD_LIMIT = 32 << 10, PROBE_CONNECTIONS_KEPT = MOST_ENDPOINTS };

typedef struct probe {
    LIST_ENTRY(probe) link;
    timer timeout;
    endpoint *endpoint;
    endpoint *beside; /* where the page is, if that has a port of its own; or NULL */
    connection *bare; /* or NULL, if it sends a request */
    request request;
    attempt_plan plan;
    attempt attempt;
} probe;

struct prober {
    loop *loop;
    upstream *upstream;
    const char *health_path;
    protocol_choice protocol;
    timer tick;
    LIST_HEAD(, probe) probes;
};

/* ---- One probe ---- */

static void free_probe(timer *closed)
{
    free(CONTAINER_OF(closed, probe, timeout));
}

static void end_probe(probe *self)
{
    LIST_REMOVE(self, link);
    if (self->bare)
        connection_close(self->bare);
    attempt_clear(&self->attempt);
    request_clear(&self->request);
    if (self->beside)
        endpoint_retire(self->beside);
    endpoint_hold(&self->endpoint, NULL);
    timer_close(&self->timeout, free_probe);
}

/* `failure` is NULL if the endpoint is healthy. */
static void conclude_probe(probe *self, const char *failure)
{
    char cause[sizeof self->attempt.failure.cause * 2];
    (void)snprintf(cause, sizeof cause, "its health probe fails: %s", failure ? failure : "");
    health_note_probe(self->endpoint->health, !failure, cause, again_now());
    end_probe(self);
}

/* A message follows its flag of compression and its length. A server that is not serving answers
 * with the status OK too, so only the message tells. */
static const char empty_message[] = {0, 0, 0, 0, 0};
static const char serving_message[] = {0, 0, 0, 0, 2, 8, 1};

static void on_grpc_reply(probe *self, reply *answer, const stream_part *part)
{
    buffer *came = &answer->body.memory;
    buffer_add(came, part->data.data, came->size <= sizeof serving_message ? part->data.size : 0);
    if (!part->is_last)
        return;
    fields_move(&answer->trailers, part->trailers);
    int status = grpc_status_of(answer);
    bool is_serving = came->size == sizeof serving_message &&
                      memcmp(came->data, serving_message, came->size) == 0;
    if (came->has_failed)
        end_probe(self);
    else if (status != GRPC_OK)
        conclude_probe(self, status > GRPC_OK ? again_grpc_status_name(status) : "no gRPC status");
    else
        conclude_probe(self, is_serving ? NULL : "it is not serving");
}

static void on_probe_reply(void *owner, attempt *from, const stream_part *part)
{
    if (((probe *)owner)->request.is_grpc) {
        on_grpc_reply(owner, &from->reply, part);
        return;
    }
    char status[sizeof "status 2147483647"];
    (void)snprintf(status, sizeof status, "status %d", from->reply.status);
    conclude_probe(owner, from->reply.status < FIRST_ERROR_STATUS ? NULL : status);
}

static void on_probe_failed(void *owner, attempt *from)
{
    if (from->failure.is_local)
        end_probe(owner);
    else
        conclude_probe(owner, from->failure.cause);
}

static void on_probe_timeout(timer *due)
{
    probe *self = CONTAINER_OF(due, probe, timeout);
    if (self->bare)
        end_probe(self);
    else
        conclude_probe(self, "no answer in time");
}

static void on_bare_connection(net_socket *made, int events)
{
    (void)events;
    probe *self = ((connection *)made)->user;
    if (!made->error)
        health_restore(self->endpoint->health, again_now());
    end_probe(self);
}

static bool make_health_request(request *made, const char *path)
{
    if (strcmp(path, GRPC_HEALTH_PATH) != 0)
        return request_set_line(made, span_of("GET"), span_of(path)) == 0;
    buffer message = {0};
    buffer_add(&message, empty_message, sizeof empty_message);
    made->body = body_from_buffer(&message);
    made->is_grpc = made->has_body = true;
    fields_add(&made->fields, "Content-Type", "application/grpc");
    return made->body.size > 0 &&
           request_set_line(made, span_of("POST"), span_of("/grpc.health.v1.Health/Check")) == 0;
}

/* False if memory runs out. */
static bool send_health_request(probe *self, const prober *owner, again_ns now)
{
    static const attempt_events events = {.received = on_probe_reply, .failed = on_probe_failed};
    health_url page;
    if (!health_url_read(owner->health_path, &page))
        page = (health_url){.path = GRPC_HEALTH_PATH};
    if (!make_health_request(&self->request, page.path) ||
        (page.port && !(self->beside = endpoint_new_beside(self->endpoint, &page))))
        return false;
    fields_add(&self->request.fields, "User-Agent", "again-proxy");
    self->plan = (attempt_plan){.loop = owner->loop,
                                .upstream = owner->upstream,
                                .only_endpoint = page.port ? self->beside : self->endpoint,
                                .request = {.request = &self->request, .client_host = ""},
                                .protocol = page.port ? PROTOCOL_AUTO : owner->protocol,
                                .head_limit = PROBE_HEAD_LIMIT,
                                .events = &events,
                                .owner = self};
    attempt_start(&self->attempt, &self->plan, now);
    return true;
}

static void begin_probe(prober *owner, endpoint *target, again_ns now)
{
    for (const probe *other = LIST_FIRST(&owner->probes); other; other = LIST_NEXT(other, link))
        if (other->endpoint == target)
            return;
    probe *self = calloc(1, sizeof *self);
    if (!self)
        return;
    LIST_INSERT_HEAD(&owner->probes, self, link);
    endpoint_hold(&self->endpoint, target);
    timer_init(&self->timeout, owner->loop, on_probe_timeout);
    timer_set(&self->timeout, now + PROBE_TIMEOUT);
    bool has_begun =
        owner->health_path
            ? send_health_request(self, owner, now)
            : endpoint_connect(target, PROTOCOL_HTTP1, on_bare_connection, self, &self->bare) == 0;
    if (!has_begun)
        end_probe(self);
}

/* ---- All endpoints ---- */

static void on_tick(timer *tick)
{
    prober *self = CONTAINER_OF(tick, prober, tick);
    again_ns now = again_now();
    timer_set(tick, now + PROBE_INTERVAL);
    upstream_prepare(self->upstream, NULL, now);
    if (!self->health_path && prober_is_any_in_service(self))
        return;
    for (size_t i = 0; i < upstream_endpoint_count(self->upstream); i++)
        begin_probe(self, upstream_endpoint(self->upstream, i), now);
}

prober *prober_new(loop *on, balancer *shared)
{
    prober *self = calloc(1, sizeof *self);
    if (!self || !(self->upstream = upstream_new(on, shared))) {
        free(self);
        return NULL;
    }
    self->loop = on;
    timer_init(&self->tick, on, on_tick);
    return self;
}

void prober_configure(prober *self, const origin_list *origins, SSL_CTX *tls,
                      const char *health_path, protocol_choice protocol)
{
    self->protocol = protocol;
    self->health_path = health_path;
    upstream_configure(self->upstream, origins, tls, PROBE_CONNECTIONS_KEPT);
    on_tick(&self->tick);
}

static void free_prober(timer *closed)
{
    free(CONTAINER_OF(closed, prober, tick));
}

void prober_close(prober *self)
{
    while (!LIST_EMPTY(&self->probes))
        end_probe(LIST_FIRST(&self->probes));
    upstream_close(self->upstream);
    timer_close(&self->tick, free_prober);
}

size_t prober_read(const prober *self, endpoint_status *out)
{
    size_t count = upstream_endpoint_count(self->upstream);
    again_ns now = again_now();
    for (size_t i = 0; i < count; i++)
        out[i] = health_read(upstream_endpoint(self->upstream, i)->health, now);
    return count;
}

bool prober_is_any_in_service(const prober *self)
{
    endpoint_status all[MOST_ENDPOINTS];
    for (size_t count = prober_read(self, all); count > 0; count--)
        if (all[count - 1].is_in_service)
            return true;
    return false;
}
