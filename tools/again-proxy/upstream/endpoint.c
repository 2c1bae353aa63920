/* The pool is a list of idle connections, with the most recently used first. They stay watched, so
 * that a close by the server is seen, and idle_limit.c learns from it how long the server keeps
 * one. A connection is reused only while it is within that limit.
 *
 * Connections that speak HTTP/2 are in a list of their own. A request takes the oldest that has
 * room, so that the others fall idle and close.
 *
 * A connection on which a client may have logged in never enters the pool. It waits in that
 * client's `affinity`, and closes with the client. */
#include "upstream/endpoint.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

endpoint *endpoint_new(endpoint_context *context, const origin *name, const address *at)
{
    endpoint *self = malloc(sizeof *self);
    endpoint_health *joined = self ? balancer_join(context->balancer, name, at) : NULL;
    if (!joined) {
        free(self);
        return NULL;
    }
    *self = (endpoint){.loop = context->loop,
                       .context = context,
                       .origin = *name,
                       .address = *at,
                       .health = joined,
                       .references = 1};
    TAILQ_INIT(&self->pool);
    TAILQ_INIT(&self->shared);
    LIST_INSERT_HEAD(&context->endpoints, self, link);
    tls_client_use(&self->tls, name->is_tls ? context->tls : NULL);
    return self;
}

endpoint *endpoint_new_beside(const endpoint *served, const health_url *page)
{
    endpoint *self = endpoint_new(served->context, &served->origin, &served->address);
    if (!self)
        return NULL;
    health_url_apply(page, &self->origin, &self->address);
    tls_client_use(&self->tls, self->origin.is_tls ? self->context->tls : NULL);
    return self;
}

static void drop_reference(endpoint *self)
{
    if (--self->references > 0)
        return;
    tls_client_use(&self->tls, NULL);
    health_leave(self->health);
    free(self);
}

void endpoint_hold(endpoint **holder, endpoint *next)
{
    if (next)
        next->references++;
    if (*holder)
        drop_reference(*holder);
    *holder = next;
}

static void free_connection(net_socket *closed)
{
    drop_reference(((connection *)closed)->endpoint);
    http1_client_free(((connection *)closed)->http1);
    free(closed);
}

void connection_close(connection *self)
{
    if (self->http2)
        return;
    socket_notify_close(&self->socket); /* a request that is cut still shows it by its length */
    socket_close(&self->socket, free_connection);
}

static bool is_outdated(const connection *self)
{
    return self->endpoint->is_retired || self->generation != self->endpoint->generation;
}

static bool can_be_kept(const connection *self)
{
    return !is_outdated(self) && !self->socket.has_hung_up && !socket_is_full(&self->socket);
}

/* An idle connection is of no more use if anything arrives on it, apart from TLS's own messages. */
static bool has_ended(net_socket *idle, int events)
{
    return (events & (SOCKET_HUNG_UP | SOCKET_BROKEN)) || socket_read(idle, 1) != -EAGAIN;
}

static connection *hand_over(connection *self, socket_handler *handler, void *user)
{
    self->socket.handler = handler;
    self->user = user;
    return self;
}

static void on_event_for_stream(net_socket *from, int events)
{
    http1_client_handle(((connection *)from)->http1, events);
}

http_stream *connection_open_stream(connection *self, size_t head_limit)
{
    if (self->http2)
        return http2_client_open(self->http2, head_limit);
    self->socket.handler = on_event_for_stream;
    return http1_client_open(self->http1, head_limit);
}

/* ---- The pool ---- */

static void leave_pool(connection *self)
{
    TAILQ_REMOVE(&self->endpoint->pool, self, link);
    self->endpoint->pool_size--;
    self->endpoint->context->pooled--;
}

static void evict(connection *self)
{
    leave_pool(self);
    connection_close(self);
}

static void note_close(connection *self)
{
    idle_limit_note_close(&self->endpoint->idle_limit, again_now() - self->idle_since);
    evict(self);
}

/* The largest pool gives way, so that no endpoint can keep the others from having one. */
static void shrink_pools(endpoint *largest)
{
    for (endpoint *one = LIST_FIRST(&largest->context->endpoints); one; one = LIST_NEXT(one, link))
        if (one->pool_size > largest->pool_size)
            largest = one;
    evict(TAILQ_LAST(&largest->pool, connection_list));
}

