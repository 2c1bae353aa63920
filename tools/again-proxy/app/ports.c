#include "app/ports.h"

#include "flags.h"

#include <stdlib.h>

typedef enum port_state { PORT_BOUND, PORT_ACCEPTING, PORT_CLOSING } port_state;

typedef struct port {
    LIST_ENTRY(port) link;
    ports *home;
    entrance *entrance;
    listener *listener;
    port_state state;
} port;

static void on_accepted(void *arg, int socket, const address *peer)
{
    port *self = arg;
    self->home->on_client(self->home->owner, self->entrance, socket, peer);
}

static void free_port(port *self)
{
    LIST_REMOVE(self, link);
    entrance_release(self->entrance);
    free(self);
}

static void on_closed(void *arg)
{
    port *self = arg;
    ports *home = self->home;
    self->entrance->is_closed = true;
    free_port(self);
    home->on_closed(home->owner);
}

static void close_port(port *self)
{
    if (self->state == PORT_ACCEPTING)
        listener_close(self->listener, on_closed);
    self->state = PORT_CLOSING;
}

void ports_open_only(ports *self, const settings *chosen)
{
    port *only = allocated(calloc(1, sizeof *only));
    only->home = self;
    only->listener = listener_open(LISTENER_CLIENTS, &chosen->listen, chosen->reuse_port);
    LIST_INSERT_HEAD(&self->all, only, link);
}

static bool open_port(ports *self, const roster_entry *wanted, bool is_first, char *why)
{
    for (port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link)) {
        if (!one->entrance) /* ports_open_only came before the roster */
            one->entrance = entrance_hold(wanted->entrance);
        if (one->entrance == wanted->entrance)
            return true;
    }
    const settings *chosen = wanted->live->settings;
    char cause[WHY_SIZE] = "out of memory";
    port *added = calloc(1, sizeof *added);
    if (added)
        added->listener = listener_try_open(&chosen->listen, chosen->reuse_port, is_first, cause);
    if (!added || !added->listener) {
        free(added);
        return refuse_value(why, "service %s %s", chosen->name, cause);
    }
    added->home = self;
    added->entrance = entrance_hold(wanted->entrance);
    LIST_INSERT_HEAD(&self->all, added, link);
    return true;
}

bool ports_prepare(ports *self, const roster *next, bool is_first, char *why)
{
    size_t count = 0;
    while (count < next->count && open_port(self, &next->entries[count], is_first, why))
        count++;
    if (count == next->count)
        return true;
    for (port *one = LIST_FIRST(&self->all), *following; one; one = following) {
        following = LIST_NEXT(one, link);
        if (one->state != PORT_BOUND)
            continue;
        listener_discard(one->listener);
        free_port(one);
    }
    return false;
}

void ports_switch(ports *self, const roster *next)
{
    for (port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link)) {
        if (one->state == PORT_BOUND) {
            one->state = PORT_ACCEPTING;
            listener_start(one->listener, self->main_loop, self->accepting_loop, on_accepted, one);
        } else if (!roster_find_entrance(next, one->entrance)) {
            close_port(one);
        }
    }
}

bool ports_close_inbound(ports *self, const roster *current)
{
    bool has_closed = false;
    for (port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link)) {
        bool is_inbound = one->state == PORT_ACCEPTING;
        for (size_t i = 0; i < current->count; i++)
            if (current->entries[i].entrance == one->entrance)
                is_inbound &= current->entries[i].live->settings->is_inbound;
        if (is_inbound)
            close_port(one);
        has_closed |= is_inbound;
    }
    return has_closed;
}

bool ports_have_drained(const ports *self, const roster *current)
{
    for (const port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link))
        if (one->state == PORT_CLOSING)
            return false;
    for (const roster_entry *one = current->entries; one < current->entries + current->count; one++)
        if (one->entrance->is_closed &&
            (one->entrance->connections > 0 || one->service->connections > 0))
            return false;
    return true;
}

void ports_close_all(ports *self)
{
    for (port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link))
        close_port(one);
}

bool ports_are_closed(const ports *self)
{
    return LIST_EMPTY(&self->all);
}

bool ports_are_inherited(const ports *self)
{
    for (const port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link))
        if (listener_is_inherited(one->listener))
            return true;
    return false;
}
