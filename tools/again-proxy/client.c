#include "client.h"

#include "bounds.h"
#include "exchange.h"
#include "linger.h"
#include "metrics.h"
#include "say.h"

#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* In a drain, a request that is already on its way is still served. */
#define DRAIN_GRACE AGAIN_MS(200)

void client_suspend(client *self)
{
    self->is_suspended = true;
    MHD_suspend_connection(self->connection);
}

void client_wake(client *self)
{
    if (self->is_suspended)
        MHD_resume_connection(self->connection);
    self->is_suspended = false;
    self->worker->server_has_work = true;
}

/* libmicrohttpd does not watch a connection that is suspended. */
bool client_has_left(const client *self)
{
    return poll(&(struct pollfd){.fd = self->socket, .events = POLLRDHUP}, 1, 0) > 0;
}

void client_reset_on_close(client *self, bool is_on)
{
    setsockopt(self->socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = is_on},
               sizeof(struct linger));
}

static void await_request(client *self, again_ns patience)
{
    self->idle_since = again_now();
    self->deadline = self->idle_since + patience;
}

static client *open_client(worker *owner, struct MHD_Connection *connection)
{
    client *self = allocated(calloc(1, sizeof *self));
    self->worker = owner;
    self->connection = connection;
    self->socket =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    self->host = host_text(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
    await_request(self, config->client_timeout);
    LIST_INSERT_HEAD(&owner->clients, self, link);
    metrics_add_connections(1);
    return self;
}

static void on_connection(void *owner, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode event)
{
    client *self = *context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = open_client(owner, connection);
        return;
    }
    if (self->exchange) /* it can fail a request line without a word */
        exchange_lose_client(self->exchange, false);
    if (self->may_be_sending)
        linger(owner, dup(self->socket), NO_PROBLEM);
    LIST_REMOVE(self, link);
    metrics_add_connections(-1);
    free(self);
}

/* Only here is the target as it was sent. */
static void *on_request_line(void *unused, const char *target, struct MHD_Connection *connection)
{
    (void)unused;
    client *self =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!self->exchange)
        self->exchange = exchange_new(self, target ? target : "");
    self->deadline = self->exchange->began + config->client_timeout;
    self->may_be_sending = true;
    return self;
}

static enum MHD_Result take_head(client *self, const char *method, const char *version)
{
    exchange *current = self->exchange;
    problem found =
        request_read_head(&current->request, self->connection, method, version, self->host.text);
    self->deadline = again_now() + config->client_timeout;
    if (!found)
        return MHD_YES;
    exchange_refuse(current, found);
    return exchange_queue_reply(current); /* this early, it closes the connection too */
}

static enum MHD_Result take_body(client *self, const char *data, size_t *size)
{
    again_ns earned = self->deadline + AGAIN_SECONDS((again_ns)*size) / LEAST_UPLOAD_PER_SECOND;
    again_ns most = again_now() + config->client_timeout;
    self->deadline = earned < most ? earned : most;
    problem found = request_add_body(&self->exchange->request, data, *size);
    *size = 0;
    if (found)
        exchange_interrupt(self->exchange, found);
    return found ? MHD_NO : MHD_YES;
}

/* It suspends on the second call, not the first. By then libmicrohttpd has stopped reading, and so
 * does not drop a client that has closed only its sending side. */
static enum MHD_Result await_reply(client *self)
{
    exchange *current = self->exchange;
    if (self->may_be_sending) {
        self->may_be_sending = false;
        self->deadline = AGAIN_UNLIMITED;
        exchange_begin(current);
    } else if (!current->status) {
        client_suspend(self);
    }
    return current->status ? exchange_queue_reply(current) : MHD_YES;
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **context)
{
    (void)unused, (void)connection, (void)path;
    client *self = *context;
    if (self->may_be_sending && self->exchange->status) /* it was interrupted */
        return MHD_NO;
    if (!self->exchange->request.method)
        return take_head(self, method, version);
    return *size > 0 ? take_body(self, data, size) : await_reply(self);
}

static void on_request_end(void *unused, struct MHD_Connection *connection, void **context,
                           enum MHD_RequestTerminationCode ending)
{
    (void)unused, (void)connection;
    client *self = *context;
    if (!self || !self->exchange)
        return;
    exchange_lose_client(self->exchange, ending == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    await_request(self, config->idle_timeout);
}

/* TURBO, because without it a close begins with a FIN, and a reset after that goes unseen. */
struct MHD_Daemon *clients_start_server(worker *owner)
{
    unsigned idle_seconds = (unsigned)((config->idle_timeout - 1) / AGAIN_SECONDS(1)) + 1;
    /* clang-format off */
    struct MHD_Daemon *server = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_TURBO,
        0, NULL, NULL, on_request, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, owner,
        MHD_OPTION_URI_LOG_CALLBACK, on_request_line, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_end, NULL,
        MHD_OPTION_CONNECTION_LIMIT, UINT_MAX,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, config->max_headers,
        MHD_OPTION_CONNECTION_TIMEOUT, idle_seconds,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_END);
    /* clang-format on */
    if (!server)
        die("cannot start libmicrohttpd");
    return server;
}

/* At a limit of its own, libmicrohttpd would leave clients waiting. */
void client_admit(worker *owner, int socket, const address *peer)
{
    if (metrics_connections() >= config->max_connections)
        MHD_run(owner->server); /* some may just have left */
    if (metrics_connections() >= config->max_connections)
        linger(owner, socket, TOO_MANY_CONNECTIONS);
    else
        MHD_add_connection(owner->server, socket, (const struct sockaddr *)&peer->socket,
                           peer->size);
    owner->server_has_work = true;
}

static bool is_overdue(const client *self, again_ns now)
{
    stage current = self->worker->stage;
    if (current == DRAINING && !self->exchange)
        return now >= self->idle_since + DRAIN_GRACE;
    return current == STOPPING || now >= self->deadline;
}

void clients_sweep(worker *owner, again_ns now)
{
    for (client *one = LIST_FIRST(&owner->clients); one; one = LIST_NEXT(one, link)) {
        if (!is_overdue(one, now))
            continue;
        if (one->exchange && one->may_be_sending && !one->exchange->status)
            exchange_interrupt(one->exchange,
                               owner->stage == STOPPING ? SHUTTING_DOWN : CLIENT_TOO_SLOW);
        /* A reply that has begun to go out is cut; one that has not gets until the next sweep. */
        if (one->exchange && !one->may_be_sending && !one->exchange->is_queued)
            continue;
        if (one->exchange && one->exchange->relay) /* so that no FIN can pass for its end */
            (void)connect(one->socket, &(struct sockaddr){.sa_family = AF_UNSPEC},
                          sizeof(sa_family_t));
        shutdown(one->socket, SHUT_RDWR);
        client_wake(one);
    }
}
