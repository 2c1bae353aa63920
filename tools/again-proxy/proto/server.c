#include "proto/server.h"

#include <openssl/err.h>
#include <unistd.h>

enum { MOST_WITHOUT_SLOT = 256, LEAST_UPLOAD_PER_SECOND = 1 << 10 };

void server_enter_stage(server *self, server_stage stage)
{
    self->stage = stage;
    for (client_connection *one = LIST_FIRST(&self->clients), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        one->apply_stage(one);
    }
}

bool server_take_slot(server *self)
{
    if (++*self->connections <= (int)self->limits->max_connections)
        return true;
    server_release_slot(self);
    return false;
}

void server_release_slot(server *self)
{
    --*self->connections;
}

bool server_is_crowded(const server *self)
{
    return self->clients_without_slot >= MOST_WITHOUT_SLOT;
}

/* Each byte extends the deadline a little, so an upload may be slow but may not stall. */
again_ns server_extend_upload(const server *self, again_ns read_by, size_t size, again_ns now)
{
    again_ns earned = read_by + AGAIN_SECONDS((again_ns)size) / LEAST_UPLOAD_PER_SECOND;
    return earlier(earned, now + self->limits->client_timeout);
}

bool client_connection_open(client_connection *self, server *home, int socket, SSL_CTX *context,
                            socket_handler *handler)
{
    SSL *tls = context ? SSL_new(context) : NULL;
    if (context && !tls) {
        ERR_clear_error();
        close(socket);
        return false;
    }
    if (tls)
        SSL_set_accept_state(tls);
    if (socket_open(&self->socket, home->loop, socket, SOCKET_ACCEPTED, tls, handler) != 0)
        return false;
    self->server = home;
    LIST_INSERT_HEAD(&home->clients, self, link);
    self->holds_slot = server_take_slot(home);
    home->clients_without_slot += !self->holds_slot;
    return true;
}

void client_connection_release_slot(client_connection *self)
{
    if (!self->holds_slot)
        return;
    self->holds_slot = false;
    server_release_slot(self->server);
    self->server->clients_without_slot++;
}

void client_connection_close(client_connection *self)
{
    client_connection_release_slot(self);
    self->server->clients_without_slot--;
    LIST_REMOVE(self, link);
    socket_close(&self->socket, self->on_closed);
}
