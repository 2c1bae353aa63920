/* A client's connection. It reads requests one at a time, and writes the reply that the request's
 * owner gives it. The owner is an exchange. The admin port answers at once, and needs none.
 *
 * A slot is one of the connections that --max-connections allows. */
#ifndef PROXY_CLIENT_H
#define PROXY_CLIENT_H

#include "config/settings.h"
#include "http/parser.h"
#include "net/affinity.h"
#include "net/socket.h"

typedef struct client client;

/* The callbacks for a request's owner. They come until its reply has been sent or aborted. */
typedef struct client_events {
    void (*data)(void *owner, span data);       /* bytes of the body, or of a tunnel */
    void (*end)(void *owner);                   /* the body or the tunnel's input has ended */
    void (*problem)(void *owner, problem kind); /* the rest cannot be read, so answer with this */
    void (*drained)(void *owner);               /* there is room for more of the reply */
    void (*left)(void *owner);   /* it has closed its sending side, so it is probably gone */
    void (*closed)(void *owner); /* the client must not be used any more */
} client_events;

/* The callee takes over *head, and either answers at once or calls client_attach. With a problem,
 * the head has only what could be read. */
typedef void request_handler(void *arg, client *from, request *head, problem found);

typedef enum server_stage { SERVING, DRAINING, STOPPING } server_stage;

/* What the clients of one loop have in common. */
typedef struct server {
    loop *loop;
    const client_limits *limits;
    atomic_int *connections; /* over all loops that share the limits */
    request_handler *on_request;
    void *arg;
    server_stage stage;
    LIST_HEAD(, client) clients;
    unsigned clients_without_slot; /* clients that are only there to be refused or to linger */
} server;

typedef enum client_state {
    CLIENT_IDLE,
    CLIENT_READING_HEAD,
    CLIENT_HOLDING_BODY, /* its owner has not asked for the body yet */
    CLIENT_READING_BODY,
    CLIENT_ANSWERING,
    CLIENT_TUNNELLING,
    CLIENT_FLUSHING, /* the request has no owner any more, but some of its reply is unsent */
    CLIENT_LINGERING,
    CLIENT_CLOSED
} client_state;

typedef enum reply_framing {
    FRAMING_NO_BODY,
    FRAMING_LENGTH,
    FRAMING_CHUNKS,
    FRAMING_CLOSE
} reply_framing;

/* Its fields are private to this folder. */
struct client {
    net_socket stream;
    server *server;
    LIST_ENTRY(client) link;
    client_state state;
    address_text host;
    bool holds_slot, has_hung_up, has_no_more_input, is_paused, is_using_input;
    bool has_login; /* as in `parser`, in this request or an earlier one */
    affinity affinity;
    backlog unread;
    again_ns read_at;                             /* when input was last used */
    again_ns read_by, write_by, presumed_gone_at; /* each AGAIN_UNLIMITED if it does not apply */

    /* The current request. */
    const client_events *events;
    void *owner;
    again_ns began;
    parser parser;
    request head;
    bool is_for_head, is_http_1_0, expects_continue, keeps_alive;
    bool is_aborted; /* the reply will not be finished */
    reply_framing framing;
};

/* Takes over the socket, which is closed if there is no memory for it. `tls` may be NULL. */
void client_open(server *home, int socket, const address *peer, SSL_CTX *tls);
/* In a drain, connections close once they are idle. At a stop, those without an owner close now. */
void server_enter_stage(server *self, server_stage stage);

void client_attach(client *self, const client_events *events, void *owner);
/* Lets the body come, or `end` if there is none. */
void client_read_body(client *self);
/* Stops or resumes a tunnel's input. */
void client_pause(client *self, bool is_paused);
/* Whether `host`, which may be NULL, is just the address and port that the client connected to. */
bool client_came_to(const client *self, const char *host);
/* Whether it has closed its sending side. This may be known before the `left` event. */
static inline bool client_has_hung_up(const client *self)
{
    return self->has_hung_up;
}

static inline const char *client_host(const client *self)
{
    return self->host.text;
}

static inline bool client_is_tls(const client *self)
{
    return self->stream.tls != NULL;
}

/* NULL unless it needs an upstream connection of its own. It lasts as long as the client. */
static inline affinity *client_affinity(client *self)
{
    return self->has_login ? &self->affinity : NULL;
}

/* When the request's first byte arrived. */
static inline again_ns client_request_began(const client *self)
{
    return self->began;
}

/* Whether the owner should wait for `drained`. */
static inline bool client_is_full(const client *self)
{
    return socket_is_full(&self->stream);
}

/* For response.c: at a 101, after bytes were written, and when the owner has no more to write. */
void client_begin_tunnel(client *self);
void client_note_output(client *self);
void client_end_request(client *self);

#endif
