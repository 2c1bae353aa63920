/* The main thread controls a worker only by posting tasks to its loop. During a drain a timer
 * checks whether any client or exchange is left. When none is, the loop stops, and the thread posts
 * `ended` to the main thread. */
#include "exchange/worker.h"

#include "exchange/exchange.h"

#include <stdlib.h>
#include <unistd.h>

#define DRAIN_CHECK_INTERVAL AGAIN_MS(10)
/* How long a drain waits for work that may never end: late replies, and endless streams. */
#define DRAIN_GRACE AGAIN_SECONDS(1)

struct worker {
    exchanges exchanges;
    loop *loop, *main_loop;
    uv_thread_t thread;
    task configure, drain, stop, *ended;
    _Atomic(live_settings *) next; /* not NULL while `configure` is posted */
    timer drain_check;
    again_ns grace_ends;
    bool blocks_successor, is_closed;
};

typedef struct new_client {
    task message;
    worker *worker;
    int socket;
    address peer;
} new_client;

static void open_client(worker *self, int socket, const address *peer)
{
    exchanges *home = &self->exchanges;
    server_accept(&home->server, socket, peer, home->live->client_tls);
}

static void admit_client(task *message)
{
    new_client *one = (new_client *)message;
    open_client(one->worker, one->socket, &one->peer);
    free(one);
}

loop *worker_loop(const worker *self)
{
    return self->loop;
}

void worker_give_client(worker *self, int socket, const address *peer)
{
    uv_thread_t caller = uv_thread_self();
    if (uv_thread_equal(&caller, &self->thread)) {
        open_client(self, socket, peer);
        return;
    }
    new_client *one = malloc(sizeof *one);
    if (!one) {
        close(socket);
        return;
    }
    *one = (new_client){{.run = admit_client}, self, socket, *peer};
    loop_post(self->loop, &one->message);
}

static void take_configuration(task *message)
{
    worker *self = CONTAINER_OF(message, worker, configure);
    exchanges_configure(&self->exchanges, atomic_exchange(&self->next, NULL));
}

void worker_configure(worker *self, live_settings *next)
{
    live_settings *superseded = atomic_exchange(&self->next, live_settings_hold(next));
    if (superseded)
        live_settings_release(superseded);
    else
        loop_post(self->loop, &self->configure);
}

static void check_drain(timer *check)
{
    worker *self = CONTAINER_OF(check, worker, drain_check);
    again_ns now = again_now();
    if (now >= self->grace_ends)
        exchanges_give_up_late_replies(&self->exchanges);
    if (now >= self->grace_ends && self->blocks_successor)
        exchanges_end_endless_streams(&self->exchanges);
    if (!exchanges_are_idle(&self->exchanges)) {
        timer_set(check, now + DRAIN_CHECK_INTERVAL);
        return;
    }
    self->is_closed = true;
    exchanges_close(&self->exchanges);
    timer_close(check, NULL);
    loop_stop(self->loop);
}

static void begin_drain(task *message)
{
    worker *self = CONTAINER_OF(message, worker, drain);
    exchanges_enter_stage(&self->exchanges, DRAINING);
    check_drain(&self->drain_check);
}

static void begin_stop(task *message)
{
    worker *self = CONTAINER_OF(message, worker, stop);
    if (!self->is_closed)
        exchanges_enter_stage(&self->exchanges, STOPPING);
}

static void run(void *arg)
{
    worker *self = arg;
    loop_run(self->loop);
    loop_post(self->main_loop, self->ended);
}

worker *worker_start(service *running, loop *main_loop, task *ended)
{
    worker *self = allocated(malloc(sizeof *self));
    *self = (worker){.loop = loop_new(&running->memory),
                     .main_loop = main_loop,
                     .configure.run = take_configuration,
                     .drain.run = begin_drain,
                     .stop.run = begin_stop,
                     .ended = ended};
    timer_init(&self->drain_check, self->loop, check_drain);
    exchanges_open(&self->exchanges, running, self->loop);
    must(uv_thread_create(&self->thread, run, self));
    return self;
}

void worker_drain(worker *self, bool blocks_successor)
{
    self->grace_ends = again_now() + DRAIN_GRACE;
    self->blocks_successor = blocks_successor;
    loop_post(self->loop, &self->drain);
}

void worker_stop(worker *self)
{
    loop_post(self->loop, &self->stop);
}

void worker_free(worker *self)
{
    uv_thread_join(&self->thread);
    loop_free(self->loop);
    free(self);
}
