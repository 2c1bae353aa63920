/* The main thread controls a worker only by posting tasks to its loop. During a drain a timer
 * checks whether any client or exchange is left. When none is, the loop stops, and the thread posts
 * `ended` to the main thread. */
#include "exchange/worker.h"

#include "exchange/dispatch.h"

#include <stdlib.h>
#include <unistd.h>

#define DRAIN_CHECK_INTERVAL AGAIN_MS(10)
/* How long a drain waits for work that may never end: late replies, and endless streams. */
#define DRAIN_GRACE AGAIN_SECONDS(1)

struct worker {
    dispatch *dispatch;
    loop *loop, *main_loop;
    uv_thread_t thread;
    task retire, drain, stop, *ended;
    atomic_bool is_retire_posted;
    dispatch_update *prepared; /* the main thread's, during a reload */
    timer drain_check;
    again_ns grace_ends;
    bool blocks_successor, is_closed;
};

typedef struct new_client {
    task message;
    worker *worker;
    binding *through;
    int socket;
    address peer;
} new_client;

static void admit_client(task *message)
{
    new_client *one = (new_client *)message;
    dispatch_accept(one->worker->dispatch, one->through, one->socket, &one->peer);
    one->through->arriving--;
    binding_release(one->through);
    free(one);
}

loop *worker_loop(const worker *self)
{
    return self->loop;
}

void worker_give_client(worker *self, binding *through, int socket, const address *peer)
{
    uv_thread_t caller = uv_thread_self();
    if (uv_thread_equal(&caller, &self->thread)) {
        dispatch_accept(self->dispatch, through, socket, peer);
        return;
    }
    new_client *one = malloc(sizeof *one);
    if (!one) {
        close(socket);
        return;
    }
    *one = (new_client){{.run = admit_client}, self, binding_hold(through), socket, *peer};
    through->arriving++;
    loop_post(self->loop, &one->message);
}

bool worker_prepare_reload(worker *self, const service_table *current, service_table *next)
{
    self->prepared = dispatch_prepare(self->dispatch, current, next);
    return self->prepared != NULL;
}

void worker_commit_reload(worker *self)
{
    dispatch_commit(self->prepared);
    self->prepared = NULL;
}

void worker_cancel_reload(worker *self)
{
    dispatch_discard(self->prepared);
    self->prepared = NULL;
}

static void retire_unused(task *message)
{
    worker *self = CONTAINER_OF(message, worker, retire);
    self->is_retire_posted = false;
    dispatch_retire_unused(self->dispatch);
}

void worker_note_closed_listener(worker *self)
{
    if (!atomic_exchange(&self->is_retire_posted, true))
        loop_post(self->loop, &self->retire);
}

static void check_drain(timer *check)
{
    worker *self = CONTAINER_OF(check, worker, drain_check);
    again_ns now = again_now();
    if (now >= self->grace_ends)
        dispatch_for_each_service(self->dispatch, exchanges_give_up_late_replies);
    if (now >= self->grace_ends && self->blocks_successor)
        dispatch_for_each_service(self->dispatch, exchanges_end_endless_streams);
    if (!dispatch_is_idle(self->dispatch)) {
        timer_set(check, now + DRAIN_CHECK_INTERVAL);
        return;
    }
    self->is_closed = true;
    dispatch_close(self->dispatch);
    timer_close(check, NULL);
    loop_stop(self->loop);
}

static void begin_drain(task *message)
{
    worker *self = CONTAINER_OF(message, worker, drain);
    dispatch_enter_stage(self->dispatch, DRAINING);
    check_drain(&self->drain_check);
}

static void begin_stop(task *message)
{
    worker *self = CONTAINER_OF(message, worker, stop);
    if (!self->is_closed)
        dispatch_enter_stage(self->dispatch, STOPPING);
}

static void run(void *arg)
{
    worker *self = arg;
    loop_run(self->loop);
    loop_post(self->main_loop, self->ended);
}

worker *worker_start(service_table *first, loop *main_loop, task *ended)
{
    worker *self = allocated(malloc(sizeof *self));
    *self = (worker){.loop = loop_new(&first->entries->service->shared->memory),
                     .main_loop = main_loop,
                     .retire.run = retire_unused,
                     .drain.run = begin_drain,
                     .stop.run = begin_stop,
                     .ended = ended};
    timer_init(&self->drain_check, self->loop, check_drain);
    self->dispatch = dispatch_new(self->loop, first);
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
    dispatch_free(self->dispatch);
    loop_free(self->loop);
    free(self);
}
