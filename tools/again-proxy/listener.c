#include "listener.h"

#include "complain.h"
#include "places.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

enum { PAUSE_MS = 100, MOST_UNSENT = 128 << 10 };

int listen_on(const address *wanted, const char *flag)
{
    static const int on = 1, most_unsent = MOST_UNSENT;
    const struct sockaddr *place = (const struct sockaddr *)&wanted->socket;
    int fd = socket(place->sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    /* Connections inherit these. Keep-alive finds the dead client of a silent stream. With
     * megabytes unsent, a slow reader would go a whole timeout without seeming to read. */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on) != 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent, sizeof most_unsent) != 0 ||
        bind(fd, place, wanted->size) != 0 || listen(fd, SOMAXCONN) != 0) {
        const char *cause = strerror(errno);
        die("cannot listen on %s: %s; see --%s", host_and_port_text(place).text, cause, flag);
    }
    return fd;
}

void announce(int socket, const char *what)
{
    address own = {.size = sizeof own.socket};
    getsockname(socket, (struct sockaddr *)&own.socket, &own.size);
    say("%s on %s", what, host_and_port_text((struct sockaddr *)&own.socket).text);
}

/* False if the system has no room for another. */
static bool accept_waiting(listener *self)
{
    for (int count = 0; count < SOMAXCONN; count++) {
        address peer = {.size = sizeof peer.socket};
        int fd = accept4(self->socket, (struct sockaddr *)&peer.socket, &peer.size, SOCK_NONBLOCK);
        if (fd >= 0)
            worker_give_client(&self->workers[self->turn++ % config->workers], fd, &peer);
        else if (errno != ECONNABORTED)
            return errno == EAGAIN;
    }
    return true;
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void watch(uv_timer_t *pause)
{
    uv_poll_start(&((listener *)pause->data)->poll, UV_READABLE, on_ready);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    static complaint failure;
    listener *self = (listener *)poll;
    if (accept_waiting(self))
        return;
    if (is_due(&failure))
        say("cannot accept a connection: %s", strerror(errno));
    uv_poll_stop(poll);
    uv_timer_start(&self->pause, watch, PAUSE_MS, 0);
}

void listener_start(listener *self, uv_loop_t *loop, int socket, worker *workers)
{
    *self = (listener){.socket = socket, .workers = workers};
    must(uv_poll_init(loop, &self->poll, socket));
    uv_timer_init(loop, &self->pause);
    self->pause.data = self;
    watch(&self->pause);
}

/* Closing would reset those that have connected already. */
void listener_stop(listener *self)
{
    accept_waiting(self);
    uv_close((uv_handle_t *)&self->poll, NULL);
    uv_close((uv_handle_t *)&self->pause, NULL);
    close(self->socket);
}
