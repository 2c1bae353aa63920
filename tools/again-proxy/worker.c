#include "worker.h"

#include "call.h"
#include "client.h"
#include "exchange.h"
#include "linger.h"
#include "say.h"
#include "upstream.h"

#include <stdlib.h>

enum { SWEEP_MS = 200, MOST_RUNS_IN_A_ROW = 4 };

static void on_server_events(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    ((worker *)poll->loop->data)->server_has_work = true;
}

static void do_nothing(uv_idle_t *idle)
{
    (void)idle;
}

/* The server runs once all else has, so that one run sends every answer that is ready. */
static void run_server(uv_prepare_t *prepare)
{
    worker *self = prepare->loop->data;
    for (int runs = 0; self->server_has_work && runs < MOST_RUNS_IN_A_ROW; runs++) {
        MHD_UNSIGNED_LONG_LONG wait;
        self->server_has_work = false;
        MHD_run(self->server);
        self->server_has_work |= MHD_get_timeout(self->server, &wait) == MHD_YES && wait == 0;
    }
    if (self->server_has_work)
        uv_idle_start(&self->stay_awake, do_nothing);
    else
        uv_idle_stop(&self->stay_awake);
}

static void close_down(worker *self)
{
    uv_close((uv_handle_t *)&self->server_events, NULL);
    uv_close((uv_handle_t *)&self->before_sleep, NULL);
    uv_close((uv_handle_t *)&self->stay_awake, NULL);
    uv_close((uv_handle_t *)&self->sweep, NULL);
    uv_unref((uv_handle_t *)&self->mailbox.bell); /* the owner may not know yet */
    MHD_stop_daemon(self->server);
    self->server = NULL;
    calls_free(self);
    upstream_close(self->upstream);
}

static void sweep(uv_timer_t *timer)
{
    worker *self = timer->loop->data;
    again_ns now = again_now();
    exchanges_sweep(self, now);
    clients_sweep(self, now);
    lingerers_sweep(self, now);
    self->server_has_work = true; /* for its own timeouts */
    if (self->stage != SERVING && LIST_EMPTY(&self->clients) && LIST_EMPTY(&self->exchanges) &&
        LIST_EMPTY(&self->lingerers))
        close_down(self);
}

static void run_loop(void *arg)
{
    worker *self = arg;
    uv_run(&self->loop, UV_RUN_DEFAULT);
    mailbox_post(self->owner, &self->ended);
}

void worker_start(worker *self, mailbox *owner, void (*on_end)(letter *))
{
    *self = (worker){.owner = owner, .ended.open = on_end};
    must(uv_loop_init(&self->loop));
    self->loop.data = self;
    mailbox_init(&self->mailbox, &self->loop);
    self->upstream = upstream_open(&self->loop, call_attempt_ended);
    self->server = clients_start_server(self);
    int events = MHD_get_daemon_info(self->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    must(uv_poll_init(&self->loop, &self->server_events, events));
    uv_poll_start(&self->server_events, UV_READABLE, on_server_events);
    uv_prepare_init(&self->loop, &self->before_sleep);
    uv_prepare_start(&self->before_sleep, run_server);
    uv_idle_init(&self->loop, &self->stay_awake);
    uv_timer_init(&self->loop, &self->sweep);
    uv_timer_start(&self->sweep, sweep, SWEEP_MS, SWEEP_MS);
    must(uv_thread_create(&self->thread, run_loop, self));
}

void worker_join(worker *self)
{
    uv_thread_join(&self->thread);
    uv_close((uv_handle_t *)&self->mailbox.bell, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
}

typedef struct arrival {
    letter letter;
    worker *worker;
    int socket;
    address peer;
} arrival;

static void admit_client(letter *sent)
{
    arrival *one = (arrival *)sent;
    client_admit(one->worker, one->socket, &one->peer);
    free(one);
}

void worker_give_client(worker *self, int socket, const address *peer)
{
    arrival *one = allocated(malloc(sizeof *one));
    *one = (arrival){{.open = admit_client}, self, socket, *peer};
    mailbox_post(&self->mailbox, &one->letter);
}

static void enter_stage(letter *sent)
{
    worker *self = ((stage_order *)sent)->worker;
    self->stage = ((stage_order *)sent)->stage;
}

/* By letter, so that it follows the clients that were given before. */
void worker_enter_stage(worker *self, stage next)
{
    self->orders[next] = (stage_order){{.open = enter_stage}, self, next};
    mailbox_post(&self->mailbox, &self->orders[next].letter);
}