static void on_pooled_event(net_socket *from, int events)
{
    connection *self = (connection *)from;
    if (events & SOCKET_TIMED_OUT) {
        idle_limit_note_survival(&self->endpoint->idle_limit, LONGEST_IDLE);
        evict(self);
    } else if (has_ended(from, events)) {
        note_close(self);
    }
}

void connection_release(connection *self)
{
    endpoint *home = self->endpoint;
    if (self->http2 || !can_be_kept(self)) {
        connection_close(self);
        return;
    }
    self->idle_since = again_now();
    self->socket.handler = on_pooled_event;
    socket_set_reading(&self->socket, true);
    timer_set(&self->socket.deadline, self->idle_since + LONGEST_IDLE);
    TAILQ_INSERT_HEAD(&home->pool, self, link);
    home->pool_size++;
    if (++home->context->pooled > home->context->pool_limit)
        shrink_pools(home);
}

/* If all are too old, the caller makes a new connection. One of them is closed in its place, or the
 * pool would grow with each burst of writes. The oldest stays, because when the server closes it
 * shows the idle limit. */
static connection *take_from_pool(endpoint *self, bool is_write, again_ns now,
                                  socket_handler *handler, void *user)
{
    for (connection *one; (one = TAILQ_FIRST(&self->pool));) {
        if (!idle_limit_allows(&self->idle_limit, now - one->idle_since, is_write)) {
            const connection *oldest = TAILQ_LAST(&self->pool, connection_list);
            if (socket_has_no_input(&oldest->socket))
                idle_limit_note_survival(&self->idle_limit, now - oldest->idle_since);
            if (!idle_limit_allows(&self->idle_limit, now - one->idle_since, is_write)) {
                if (one != oldest)
                    evict(one);
                return NULL;
            }
        }
        /* The server may have closed it since the loop last polled. A lost write may not be safe to
         * retry, so it is worth a system call to check. */
        if (is_write && !socket_has_no_input(&one->socket)) {
            note_close(one);
            continue;
        }
        leave_pool(one);
        timer_set(&one->socket.deadline, AGAIN_UNLIMITED);
        return hand_over(one, handler, user);
    }
    return NULL;
}

/* ---- Shared connections ---- */

static connection *find_shared(const endpoint *self)
{
    connection *one = TAILQ_FIRST(&self->shared);
    while (one && !http2_client_has_room(one->http2))
        one = TAILQ_NEXT(one, link);
    return one;
}

static void on_shared_event(net_socket *from, int events)
{
    http2_client_handle(((connection *)from)->http2, events);
}

static void close_shared(net_socket *ended)
{
    connection *self = (connection *)ended;
    TAILQ_REMOVE(&self->endpoint->shared, self, link);
    http2_client_free(self->http2);
    self->http2 = NULL;
    connection_close(self);
}

/* Requests that come together each begin a connection, and the first that is ready serves all. */
int connection_begin_protocol(connection **chosen, size_t head_limit)
{
    connection *self = *chosen;
    endpoint *home = self->endpoint;
    bool is_wanted = self->protocol == PROTOCOL_HTTP2;
    if (self->socket.tls ? !tls_has_chosen_http2(self->socket.tls) : !is_wanted)
        return is_wanted ? -EPROTONOSUPPORT : 0;
    connection *other = find_shared(home);
    if (other) {
        connection_close(self);
        *chosen = other;
        return 0;
    }
    self->http2 =
        http2_client_new(&self->socket, &home->habits, head_limit, LONGEST_IDLE, close_shared);
    if (!self->http2)
        return -ENOMEM;
    self->socket.handler = on_shared_event;
    TAILQ_INSERT_TAIL(&home->shared, self, link);
    if (is_outdated(self))
        http2_client_retire(self->http2);
    return 0;
}

/* HTTP/2 has no Upgrade, and no login for a whole connection. gRPC needs it. */
protocol_choice endpoint_protocol_for(const endpoint *self, protocol_choice setting,
                                      const request *asked, bool needs_own_connection)
{
    if (asked->is_upgrade || needs_own_connection)
        return PROTOCOL_HTTP1;
    if (setting != PROTOCOL_AUTO || asked->is_grpc)
        return setting != PROTOCOL_AUTO ? setting : PROTOCOL_HTTP2;
    return self->origin.is_tls && !self->habits.wants_http1 ? PROTOCOL_AUTO : PROTOCOL_HTTP1;
}

