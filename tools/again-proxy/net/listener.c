/* A listener has one socket of its own, or any number of systemd's. How it closes depends on who
 * serves the next connection:
 *
 * - Nobody: it accepts what is queued, and closes.
 * - systemd keeps the socket open, so what is queued stays there for the next proxy.
 * - With --reuse-port a successor is listening. This one turns new connections away, and goes on
 *   accepting until those that were on their way have arrived. */
#include "net/listener.h"

#include "net/activation.h"
#include "net/loop.h"
#include "net/reuse_port.h"
#include "net/socket_file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

enum { PAUSE_MS = 100, HANDSHAKE_MS = 100, MOST_UNSENT = 128 << 10 };

typedef struct listening_socket {
    uv_poll_t poll;
    listener *listener;
    int fd;
    address name;
    bool has_older_connections; /* queued before the options were set, so they lack them */
} listening_socket;

struct listener {
    listener_role role;
    bool is_inherited, reuse_port;
    socket_file file;
    uv_timer_t pause, handover;
    size_t open_handles;
    warning cannot_accept;
    listener_accepted *on_accepted;
    void (*on_closed)(void *owner);
    void *owner;
    size_t count;
    listening_socket sockets[];
};

static bool is_tcp(const address *name)
{
    return name->any.sa_family == AF_INET || name->any.sa_family == AF_INET6;
}

static bool set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

/* Accepted connections inherit these options. Keep-alive detects a dead client while a stream is
 * quiet. The limit on unsent bytes keeps the kernel from buffering megabytes, during which a slow
 * reader would seem to have stalled. */
static bool set_tcp_options(int fd)
{
    return set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
           set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
           set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MOST_UNSENT);
}

static bool read_local_address(listening_socket *own)
{
    address name = {.size = sizeof name.local};
    if (getsockname(own->fd, &name.any, &name.size) != 0)
        return false;
    own->name = name;
    return true;
}

/* Returns NULL, or why it could not. */
static const char *try_to_listen(listener *self, listening_socket *own)
{
    own->fd = socket(own->name.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (own->fd < 0)
        return strerror(errno);
    if (!is_tcp(&own->name))
        return socket_file_listen(&self->file, own->fd, &own->name, self->reuse_port);
    bool is_listening = set_option(own->fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
                        (!self->reuse_port || set_option(own->fd, SOL_SOCKET, SO_REUSEPORT, 1)) &&
                        set_tcp_options(own->fd) &&
                        bind(own->fd, &own->name.any, own->name.size) == 0 &&
                        listen(own->fd, SOMAXCONN) == 0 && read_local_address(own);
    return is_listening ? NULL : strerror(errno);
}

static void listen_or_die(listener *self)
{
    const char *cause = try_to_listen(self, self->sockets);
    if (cause)
        die("cannot listen on %s: %s; see --%s", address_format(&self->sockets->name).text, cause,
            self->role == LISTENER_ADMIN ? "admin" : "listen");
}

static void inherit(listening_socket *own, int fd)
{
    own->fd = fd;
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0 || !read_local_address(own) ||
        (is_tcp(&own->name) && !set_tcp_options(fd)))
        die("cannot use descriptor %d of LISTEN_FDS: %s", fd, strerror(errno));
    own->has_older_connections = is_tcp(&own->name);
}

listener *listener_open(listener_role role, const address *wanted, bool reuse_port)
{
    int passed = activation_count();
    listener *self =
        allocated(calloc(1, sizeof *self + ((size_t)passed + 1) * sizeof(listening_socket)));
    self->role = role;
    for (int i = 0; i < passed; i++)
        if (activation_is_named(i, "admin") == (role == LISTENER_ADMIN))
            inherit(&self->sockets[self->count++], FIRST_PASSED_SOCKET + i);
    self->is_inherited = self->count > 0;
    if (self->is_inherited)
        return self;
    if (!wanted || !wanted->size) {
        free(self);
        return NULL;
    }
    self->sockets[self->count++] = (listening_socket){.fd = -1, .name = *wanted};
    self->reuse_port = reuse_port;
    /* A shared address is bound only at the start, so that a proxy which fails before then has
     * taken no connections from the one that is running. */
    if (!reuse_port)
        listen_or_die(self);
    return self;
}

bool listener_is_inherited(const listener *self)
{
    return self->is_inherited;
}

/* False, with errno set, if the system has no room for another. */
static bool accept_queued(listening_socket *own)
{
    for (int count = 0; count <= SOMAXCONN; count++) {
        address peer = {.size = sizeof peer.local};
        int fd = accept4(own->fd, &peer.any, &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            if (own->has_older_connections)
                set_tcp_options(fd);
            own->listener->on_accepted(own->listener->owner, fd, &peer);
        } else if (errno == EAGAIN) {
            own->has_older_connections = false;
            return true;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            return false;
        }
    }
    return true;
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void start_polling(uv_timer_t *pause)
{
    listener *self = pause->data;
    for (size_t i = 0; i < self->count; i++)
        uv_poll_start(&self->sockets[i].poll, UV_READABLE, on_ready);
}

/* After a failure the socket is still readable, so without a pause the loop would spin. */
static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)events;
    listening_socket *own = CONTAINER_OF(poll, listening_socket, poll);
    int error = accept_queued(own) ? -status : errno;
    if (!error)
        return;
    if (warning_is_due(&own->listener->cannot_accept))
        say("cannot accept a connection: %s", strerror(error));
    uv_poll_stop(poll);
    uv_timer_start(&own->listener->pause, start_polling, PAUSE_MS, 0);
}

