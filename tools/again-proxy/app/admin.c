#include "app/admin.h"

#include "http/message.h"
#include "observe/pages.h"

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
    const key_store *store = self->shared->store;
    buffer_add_text(&text, "{\"status\":\"ok\"");
    if (store)
        buffer_printf(&text, ",\"store\":\"%s\"", key_store_is_up(store) ? "up" : "down");
    buffer_add_text(&text, "}\n");
    return reply_from_text(STATUS_OK, "application/json", &text);
}

/* Why a new client of the service would be refused now, or NULL. */
static const char *shortage(const service_entry *of)
{
    if (of->service->connections >= (int)of->live->settings->limits.max_connections)
        return "it is at its --max-connections";
    const memory_total *memory = of->service->memory;
    return memory->used < memory->limit ? NULL : "it is at its --max-memory";
}

static bool has_spare_descriptor(void)
{
    int spare = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (spare >= 0)
        close(spare);
    return spare >= 0;
}

/* The store does not count. Requests without a key work without it, and all replicas share it. An
 * outbound service is shared too, so its outage would take every replica out at once. */
static reply readiness_page(const admin *self)
{
    if (self->is_stopping)
        return reply_from_problem(SHUTTING_DOWN, NULL);
    if (!has_spare_descriptor())
        return reply_from_problem(NOT_READY, "it is at its limit on open files");
    const service_table *all = self->services;
    for (const service_entry *one = all->entries; one < all->entries + all->count; one++) {
        const settings *its = one->live->settings;
        if (its->name && !its->is_inbound)
            continue;
        const char *cause = shortage(one);
        if (cause)
            return reply_from_problem(NOT_READY, cause);
        if (!prober_is_any_in_service(one->service->prober))
            return reply_from_problem(NO_ENDPOINT, its->name);
    }
    return health_page(self);
}

static void write_process_metrics(const admin *self, buffer *out)
{
    const shared_state *shared = self->shared;
    again_fleet_status fleet = fleet_link_read(self->fleet);
    gauges now = {.buffered_bytes = shared->memory.used,
                  .log_lines_lost = shared->log ? access_log_lines_lost(shared->log) : -1,
                  .spans_dropped = shared->tracer ? tracer_spans_dropped(shared->tracer) : -1,
                  .store_up = shared->store ? key_store_is_up(shared->store) : -1,
                  .keys_in_doubt = shared->store ? key_store_keys_in_doubt(shared->store) : -1,
                  .fleet_hosts = fleet.hosts,
                  .is_fleet_up = fleet.is_connected,
                  .reloads = self->reloads,
                  .last_reload_ok = !self->last_reload_failed};
    const service_table *all = self->services;
    for (const service_entry *one = all->entries; one < all->entries + all->count; one++)
        if (service_table_find_binding(all, one->binding) == one)
            now.connections += *service_entry_connections(one);
    gauges_write(&now, out);
}

static void write_service_metrics(const service_entry *of, buffer *out)
{
    const service *running = of->service;
    const live_route *default_route = live_settings_default_route(of->live);
    metrics_write(running->metrics, default_route->budget, default_route->breaker, out);
    if (*running->name)
        share_metrics_write(running->connections, running->memory->used, out);
    live_settings_write_metrics(of->live, out);
    endpoint_status endpoints[MOST_ENDPOINTS];
    endpoint_metrics_write(endpoints, running->prober ? prober_read(running->prober, endpoints) : 0,
                           out);
}

static void write_labelled_services(const admin *self, buffer *out)
{
    service_page pages[MOST_SERVICES + 1] = {0};
    size_t count = self->services->count;
    for (size_t i = 0; i < count; i++) {
        pages[i].service = self->services->entries[i].service->name;
        write_service_metrics(&self->services->entries[i], &pages[i].text);
    }
    metrics_write_problems(self->shared->metrics, &pages[count].text);
    pages_join(pages, count + 1, out);
}

static reply metrics_page(const admin *self)
{
    buffer text = {0};
    if (self->services->top->service_count > 0)
        write_labelled_services(self, &text);
    else
        write_service_metrics(self->services->entries, &text);
    write_process_metrics(self, &text);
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
    bool is_read = request_is(asked, "GET") || request_is(asked, "HEAD");
    for (size_t i = 0; is_read && i < COUNT_OF(pages); i++)
        if (size == strlen(pages[i].path) && memcmp(asked->target, pages[i].path, size) == 0)
            return pages[i].make(self);
    return reply_from_problem(NO_SUCH_PAGE, NULL);
}

static void on_request(void *arg, client *from, request *head, problem found)
{
    admin *self = arg;
    reply page = found ? reply_from_problem(found, NULL) : page_for(self, head);
    if (page.problem)
        metrics_count_problem(self->shared->metrics, page.problem);
    request_clear(head);
    stream_send_whole(&from->stream, &page);
}

void admin_open(admin *self, loop *on, const shared_state *shared, again_fleet *fleet)
{
    *self = (admin){.server = {.loop = on,
                               .limits = &admin_limits,
                               .connections = &self->connections,
                               .on_request = on_request,
                               .arg = self},
                    .shared = shared,
                    .fleet = fleet};
}

void admin_give_client(admin *self, int socket, const address *peer)
{
    server_accept(&self->server, socket, peer, NULL);
}

void admin_close(admin *self)
{
    server_enter_stage(&self->server, STOPPING);
}
