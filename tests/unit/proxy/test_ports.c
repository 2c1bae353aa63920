/* Real listeners and a real worker. The test's thread stands for the proxy's main thread. */
#include "support.h"

#include "app/ports.h"
#include "config/load.h"
#include "exchange/worker.h"
#include "flags.h"
#include "scratch.h"

const char program_name[] = "test";
const int program_failure = 2;

static struct {
    shared_state shared;
    service_table *services;
    loop *loop;
    ports ports;
    worker *worker;
    task ended;
} proxy;

static void give_client(void *owner, binding *through, int socket, const address *peer)
{
    (void)owner;
    worker_give_client(proxy.worker, through, socket, peer);
}

static void drain_after_last_listener(void *owner)
{
    (void)owner;
    if (ports_are_closed(&proxy.ports))
        worker_drain(proxy.worker, false);
}

static void stop_loop(task *ended)
{
    (void)ended;
    loop_stop(proxy.loop);
}

static void start_proxy(const char *yaml)
{
    char why[WHY_SIZE];
    FILE *file = fopen("proxy.yaml", "w");
    assert_true(file && fputs(yaml, file) >= 0 && fclose(file) == 0);
    unsetenv("AGAIN_STORE");
    static char words[][16] = {"again-proxy", "--config", "proxy.yaml"};
    static char *arguments[] = {words[0], words[1], words[2], NULL};
    settings *chosen = settings_read(COUNT_OF(words), arguments);
    shared_state_open(&proxy.shared, chosen);
    proxy.services = service_table_new(&proxy.shared, chosen, NULL, why);
    assert_non_null(proxy.services);
    service_table_activate(proxy.services);
    proxy.loop = loop_new(&proxy.shared.memory);
    proxy.ended.run = stop_loop;
    proxy.worker = worker_start(proxy.services, proxy.loop, &proxy.ended);
    proxy.ports = (ports){.main_loop = proxy.loop,
                          .accepting_loop = proxy.loop,
                          .on_client = give_client,
                          .on_closed = drain_after_last_listener};
    assert_true(ports_prepare(&proxy.ports, proxy.services, true, why));
    ports_switch(&proxy.ports, proxy.services);
}

static void stop_proxy(void)
{
    ports_close_all(&proxy.ports);
    loop_run(proxy.loop);
    shared_state_close(&proxy.shared);
    worker_free(proxy.worker);
    service_table_release(proxy.services);
    loop_free(proxy.loop);
}

static uv_sem_t may_go_on;

static void keep_worker_busy(task *unused)
{
    (void)unused;
    uv_sem_wait(&may_go_on);
}

static bool has_drained(void)
{
    uv_run(&proxy.loop->uv, UV_RUN_NOWAIT);
    return ports_have_drained(&proxy.ports, proxy.services);
}

TEST(a_drain_waits_for_a_connection_that_has_not_reached_its_worker)
{
    start_proxy("upstream: unix:upstream\n"
                "services:\n"
                "- {name: shop, listen: 'unix:in', inbound: true}\n"
                "- {name: pay, listen: 'unix:out', inbound: false}\n");
    task busy = {.run = keep_worker_busy};
    assert_int_equal(uv_sem_init(&may_go_on, 0), 0);
    loop_post(worker_loop(proxy.worker), &busy);
    const service_entry *shop = proxy.services->entries;
    const address *in = &shop->live->settings->listen;
    int caller = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(connect(caller, &in->any, in->size), 0);

    assert_true(ports_close_inbound(&proxy.ports, proxy.services));
    bool was_early = has_drained();
    bool was_closed = shop->binding->is_closed;
    uv_sem_post(&may_go_on);
    close(caller);
    for (int tries = 0; tries < 30000 && !has_drained(); tries++)
        uv_sleep(1);
    assert_true(has_drained());
    stop_proxy();
    uv_sem_destroy(&may_go_on);
    assert_true(was_closed);
    assert_false(was_early);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test_setup_teardown(
        a_drain_waits_for_a_connection_that_has_not_reached_its_worker, enter_scratch,
        leave_scratch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
