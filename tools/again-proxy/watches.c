#include "watches.h"

#include "buffer.h"
#include "say.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { EVENTS_AT_ONCE = 256 };

struct watches {
    uv_poll_t poll;
    int set;
    buffer is_wanted; /* a byte for each descriptor */
    socket_ready *on_ready;
    void *owner;
};

/* An error counts as readable, since a reply may have come before it. */
static int curl_events_for(uint32_t events)
{
    return (events & (EPOLLIN | EPOLLERR | EPOLLHUP) ? CURL_CSELECT_IN : 0) |
           (events & (EPOLLOUT | EPOLLERR) ? CURL_CSELECT_OUT : 0);
}

static void on_events(uv_poll_t *poll, int status, int unused)
{
    (void)status, (void)unused;
    watches *self = (watches *)poll;
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(self->set, events, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++) {
        int socket = events[i].data.fd;
        if (self->is_wanted.data[socket])
            self->on_ready(self->owner, socket, curl_events_for(events[i].events));
        else
            epoll_ctl(self->set, EPOLL_CTL_DEL, socket, NULL);
    }
}

watches *watches_open(uv_loop_t *loop, socket_ready *on_ready, void *owner)
{
    watches *self = allocated(malloc(sizeof *self));
    *self = (watches){.set = epoll_create1(EPOLL_CLOEXEC), .on_ready = on_ready, .owner = owner};
    must(self->set < 0 ? -errno : uv_poll_init(loop, &self->poll, self->set));
    uv_poll_start(&self->poll, UV_READABLE, on_events);
    return self;
}

void watches_change(watches *self, int socket, int what)
{
    while (self->is_wanted.size <= (size_t)socket)
        buffer_add(&self->is_wanted, "", 1);
    self->is_wanted.data[socket] = (char)(what != CURL_POLL_REMOVE);
    if (what == CURL_POLL_REMOVE)
        return;
    struct epoll_event wanted = {.events = (what & CURL_POLL_IN ? EPOLLIN : 0U) |
                                           (what & CURL_POLL_OUT ? EPOLLOUT : 0U),
                                 .data.fd = socket};
    if (epoll_ctl(self->set, EPOLL_CTL_MOD, socket, &wanted) != 0 &&
        epoll_ctl(self->set, EPOLL_CTL_ADD, socket, &wanted) != 0)
        must(-errno);
}

void watches_close(watches *self)
{
    uv_close((uv_handle_t *)&self->poll, free_handle);
    close(self->set);
    buffer_clear(&self->is_wanted);
}
