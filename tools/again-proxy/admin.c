#include "admin.h"

#include "clerk.h"
#include "fields.h"
#include "metrics.h"
#include "options.h"
#include "reply.h"
#include "say.h"

#include <stdatomic.h>
#include <string.h>

enum { MOST_ADMIN_CONNECTIONS = 64, ADMIN_IDLE_SECONDS = 10 };

static struct MHD_Daemon *server;
static atomic_bool is_draining;

/* Healthy without its store too, since other traffic still flows. */
static void write_health(FILE *out)
{
    fputs("{\"status\":\"ok\"", out);
    if (config->store)
        fprintf(out, ",\"store\":\"%s\"", clerk_finds_store_up() ? "up" : "down");
    fputs("}\n", out);
}

static reply page(const char *type, void (*write_page)(FILE *out))
{
    reply made = {.status = MHD_HTTP_OK};
    fields_add(&made.fields, "Content-Type", type);
    FILE *out = allocated(open_memstream(&made.body.data, &made.body.size));
    write_page(out);
    fclose(out);
    return made;
}

static reply page_for(const char *method, const char *path)
{
    bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    if (reads && strcmp(path, "/metrics") == 0)
        return page("text/plain; version=0.0.4; charset=utf-8", metrics_write);
    if (!reads || strcmp(path, "/healthz") != 0)
        return reply_from_problem(NO_SUCH_PAGE, NULL);
    return is_draining ? reply_from_problem(SHUTTING_DOWN, NULL)
                       : page("application/json", write_health);
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **context)
{
    (void)unused, (void)version, (void)data, (void)size, (void)context;
    reply made = page_for(method, path);
    return reply_queue(&made, connection, false, NULL, NULL);
}

void admin_start(int listening_socket)
{
    server = MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request,
                              NULL, MHD_OPTION_LISTEN_SOCKET, listening_socket,
                              MHD_OPTION_CONNECTION_LIMIT, MOST_ADMIN_CONNECTIONS,
                              MHD_OPTION_CONNECTION_TIMEOUT, ADMIN_IDLE_SECONDS, MHD_OPTION_END);
    if (!server)
        die("cannot start libmicrohttpd for --admin");
}

void admin_report_draining(void)
{
    is_draining = true;
}

void admin_stop(void)
{
    if (server)
        MHD_stop_daemon(server);
}