void listener_start(listener *self, loop *on, listener_accepted *on_accepted, void *owner)
{
    if (self->reuse_port)
        listen_or_die(self);
    self->on_accepted = on_accepted;
    self->owner = owner;
    must(uv_timer_init(&on->uv, &self->pause));
    must(uv_timer_init(&on->uv, &self->handover));
    self->pause.data = self->handover.data = self;
    for (listening_socket *own = self->sockets; own < self->sockets + self->count; own++) {
        must(uv_poll_init(&on->uv, &own->poll, own->fd)); /* which makes it non-blocking */
        own->poll.data = own->listener = self;
        say("%s on %s", self->role == LISTENER_ADMIN ? "admin pages" : "listening",
            address_format(&own->name).text);
    }
    start_polling(&self->pause);
}

static void on_handle_closed(uv_handle_t *handle)
{
    listener *self = handle->data;
    if (--self->open_handles > 0)
        return;
    if (self->on_closed)
        self->on_closed(self->owner);
    free(self);
}

static void close_handle(listener *self, void *handle)
{
    self->open_handles++;
    uv_close(handle, on_handle_closed);
}

static void close_now(listener *self)
{
    for (listening_socket *own = self->sockets; own < self->sockets + self->count; own++) {
        close_handle(self, &own->poll);
        if (!self->is_inherited)
            accept_queued(own);
        if (self->reuse_port && is_tcp(&own->name))
            reuse_port_stop_steering(own->fd);
        close(own->fd);
    }
    close_handle(self, &self->pause);
    close_handle(self, &self->handover);
}

static void end_handover(uv_timer_t *handover)
{
    close_now(handover->data);
}

/* Steering has no effect if this listener is the port's only one, or its second. So SYNs that still
 * arrive are dropped as well. */
static void drop_syns(uv_timer_t *handover)
{
    listener *self = handover->data;
    reuse_port_drop_syns(self->sockets->fd);
    uv_timer_start(handover, end_handover, HANDSHAKE_MS, 0);
}

void listener_close(listener *self, void (*on_closed)(void *owner))
{
    assert(self->on_accepted);
    self->on_closed = on_closed;
    socket_file_remove(&self->file);
    if (!self->reuse_port) {
        close_now(self);
    } else if (is_tcp(&self->sockets->name)) {
        reuse_port_steer_away(self->sockets->fd);
        uv_timer_start(&self->handover, drop_syns, HANDSHAKE_MS, 0);
    } else {
        uv_timer_start(&self->handover, end_handover, HANDSHAKE_MS, 0);
    }
}
