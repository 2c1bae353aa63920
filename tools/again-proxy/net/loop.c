#include "net/loop.h"

#include "net/block.h"

#include <stdlib.h>

void must(int uv_result)
{
    if (uv_result < 0)
        die("cannot start: %s", uv_strerror(uv_result));
}

/* A task that defers itself anew waits for the next round, so that sockets get their turn. */
static void run_deferred(uv_idle_t *runner)
{
    loop *self = CONTAINER_OF(runner, loop, runner);
    task end_of_round = {0};
    TAILQ_INSERT_TAIL(&self->deferred, &end_of_round, link);
    for (task *work; (work = TAILQ_FIRST(&self->deferred)) != &end_of_round;) {
        loop_cancel(self, work);
        work->run(work);
    }
    TAILQ_REMOVE(&self->deferred, &end_of_round, link);
    if (TAILQ_EMPTY(&self->deferred))
        uv_idle_stop(runner);
}

static void run_postponed(uv_timer_t *reminder)
{
    loop *self = CONTAINER_OF(reminder, loop, reminder);
    uint64_t now = uv_now(&self->uv);
    task *work;
    while ((work = TAILQ_FIRST(&self->postponed)) && work->postponed_until <= now) {
        loop_cancel(self, work);
        work->run(work);
    }
    if (work)
        uv_timer_start(reminder, run_postponed, work->postponed_until - now, 0);
}

static void run_messages(uv_async_t *async)
{
    loop *self = CONTAINER_OF(async, loop, async);
    task_queue arrived = TAILQ_HEAD_INITIALIZER(arrived);
    uv_mutex_lock(&self->lock);
    TAILQ_CONCAT(&arrived, &self->messages, link);
    uv_mutex_unlock(&self->lock);
    for (task *message = TAILQ_FIRST(&arrived), *next; message; message = next) {
        next = TAILQ_NEXT(message, link);
        message->run(message);
    }
}

loop *loop_new(memory_total *memory)
{
    loop *self = allocated(calloc(1, sizeof *self));
    self->memory = memory;
    TAILQ_INIT(&self->deferred);
    TAILQ_INIT(&self->postponed);
    TAILQ_INIT(&self->messages);
    must(uv_loop_init(&self->uv));
    must(uv_idle_init(&self->uv, &self->runner));
    must(uv_timer_init(&self->uv, &self->reminder));
    must(uv_async_init(&self->uv, &self->async, run_messages));
    must(uv_mutex_init(&self->lock));
    return self;
}

void loop_run(loop *self)
{
    block_cache_open();
    uv_run(&self->uv, UV_RUN_DEFAULT);
    block_cache_close();
}

void loop_stop(loop *self)
{
    uv_unref((uv_handle_t *)&self->async);
}

void loop_free(loop *self)
{
    uv_close((uv_handle_t *)&self->async, NULL);
    uv_close((uv_handle_t *)&self->runner, NULL);
    uv_close((uv_handle_t *)&self->reminder, NULL);
    uv_run(&self->uv, UV_RUN_DEFAULT);
    uv_loop_close(&self->uv);
    uv_mutex_destroy(&self->lock);
    buffer_clear(&self->head);
    free(self);
}

void loop_defer(loop *self, task *work)
{
    if (work->is_deferred)
        return;
    work->is_deferred = true;
    TAILQ_INSERT_TAIL(&self->deferred, work, link);
    uv_idle_start(&self->runner, run_deferred);
}

void loop_postpone(loop *self, task *work)
{
    if (work->postponed_until)
        return;
    work->postponed_until = uv_now(&self->uv) + POSTPONE_MS;
    TAILQ_INSERT_TAIL(&self->postponed, work, link);
    if (!uv_is_active((uv_handle_t *)&self->reminder))
        uv_timer_start(&self->reminder, run_postponed, POSTPONE_MS, 0);
}

void loop_cancel(loop *self, task *work)
{
    if (work->is_deferred)
        TAILQ_REMOVE(&self->deferred, work, link);
    else if (work->postponed_until)
        TAILQ_REMOVE(&self->postponed, work, link);
    work->is_deferred = false;
    work->postponed_until = 0;
}

void loop_post(loop *self, task *message)
{
    uv_mutex_lock(&self->lock);
    bool is_first = TAILQ_EMPTY(&self->messages);
    TAILQ_INSERT_TAIL(&self->messages, message, link);
    uv_mutex_unlock(&self->lock);
    if (is_first)
        uv_async_send(&self->async);
}

buffer *loop_head_buffer(loop *self)
{
    self->head.size = 0;
    self->head.has_failed = false;
    return &self->head;
}

static loop *loop_of(const timer *self)
{
    return CONTAINER_OF(self->uv.loop, loop, uv);
}

static void on_timer(uv_timer_t *uv)
{
    timer *self = (timer *)uv;
    self->armed_for = AGAIN_UNLIMITED;
    if (again_now() < self->due) {
        timer_set(self, self->due);
        return;
    }
    self->due = AGAIN_UNLIMITED;
    self->on_due(self);
}

static int64_t milliseconds_left(const timer *self)
{
    return self->due / AGAIN_MS(1) + 1 - (int64_t)uv_now(self->uv.loop);
}

/* libuv's timer is only ever moved to an earlier time. If it fires too soon, it is set again. */
static void arm_timer(timer *self, int64_t least_wait)
{
    if (self->due >= self->armed_for)
        return;
    self->armed_for = self->due;
    int64_t wait = milliseconds_left(self);
    uv_timer_start(&self->uv, on_timer, (uint64_t)(wait > least_wait ? wait : least_wait), 0);
}

/* If the loop was held up meanwhile, the timer may be due already. */
static void arm_postponed_timer(task *arm)
{
    arm_timer(CONTAINER_OF(arm, timer, arm), 0);
}

void timer_init(timer *self, loop *owner, void (*on_due)(timer *))
{
    uv_timer_init(&owner->uv, &self->uv);
    self->arm = (task){.run = arm_postponed_timer};
    self->due = self->armed_for = AGAIN_UNLIMITED;
    self->on_due = on_due;
}

/* Most timers are closed within moments, so a distant one stays out of libuv's heap at first. */
void timer_set(timer *self, again_ns due)
{
    self->due = due;
    if (due >= self->armed_for)
        return;
    if (milliseconds_left(self) > POSTPONE_MS)
        loop_postpone(loop_of(self), &self->arm);
    else /* libuv 1.44 would run a timer that keeps setting itself to zero without ever polling */
        arm_timer(self, 1);
}

static void on_timer_closed(uv_handle_t *uv)
{
    timer *self = (timer *)uv;
    if (self->on_closed)
        self->on_closed(self);
}

void timer_close(timer *self, void (*on_closed)(timer *))
{
    self->on_closed = on_closed;
    loop_cancel(loop_of(self), &self->arm);
    uv_close((uv_handle_t *)&self->uv, on_timer_closed);
}