connection *endpoint_reuse(endpoint *self, protocol_choice protocol, bool is_write, again_ns now,
                           socket_handler *handler, void *user)
{
    connection *shared = protocol == PROTOCOL_HTTP1 ? NULL : find_shared(self);
    return shared || protocol == PROTOCOL_HTTP2
               ? shared
               : take_from_pool(self, is_write, now, handler, user);
}

/* ---- A connection that is kept for one client ---- */

static void close_kept(net_socket *kept)
{
    connection *self = (connection *)kept;
    ((affinity *)self->user)->kept = NULL;
    connection_close(self);
}

static void on_kept_event(net_socket *from, int events)
{
    if (has_ended(from, events))
        close_kept(from);
}

void connection_keep_for(connection *self, affinity *tie)
{
    if (!tie || tie->kept || !can_be_kept(self)) {
        connection_close(self);
        return;
    }
    tie->kept = &self->socket;
    tie->close = close_kept;
    hand_over(self, on_kept_event, tie);
    socket_set_reading(&self->socket, true);
}

/* Its age does not count, since no other connection has the client's login. */
connection *connection_take_kept(affinity *tie, socket_handler *handler, void *user)
{
    connection *self = (connection *)tie->kept;
    if (!self || !can_be_kept(self) || !socket_has_no_input(&self->socket)) {
        affinity_clear(tie);
        return NULL;
    }
    tie->kept = NULL;
    return hand_over(self, handler, user);
}

/* ---- New connections ---- */

/* Keep-alive finds a dead server behind a stream, which has no time limit. */
static int open_socket(const address *to)
{
    static const int on = 1, probe_after_seconds = 60;
    int fd = socket(to->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (to->any.sa_family != AF_UNIX) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &probe_after_seconds, sizeof probe_after_seconds);
    }
    if (connect(fd, &to->any, to->size) == 0 || errno == EINPROGRESS)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

int endpoint_connect(endpoint *self, protocol_choice protocol, socket_handler *handler, void *user,
                     connection **out)
{
    connection *made = malloc(sizeof *made);
    http1_client *http1 = made ? http1_client_new(&made->socket) : NULL;
    const origin *to = &self->origin;
    const char *name = *to->server_name ? to->server_name : to->host;
    SSL *tls =
        http1 && to->is_tls ? tls_connect_to(&self->tls, name, protocol != PROTOCOL_HTTP1) : NULL;
    int fd = !http1 || (to->is_tls && !tls) ? -ENOMEM : open_socket(&self->address);
    if (fd < 0)
        SSL_free(tls);
    int error =
        fd < 0 ? fd : socket_open(&made->socket, self->loop, fd, SOCKET_OUTGOING, tls, handler);
    if (error) {
        http1_client_free(http1);
        free(made);
        return error;
    }
    made->endpoint = self;
    made->protocol = protocol;
    made->http1 = http1;
    made->http2 = NULL;
    made->idle_since = 0;
    made->generation = self->generation;
    made->user = user;
    self->references++;
    *out = made;
    return 0;
}

/* ---- Reloading and retiring ---- */

static void retire_connections(endpoint *self)
{
    while (!TAILQ_EMPTY(&self->pool))
        evict(TAILQ_FIRST(&self->pool));
    for (connection *one = TAILQ_FIRST(&self->shared); one; one = TAILQ_NEXT(one, link))
        http2_client_retire(one->http2);
}

void endpoint_configure(endpoint *self)
{
    const endpoint_context *context = self->context;
    if (!self->origin.is_tls || self->tls.context == context->tls)
        return;
    if (!tls_has_same_certificates(self->tls.context, context->tls)) {
        self->generation++;
        retire_connections(self);
    }
    tls_client_use(&self->tls, context->tls);
}

void endpoint_retire(endpoint *self)
{
    self->is_retired = true;
    LIST_REMOVE(self, link);
    retire_connections(self);
    drop_reference(self);
}
