/* again-proxy: safe retries and Idempotency-Key for a service in any language. This thread accepts
 * connections and signals. Workers serve, and the clerk uses the key store. */
#include "access_log.h"
#include "admin.h"
#include "clerk.h"
#include "listener.h"
#include "say.h"

#include <stdlib.h>
#include <unistd.h>

const char program_name[] = "again-proxy";
const int program_failure = 2;

/* After the drain, SIGALRM ends a process that is stuck on a disk or a pipe. */
enum { LAST_RESORT_SECONDS = 25 };

static listener door;
static worker *workers;
static unsigned workers_ended;
static stage current;
static uv_timer_t drain_timer;

static void enter_next_stage(void)
{
    current++;
    for (unsigned i = 0; i < config->workers; i++)
        worker_enter_stage(&workers[i], current);
}

static void stop_draining(uv_timer_t *timer)
{
    uv_timer_stop(timer);
    say("ending the requests that are still running");
    enter_next_stage();
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)handle;
    if (number == SIGHUP) {
        access_log_open();
    } else if (current == SERVING) {
        alarm((unsigned)(config->drain_timeout / AGAIN_SECONDS(1)) + LAST_RESORT_SECONDS);
        say("draining, for up to %s", duration_text(config->drain_timeout).text);
        admin_report_draining();
        listener_stop(&door);
        enter_next_stage();
        timer_set(&drain_timer, stop_draining, again_now() + config->drain_timeout);
    } else if (current == DRAINING) {
        stop_draining(&drain_timer);
    }
}

static void watch_signals(uv_loop_t *loop)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    static uv_signal_t handles[COUNT_OF(numbers)];
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a write then fails, as on a full disk */
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        must(uv_signal_init(loop, &handles[i]));
        must(uv_signal_start(&handles[i], on_signal, numbers[i]));
    }
}

static void on_worker_end(letter *ended)
{
    (void)ended;
    if (++workers_ended == config->workers)
        uv_stop(uv_default_loop());
}

static void serve(uv_loop_t *loop, int socket)
{
    static mailbox box;
    mailbox_init(&box, loop);
    uv_timer_init(loop, &drain_timer);
    workers = allocated(calloc(config->workers, sizeof *workers));
    for (unsigned i = 0; i < config->workers; i++)
        worker_start(&workers[i], &box, on_worker_end);
    listener_start(&door, loop, socket, workers);
    announce(socket, "listening");
    uv_run(loop, UV_RUN_DEFAULT);
    for (unsigned i = 0; i < config->workers; i++)
        worker_join(&workers[i]);
    free(workers);
}

int main(int argc, char **argv)
{
    reserve_standard_descriptors();
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        die("cannot start libcurl");
    options_read(argc, argv);
    uv_loop_t *loop = allocated(uv_default_loop());
    watch_signals(loop);
    int socket = listen_on(&config->listen, "listen");
    int admin_socket = config->admin.size ? listen_on(&config->admin, "admin") : -1;
    if (!access_log_open())
        return program_failure;
    if (config->store)
        clerk_start();
    if (admin_socket >= 0) {
        announce(admin_socket, "admin pages");
        admin_start(admin_socket);
    }

    serve(loop, socket);
    admin_stop();
    if (config->store)
        clerk_stop();
    curl_global_cleanup();
    return EXIT_SUCCESS;
}
