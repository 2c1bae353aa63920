/* One thread's event loop, with its timers, its deferred tasks and its messages from other threads.
 *
 * The rule for callbacks: a part never calls back from inside a function that its owner has called.
 * It defers the report to a task instead, so that the owner's state cannot change in the middle of
 * a call. */
#ifndef PROXY_LOOP_H
#define PROXY_LOOP_H

#include "net/buffer.h"

#include <again/again.h>
#include <sys/queue.h>
#include <uv.h>

/* The struct of `type` whose `member` is at `pointer`. */
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

enum { POSTPONE_MS = 10 };

/* A piece of work for a loop. Embed it in the object that it concerns, set `run`, and zero the
 * rest. */
typedef struct task {
    void (*run)(struct task *self);
    TAILQ_ENTRY(task) link;
    bool is_deferred;
    uint64_t postponed_until; /* in libuv's milliseconds, or 0 */
} task;
typedef TAILQ_HEAD(task_queue, task) task_queue;

typedef struct loop {
    uv_loop_t uv;
    uv_idle_t runner; /* active while there are deferred tasks */
    task_queue deferred;
    uv_timer_t reminder; /* for the first of the postponed tasks */
    task_queue postponed;
    uv_async_t async;
    uv_mutex_t lock; /* for `messages` */
    task_queue messages;

    memory_total *memory;
    /* Scratch space, which holds nothing once control returns to the loop. */
    char input[LARGEST_PIECE];   /* what was just read from a socket */
    char spooled[LARGEST_PIECE]; /* what was just read from a body's file */
    buffer head;                 /* a head that is about to be written */
} loop;

/* Dies on failure, as it is for start-up. */
loop *loop_new(memory_total *memory);
/* Runs until loop_stop, and then until the handles that are still open have closed. */
void loop_run(loop *self);
void loop_stop(loop *self);
/* Once no thread can post to it any more. Tasks that were posted after its end are dropped. */
void loop_free(loop *self);

/* Runs the task on the loop's next round. Deferring it twice runs it once. */
void loop_defer(loop *self, task *work);
/* Runs the task in about POSTPONE_MS. It is for work that a quick request never needs, since
 * cancelling it costs next to nothing. A task is either deferred or postponed, never both. */
void loop_postpone(loop *self, task *work);
void loop_cancel(loop *self, task *work);
/* From any thread. The task runs on the loop's thread, and must not be touched until then. */
void loop_post(loop *self, task *message);
/* The loop's `head`, emptied. */
buffer *loop_head_buffer(loop *self);

/* A timer that is cheap to set, to move later and to stop, as most requests do all three. */
typedef struct timer {
    uv_timer_t uv;
    task arm;
    again_ns due, armed_for;
    void (*on_due)(struct timer *self);
    void (*on_closed)(struct timer *self);
} timer;

void timer_init(timer *self, loop *owner, void (*on_due)(timer *));
/* Never fires before `due`, an instant of again_now. AGAIN_UNLIMITED stops it. */
void timer_set(timer *self, again_ns due);
/* `on_closed`, if not NULL, runs after all other callbacks of this round, and may free the timer.
 */
void timer_close(timer *self, void (*on_closed)(timer *));

/* The instant `duration` after `now`, where either may be AGAIN_UNLIMITED. */
static inline again_ns time_after(again_ns now, again_ns duration)
{
    return duration > AGAIN_UNLIMITED - now ? AGAIN_UNLIMITED : now + duration;
}

static inline again_ns earlier(again_ns one, again_ns other)
{
    return one < other ? one : other;
}

/* Dies if a libuv call at start-up has failed. */
void must(int uv_result);

/* Limits a warning to once in ten seconds, so that a fault which every request meets does not flood
 * stderr. It is the time when the warning may next be printed. Zeroed, it is due. */
typedef _Atomic again_ns warning;

static inline bool warning_is_due(warning *next)
{
    again_ns now = again_now(), due = *next;
    return now >= due && atomic_compare_exchange_strong(next, &due, now + AGAIN_SECONDS(10));
}

#endif
