#include "linger.h"

#include "say.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define PATIENCE AGAIN_SECONDS(2)
enum { MOST_LINGERERS = 256 };

typedef struct lingerer {
    uv_poll_t poll;
    LIST_ENTRY(lingerer) link;
    int socket;
    problem farewell;
    again_ns deadline;
} lingerer;

static atomic_int lingering;

static void say_farewell(lingerer *self)
{
    if (self->farewell)
        problem_send(self->farewell, self->socket);
    self->farewell = NO_PROBLEM;
    shutdown(self->socket, SHUT_WR);
}

static void let_go(lingerer *self)
{
    say_farewell(self);
    LIST_REMOVE(self, link);
    lingering--;
    uv_close((uv_handle_t *)&self->poll, free_handle);
    close(self->socket);
}

static void discard_input(uv_poll_t *poll, int status, int events)
{
    (void)events;
    lingerer *self = (lingerer *)poll;
    char discarded[64 << 10];
    ssize_t size = read(self->socket, discarded, sizeof discarded);
    if (status < 0 || size == 0 || (size < 0 && errno != EAGAIN))
        let_go(self);
    else if (self->farewell)
        say_farewell(self);
}

void linger(worker *owner, int socket, problem farewell)
{
    if (socket < 0)
        return;
    lingerer *self = allocated(malloc(sizeof *self));
    *self = (lingerer){.socket = socket, .farewell = farewell, .deadline = again_now() + PATIENCE};
    if (lingering >= MOST_LINGERERS || uv_poll_init(&owner->loop, &self->poll, socket) != 0) {
        say_farewell(self);
        close(socket);
        free(self);
        return;
    }
    lingering++;
    LIST_INSERT_HEAD(&owner->lingerers, self, link);
    uv_poll_start(&self->poll, UV_READABLE, discard_input);
    if (!farewell)
        say_farewell(self);
}

void lingerers_sweep(worker *owner, again_ns now)
{
    for (lingerer *one = LIST_FIRST(&owner->lingerers), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        if (now >= one->deadline || owner->stage == STOPPING)
            let_go(one);
    }
}
