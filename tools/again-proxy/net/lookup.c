/* getaddrinfo blocks, and cannot be interrupted. libuv's pool runs only two look-ups at a time for
 * the whole process, so one name that hangs would hold up all others, and the proxy's exit too.
 * Each look-up therefore has a detached thread of its own. The thread and the loop both hold the
 * look-up, and the last to let go frees it. */
#include "net/lookup.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct lookup {
    uv_async_t answered;
    lookup_handler *handler;
    void *owner;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    atomic_int holders;

    pthread_mutex_t lock; /* for the rest */
    bool is_cancelled;    /* so `answered` must not be used */
    int error;
    struct addrinfo *found;
};

static void release(lookup *self)
{
    if (--self->holders > 0)
        return;
    if (self->found)
        freeaddrinfo(self->found);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static void *run_thread(void *arg)
{
    static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    lookup *self = arg;
    struct addrinfo *found = NULL;
    int error = getaddrinfo(self->host, self->port, &hints, &found);
    pthread_mutex_lock(&self->lock);
    self->error = error;
    self->found = error ? NULL : found;
    if (!self->is_cancelled)
        uv_async_send(&self->answered);
    pthread_mutex_unlock(&self->lock);
    release(self);
    return NULL;
}

static void on_closed(uv_handle_t *answered)
{
    release((lookup *)answered);
}

void lookup_cancel(lookup *self)
{
    pthread_mutex_lock(&self->lock);
    self->is_cancelled = true;
    pthread_mutex_unlock(&self->lock);
    uv_close((uv_handle_t *)&self->answered, on_closed);
}

static void on_answered(uv_async_t *answered)
{
    lookup *self = (lookup *)answered;
    lookup_cancel(self); /* its lock also makes the answer visible to this thread */
    self->handler(self->owner, self->error, self->found);
}

lookup *lookup_begin(loop *on, const char *host, const char *port, lookup_handler *handler,
                     void *owner)
{
    lookup *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (lookup){
        .handler = handler, .owner = owner, .holders = 2, .lock = PTHREAD_MUTEX_INITIALIZER};
    (void)snprintf(self->host, sizeof self->host, "%s", host);
    (void)snprintf(self->port, sizeof self->port, "%s", port);
    if (uv_async_init(&on->uv, &self->answered, on_answered) != 0) {
        free(self);
        return NULL;
    }
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_thread, self) != 0) {
        self->holders--;
        lookup_cancel(self);
        return NULL;
    }
    pthread_detach(thread);
    return self;
}
