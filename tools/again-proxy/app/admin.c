#include "app/admin.h"

#include "http/message.h"

#include <fcntl.h>
#include <unistd.h>

static const client_limits admin_limits = {.max_headers = 32 << 10,
                                           .max_connections = 64,
                                           .client_timeout = AGAIN_SECONDS(10),
                                           .idle_timeout = AGAIN_SECONDS(10)};

/* Whoever sees this page fail kills the proxy. That would not mend a store that is down, and would
 * cut a drain short. */
static reply health_page(const admin *self)
{
    buffer text = {0};
    const key_store *store = self->service->store;
    buffer_add_text(&text, "{\"status\":\"ok\"");
    if (store)
        buffer_printf(&text, ",\"store\":\"%s\"", key_store_is_up(store) ? "up" : "down");
    buffer_add_text(&text, "}\n");
    return reply_from_text(STATUS_OK, "application/json", &text);
}

/* Why a new client would be refused now, or NULL. */
static const char *shortage(const service *running)
{
    if (running->connections >= (int)running->current->settings->limits.max_connections)
        return "it is at its --max-connections";
    if (!memory_has_room(&running->memory))
        return "it is at its --max-memory";
    int spare = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (spare < 0)
        return "it is at its limit on open files";
    close(spare);
    return NULL;
}

/* The store does not count. Requests without a key work without it, and all replicas share it. */
static reply readiness_page(const admin *self)
{
    if (self->is_stopping)
        return reply_from_problem(SHUTTING_DOWN, NULL);
    const char *cause = shortage(self->service);
    if (cause)
        return reply_from_problem(NOT_READY, cause);
    if (!prober_is_any_in_service(self->prober))
        return reply_from_problem(NO_ENDPOINT, NULL);
    return health_page(self);
}

static reply metrics_page(const admin *self)
{
    buffer text = {0};
    const service *running = self->service;
    const live_route *default_route = live_settings_default_route(running->current);
    again_fleet_status fleet = fleet_link_read(self->fleet);
    gauges now = {.connections = running->connections,
                  .buffered_bytes = running->memory.used,
                  .budget = default_route->budget,
                  .breaker = default_route->breaker,
                  .log_lines_lost = running->log ? access_log_lines_lost(running->log) : -1,
                  .spans_dropped = running->tracer ? tracer_spans_dropped(running->tracer) : -1,
                  .store_up = running->store ? key_store_is_up(running->store) : -1,
                  .keys_in_doubt = running->store ? key_store_keys_in_doubt(running->store) : -1,
                  .fleet_hosts = fleet.hosts,
                  .is_fleet_up = fleet.is_connected,
                  .reloads = self->reloads,
                  .last_reload_ok = !self->last_reload_failed};
    metrics_write(running->metrics, &now, &text);
    live_settings_write_metrics(running->current, &text);
    endpoint_status endpoints[MOST_ENDPOINTS];
    endpoint_metrics_write(endpoints, self->prober ? prober_read(self->prober, endpoints) : 0,
                           &text);
    return reply_from_text(STATUS_OK, "text/plain; version=0.0.4; charset=utf-8", &text);
}

static reply page_for(const admin *self, const request *asked)
{
    static const struct {
        const char *path;
        reply (*make)(const admin *self);
    } pages[] = {
        {"/healthz", health_page}, {"/readyz", readiness_page}, {"/metrics", metrics_page}};
    size_t size = strcspn(asked->target, "?");
    for (size_t i = 0;
         i < COUNT_OF(pages) && (request_is(asked, "GET") || request_is(asked, "HEAD")); i++)
        if (size == strlen(pages[i].path) && memcmp(asked->target, pages[i].path, size) == 0)
            return pages[i].make(self);
    return reply_from_problem(NO_SUCH_PAGE, NULL);
}

static void on_request(void *arg, client *from, request *head, problem found)
{
    admin *self = arg;
    reply page = found ? reply_from_problem(found, NULL) : page_for(self, head);
    if (page.problem)
        metrics_count_problem(self->service->metrics, page.problem);
    request_clear(head);
    stream_send_whole(&from->stream, &page);
}

void admin_open(admin *self, loop *on, const service *running, again_fleet *fleet,
                const prober *endpoints)
{
    *self = (admin){.server = {.loop = on,
                               .limits = &admin_limits,
                               .connections = &self->connections,
                               .on_request = on_request,
                               .arg = self},
                    .service = running,
                    .fleet = fleet,
                    .prober = endpoints};
}

void admin_give_client(admin *self, int socket, const address *peer)
{
    server_accept(&self->server, socket, peer, NULL);
}

void admin_close(admin *self)
{
    server_enter_stage(&self->server, STOPPING);
}
