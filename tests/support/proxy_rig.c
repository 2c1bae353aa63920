#include "proxy_rig.h"

#include "flags.h"
#include "scratch.h"

#include <signal.h>
#include <sys/syscall.h>

/* Each round takes an event one step further, and no chain of steps is nearly this long. */
enum { ROUNDS = 16 };

proxy_rig rig;
static _Atomic again_ns fake_now = AGAIN_SECONDS(1000);

/* This takes the place of libc's function, so libuv and again_now both follow the fake clock. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)
        return (int)syscall(SYS_clock_gettime, clock, now);
    again_ns instant = fake_now;
    *now = (struct timespec){instant / AGAIN_SECONDS(1), instant % AGAIN_SECONDS(1)};
    return 0;
}

static peer *add_peer(peer *all, size_t *count, int socket)
{
    assert_true(*count < MOST_PEERS);
    all[*count] = (peer){.socket = socket};
    return &all[(*count)++];
}

static void receive(peer *all, size_t count)
{
    for (peer *one = all; one < all + count; one++) {
        if (one->socket < 0 || one->has_ended || one->is_stalled)
            continue;
        assert_true(one->size + 1 < sizeof one->got);
        ssize_t size = read(one->socket, one->got + one->size, sizeof one->got - one->size - 1);
        if (size > 0)
            one->size += (size_t)size;
        else
            one->has_ended = size == 0 || errno != EAGAIN;
    }
}

static void settle(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        uv_run(&rig.loop->uv, UV_RUN_NOWAIT);
        int socket = accept4(rig.listener, NULL, NULL, SOCK_NONBLOCK);
        if (socket >= 0)
            add_peer(rig.upstreams, &rig.upstream_count, socket);
        receive(rig.clients, rig.client_count);
        receive(rig.upstreams, rig.upstream_count);
    }
}

peer *rig_connect(void)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    server_accept(&rig.server, ends[0], &(address){.local.sun_family = AF_UNIX}, NULL);
    peer *added = add_peer(rig.clients, &rig.client_count, ends[1]);
    settle();
    return added;
}

void rig_send_bytes(peer *from, const char *data, size_t size)
{
    assert_int_equal(write(from->socket, data, size), size);
    settle();
}

void rig_send(peer *from, const char *text)
{
    rig_send_bytes(from, text, strlen(text));
}

void rig_hang_up(peer *who)
{
    if (who->socket >= 0)
        close(who->socket);
    who->socket = -1;
    settle();
}

void rig_pass(again_ns duration)
{
    fake_now += duration;
    settle();
}

void rig_enter_stage(server_stage stage)
{
    rig.server.stage = stage;
    if (stage == STOPPING)
        exchanges_stop(&rig.exchanges);
    server_enter_stage(&rig.server, stage);
    settle();
}

void rig_reset(void)
{
    for (size_t i = 0; i < rig.client_count; i++)
        rig_hang_up(&rig.clients[i]);
    for (size_t i = 0; i < rig.upstream_count; i++)
        rig_hang_up(&rig.upstreams[i]);
    rig_pass(AGAIN_SECONDS(1));
    assert_comes_from_store(rig_is_idle());
    assert_int_equal(rig.service->connections, 0);
    assert_int_equal(rig.shared.memory.used, 0);
    rig.client_count = rig.upstream_count = 0;
}

bool rig_is_idle(void)
{
    return exchanges_are_idle(&rig.exchanges) && LIST_EMPTY(&rig.server.clients);
}

int rig_open(void **state)
{
    char why[WHY_SIZE];
    assert_int_equal(enter_scratch(state), 0);
    signal(SIGPIPE, SIG_IGN);
    unsetenv("AGAIN_STORE");
    rig = (proxy_rig){.settings = settings_new()};
    static origin only;
    assert_true(read_origin("--upstream", "unix:upstream", &only, why));
    rig.settings->upstreams = (origin_list){{&only}, 1};
    assert_true(settings_finish(rig.settings, why));

    const address *where = &only.fixed;
    rig.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(rig.listener, &where->any, where->size), 0);
    assert_int_equal(listen(rig.listener, MOST_PEERS), 0);

    shared_state_open(&rig.shared, rig.settings);
    rig.service = service_new(&rig.shared, NULL);
    rig.loop = loop_new(&rig.shared.memory);
    live_settings *live = live_settings_new(rig.settings, NULL, why);
    assert_non_null(live);
    live_settings_activate(live);
    assert_true(exchanges_open(&rig.exchanges, rig.service, rig.loop));
    exchanges_configure(&rig.exchanges, live);
    rig.server = (server){.loop = rig.loop,
                          .limits = &rig.settings->limits,
                          .connections = &rig.service->connections,
                          .on_request = exchanges_begin,
                          .arg = &rig.exchanges};
    return 0;
}

int rig_close(void **state)
{
    rig_reset();
    exchanges_close(&rig.exchanges);
    if (rig.shared.store) /* it posts to the loop, so it ends first */
        key_store_stop(rig.shared.store);
    rig.shared.store = NULL;
    loop_free(rig.loop);
    service_release(rig.service);
    shared_state_close(&rig.shared);
    close(rig.listener);
    return leave_scratch(state);
}
