/* again-proxy: safe retries and Idempotency-Key for a service in any language. docs/architecture.md
 * describes the whole.
 *
 * This is the main thread. It handles the signals, serves the admin port and probes the endpoints.
 * If there are several workers, it also accepts connections and gives them to the workers in turn.
 *
 * A shutdown has three stages, and each SIGTERM or SIGINT moves it to the next. During
 * --shutdown-delay only /readyz changes. Then the listeners close and running requests finish,
 * which is the drain. After --drain-timeout those that are left are ended. The loop stops when
 * every worker has ended.
 *
 * A request to an inbound service may still call the others. So their listeners stay open until
 * the inbound ones have drained. */
#include "app/admin.h"
#include "app/fleet_link.h"
#include "app/ports.h"
#include "config/load.h"
#include "config/table.h"
#include "exchange/worker.h"
#include "secret_arguments.h"
#include "upstream/prober.h"

#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

const char program_name[] = "again-proxy";
const int program_failure = 2;

/* After the drain, SIGALRM ends a process that is stuck on a disk or a pipe. */
enum { ALARM_AFTER_DRAIN_SECONDS = 25 };
#define INBOUND_CHECK_INTERVAL AGAIN_MS(10)
static const int signal_numbers[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct proxy proxy;

typedef struct worker_slot {
    task ended;
    proxy *proxy;
    worker *worker;
} worker_slot;

struct proxy {
    const settings *settings; /* as they were at the start */
    shared_state shared;
    service_table *services;
    again_fleet *fleet; /* or NULL */
    loop *loop;
    ports ports;
    listener *admin_listener;
    admin admin;
    worker_slot *workers;
    unsigned next_worker, workers_ended;
    uv_signal_t signals[COUNT_OF(signal_numbers)];
    timer shutdown_delay, drain_timeout, inbound_check, trim;
    int64_t untrimmed_peak;
    server_stage stage;
    bool blocks_successor;
};

/* ---- Shutting down ---- */

static void stop_workers(proxy *self)
{
    for (unsigned i = 0; i < self->settings->workers; i++)
        worker_stop(self->workers[i].worker);
}

static void end_drain(timer *timeout)
{
    proxy *self = CONTAINER_OF(timeout, proxy, drain_timeout);
    say("ending the requests that are still running");
    timer_set(timeout, AGAIN_UNLIMITED);
    self->stage = STOPPING;
    if (ports_are_closed(&self->ports))
        stop_workers(self);
    else
        ports_close_all(&self->ports);
}

static void check_inbound(timer *check)
{
    proxy *self = CONTAINER_OF(check, proxy, inbound_check);
    if (ports_have_drained(&self->ports, self->services))
        ports_close_all(&self->ports);
    else
        timer_set(check, again_now() + INBOUND_CHECK_INTERVAL);
}

static void on_listener_closed(void *arg)
{
    proxy *self = arg;
    if (self->stage == SERVING) /* a reload has closed it */
        return;
    if (!ports_are_closed(&self->ports)) {
        for (unsigned i = 0; i < self->settings->workers; i++)
            worker_note_closed_listener(self->workers[i].worker);
        return;
    }
    for (unsigned i = 0; i < self->settings->workers; i++)
        worker_drain(self->workers[i].worker, self->blocks_successor);
    if (self->stage == STOPPING)
        stop_workers(self);
}

static void on_admin_listener_closed(void *arg)
{
    proxy *self = arg;
    self->admin_listener = NULL;
    admin_close(&self->admin);
}

static void begin_drain(proxy *self)
{
    again_ns timeout = self->services->top->drain_timeout;
    alarm((unsigned)(timeout / AGAIN_SECONDS(1)) + ALARM_AFTER_DRAIN_SECONDS);
    say("draining, for up to %s", duration_text(timeout).text);
    self->stage = DRAINING;
    timer_set(&self->shutdown_delay, AGAIN_UNLIMITED);
    /* systemd starts the next proxy on its sockets only when this one has ended. */
    self->blocks_successor = ports_are_inherited(&self->ports);
    if (!self->blocks_successor && ports_close_inbound(&self->ports, self->services))
        check_inbound(&self->inbound_check);
    else
        ports_close_all(&self->ports);
    timer_set(&self->drain_timeout, again_now() + timeout);
    /* A new proxy may share the admin port. If this one kept it open, it would answer some of the
     * new one's health checks with a failure. */
    if (self->admin_listener && self->settings->reuse_port) {
        listener_close(self->admin_listener, on_admin_listener_closed);
        self->admin_listener = NULL;
    }
}

static void end_delay(timer *delay)
{
    begin_drain(CONTAINER_OF(delay, proxy, shutdown_delay));
}

/* The delay lets a load balancer notice. SIGINT comes from a person, who should not have to wait.
 */
static void begin_shutdown(proxy *self, int signal_number)
{
    again_ns delay = self->services->top->shutdown_delay;
    bool waits = delay > 0 && signal_number == SIGTERM && !self->admin.is_stopping;
    self->admin.is_stopping = true;
    if (!waits) {
        begin_drain(self);
        return;
    }
    say("no longer ready, but serving for another %s", duration_text(delay).text);
    timer_set(&self->shutdown_delay, again_now() + delay);
}

/* Those of the services that `kept`, which may be NULL, does not have. */
static void close_probers(const service_table *all, const service_table *kept)
{
    for (const service_entry *one = all->entries; one < all->entries + all->count; one++) {
        if (!one->service->prober || service_table_find(kept, one->service))
            continue;
        prober_close(one->service->prober);
        one->service->prober = NULL;
    }
}

static void on_worker_ended(task *ended)
{
    proxy *self = ((worker_slot *)ended)->proxy;
    if (++self->workers_ended < self->settings->workers)
        return;
    self->stage = STOPPING;
    if (self->admin_listener)
        listener_close(self->admin_listener, on_admin_listener_closed);
    close_probers(self->services, NULL);
    timer_close(&self->inbound_check, NULL);
    timer_close(&self->shutdown_delay, NULL);
    timer_close(&self->drain_timeout, NULL);
    timer_close(&self->trim, NULL);
    loop_stop(self->loop);
}

/* ---- Reloading ---- */

/* False if memory runs out. */
static bool open_probers(const proxy *self, const service_table *all)
{
    for (const service_entry *one = all->entries; one < all->entries + all->count; one++) {
        service *running = one->service;
        if (!running->prober && !(running->prober = prober_new(self->loop, running->balancer)))
            return false;
    }
    return true;
}

static void configure_probers(const proxy *self)
{
    const service_table *all = self->services;
    for (const service_entry *one = all->entries; one < all->entries + all->count; one++) {
        const settings *its = one->live->settings;
        prober_configure(one->service->prober, &its->upstreams, one->live->upstream_tls,
                         its->health_path, its->default_route.upstream_protocol);
    }
}

static bool prepare_parts(proxy *self, service_table *next, char *why)
{
    bool has_memory = open_probers(self, next);
    for (unsigned i = 0; has_memory && i < self->settings->workers; i++)
        has_memory = worker_prepare_reload(self->workers[i].worker, self->services, next);
    return has_memory ? ports_prepare(&self->ports, next, false, why)
                      : refuse_value(why, "out of memory");
}

/* The steps of a reload that can fail, none of which changes what is running. */
static service_table *prepare_reload(proxy *self, char *why)
{
    settings *chosen = settings_reread(self->services->top, why);
    service_table *next =
        chosen ? service_table_new(&self->shared, chosen, self->services, why) : NULL;
    if (!next || prepare_parts(self, next, why))
        return next;
    for (unsigned i = 0; i < self->settings->workers; i++)
        worker_cancel_reload(self->workers[i].worker);
    close_probers(next, self->services);
    service_table_release(next);
    return NULL;
}

static void reload(proxy *self)
{
    if (self->shared.log)
        access_log_reopen(self->shared.log);
    if (self->stage != SERVING)
        return;
    char why[WHY_SIZE];
    service_table *old = self->services, *next = prepare_reload(self, why);
    self->admin.reloads++;
    self->admin.last_reload_failed = !next;
    if (!next) {
        say("cannot reload, so nothing has changed: %s", why);
        return;
    }
    service_table_activate(next);
    fleet_link_reload(self->fleet, old, next);
    self->admin.services = self->services = next;
    for (unsigned i = 0; i < self->settings->workers; i++)
        worker_commit_reload(self->workers[i].worker);
    ports_switch(&self->ports, next);
    close_probers(old, next);
    configure_probers(self);
    service_table_release(old);
    say("reloaded");
}

/* ---- Signals ---- */

static void on_signal(uv_signal_t *handle, int number)
{
    proxy *self = handle->data;
    if (number == SIGHUP)
        reload(self);
    else if (self->stage == SERVING)
        begin_shutdown(self, number);
    else if (self->stage == DRAINING)
        end_drain(&self->drain_timeout);
}

/* A SIGHUP during start-up is held back, and then reloads: the file may have changed since it was
 * read. `how` is SIG_BLOCK or SIG_UNBLOCK. */
static void mask_reload_signal(int how)
{
    sigset_t only_hangup;
    sigemptyset(&only_hangup);
    sigaddset(&only_hangup, SIGHUP);
    must(-pthread_sigmask(how, &only_hangup, NULL));
}

static void watch_signals(proxy *self)
{
    for (size_t i = 0; i < COUNT_OF(signal_numbers); i++) {
        uv_signal_t *handle = &self->signals[i];
        must(uv_signal_init(&self->loop->uv, handle));
        must(uv_signal_start(handle, on_signal, signal_numbers[i]));
        uv_unref((uv_handle_t *)handle);
        handle->data = self;
    }
}

/* ---- Serving ---- */

/* glibc keeps freed memory for later, so after a burst it has to be asked to give it back. */
static void trim_heap(timer *trim)
{
    enum { WORTH_TRIMMING = 4 << 20 };
    proxy *self = CONTAINER_OF(trim, proxy, trim);
    int64_t used = self->shared.memory.used;
    if (used > self->untrimmed_peak || used + WORTH_TRIMMING < self->untrimmed_peak) {
#ifdef __GLIBC__
        if (used < self->untrimmed_peak)
            malloc_trim(0);
#endif
        self->untrimmed_peak = used;
    }
    timer_set(trim, again_now() + AGAIN_MS(250));
}

static void on_client(void *arg, binding *through, int socket, const address *peer)
{
    proxy *self = arg;
    worker_give_client(self->workers[self->next_worker++ % self->settings->workers].worker, through,
                       socket, peer);
}

static void on_admin_client(void *arg, int socket, const address *peer)
{
    admin_give_client(&((proxy *)arg)->admin, socket, peer);
}

/* ---- Starting ---- */

static void check_certificates(const settings *chosen)
{
    char why[WHY_SIZE];
    SSL_CTX *client_tls, *upstream_tls;
    if (!settings_open_tls(chosen, &client_tls, &upstream_tls, why))
        die("%s%s%s%s", chosen->name ? "in service " : "", chosen->name ? chosen->name : "",
            chosen->name ? ", " : "", why);
    SSL_CTX_free(client_tls);
    SSL_CTX_free(upstream_tls);
}

_Noreturn static void check_and_exit(settings *chosen)
{
    for (size_t i = 0; i < chosen->service_count; i++)
        check_certificates(chosen->services[i]);
    if (chosen->service_count == 0)
        check_certificates(chosen);
    settings_report(stdout, chosen);
    settings_free(chosen);
    exit_after_output();
}

/* Whatever can fail comes before the first client is accepted. */
static void open_parts(proxy *self, settings *chosen)
{
    char why[WHY_SIZE];
    self->settings = chosen;
    if (chosen->service_count == 0)
        ports_open_only(&self->ports, chosen);
    self->admin_listener = listener_open(LISTENER_ADMIN, &chosen->admin, chosen->reuse_port);
    shared_state_open(&self->shared, chosen);
    self->services = service_table_new(&self->shared, chosen, NULL, why);
    if (!self->services)
        die("%s", why);
    service_table_activate(self->services);
    self->fleet = fleet_link_open(self->services);
    if (!ports_prepare(&self->ports, self->services, true, why))
        die("%s", why);
}

static void start_listening(proxy *self)
{
    ports *all = &self->ports;
    all->main_loop = self->loop;
    /* A lone worker accepts for itself, which saves waking two threads for each connection. */
    all->accepting_loop =
        self->settings->workers == 1 ? worker_loop(self->workers->worker) : self->loop;
    all->on_client = on_client;
    all->on_closed = on_listener_closed;
    all->owner = self;
    ports_switch(all, self->services);
}

static void start(proxy *self, settings *chosen)
{
    open_parts(self, chosen);
    self->loop = loop_new(&self->shared.memory);
    watch_signals(self);
    timer_init(&self->shutdown_delay, self->loop, end_delay);
    timer_init(&self->drain_timeout, self->loop, end_drain);
    timer_init(&self->inbound_check, self->loop, check_inbound);
    timer_init(&self->trim, self->loop, trim_heap);
    trim_heap(&self->trim);
    self->workers = allocated(calloc(chosen->workers, sizeof *self->workers));
    for (worker_slot *slot = self->workers; slot < self->workers + chosen->workers; slot++) {
        *slot = (worker_slot){.ended.run = on_worker_ended, .proxy = self};
        slot->worker = worker_start(self->services, self->loop, &slot->ended);
    }
    if (!open_probers(self, self->services))
        die("out of memory");
    configure_probers(self);
    admin_open(&self->admin, self->loop, &self->shared, self->fleet);
    self->admin.services = self->services;
    if (self->admin_listener)
        listener_start(self->admin_listener, self->loop, self->loop, on_admin_client, self);
    start_listening(self);
    if (!chosen->store)
        say("there is no --store, so idempotency keys do nothing here; they are only passed on");
}

static void clean_up(proxy *self)
{
    unsigned count = self->settings->workers;
    fleet_link_close(self->fleet);
    shared_state_close(&self->shared);
    for (unsigned i = 0; i < count; i++)
        worker_free(self->workers[i].worker);
    free(self->workers);
    service_table_release(self->services);
}

int main(int argc, char **argv)
{
    /* It is static because its loop still watches the signals while the process exits. */
    static proxy self;
    mask_reload_signal(SIG_BLOCK);
    argv = hide_secret_arguments(argc, argv);
    reserve_standard_descriptors();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a write then fails, as on a full disk */
    settings *chosen = settings_read(argc, argv);
    if (chosen->only_checks)
        check_and_exit(chosen);
    start(&self, chosen);
    mask_reload_signal(SIG_UNBLOCK);
    loop_run(self.loop);
    clean_up(&self);
    return EXIT_SUCCESS;
}
