#include "observe/admin.h"

#include "http/message.h"

static const client_limits admin_limits = {.max_headers = 32 << 10,
                                           .max_connections = 64,
                                           .client_timeout = AGAIN_SECONDS(10),
                                           .idle_timeout = AGAIN_SECONDS(10)};

/* The proxy is healthy even while its store is down, since requests without a key still work. */
static reply health_page(const admin *self)
{
    if (self->is_draining)
        return reply_from_problem(SHUTTING_DOWN, NULL);
    buffer text = {0};
    int store_up = self->sources.store_up(self->sources.arg);
    buffer_add_text(&text, "{\"status\":\"ok\"");
    if (store_up >= 0)
        buffer_printf(&text, ",\"store\":\"%s\"", store_up ? "up" : "down");
    buffer_add_text(&text, "}\n");
    return reply_from_text(STATUS_OK, "application/json", &text);
}

static reply readiness_page(const admin *self)
{
    if (!self->is_draining && !self->sources.is_ready(self->sources.arg))
        return reply_from_problem(NO_ENDPOINT, NULL);
    return health_page(self);
}

static reply metrics_page(const admin *self)
{
    buffer text = {0};
    self->sources.write_metrics(self->sources.arg, &text);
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
        metrics_count_problem(self->sources.metrics, page.problem);
    request_clear(head);
    stream_send_whole(&from->stream, &page);
}

void admin_open(admin *self, loop *on, admin_sources sources)
{
    *self = (admin){.server = {.loop = on,
                               .limits = &admin_limits,
                               .connections = &self->connections,
                               .on_request = on_request,
                               .arg = self},
                    .sources = sources};
}

void admin_give_client(admin *self, int socket, const address *peer)
{
    server_accept(&self->server, socket, peer, NULL);
}

void admin_close(admin *self)
{
    server_enter_stage(&self->server, STOPPING);
}
