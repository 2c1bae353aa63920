/* The proxy's real exchanges on the test's own thread, with a fake clock. The test plays both the
 * clients and the upstream, over Unix sockets. These deliver at once, so nothing has to wait. */
#ifndef TESTS_PROXY_RIG_H
#define TESTS_PROXY_RIG_H

#include "support.h"

#include "exchange/exchange.h"

/* The test's end of a connection. */
typedef struct peer {
    int socket;
    char got[16 << 10]; /* all that has arrived, and a NUL */
    size_t size;
    bool has_ended;  /* the proxy will send no more */
    bool is_stalled; /* set it, and the peer stops reading */
} peer;

enum { MOST_PEERS = 16 };

typedef struct proxy_rig {
    settings *settings; /* a test may change the route and the timeouts before it connects */
    shared_state shared;
    service *service;
    server server;
    loop *loop;
    exchanges exchanges;
    int listener;
    peer clients[MOST_PEERS], upstreams[MOST_PEERS]; /* in the order in which they connected */
    size_t client_count, upstream_count;
} proxy_rig;

extern proxy_rig rig;

/* A cmocka fixture. Its end fails if the proxy still holds anything once all peers have left. */
int rig_open(void **state);
int rig_close(void **state);
/* Whether no exchange and no client is left. */
bool rig_is_idle(void);
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_open, rig_close)

/* Each of these lets the proxy do all that follows from it. */
peer *rig_connect(void);
void rig_send_bytes(peer *from, const char *data, size_t size);
void rig_send(peer *from, const char *text);
void rig_hang_up(peer *who);
void rig_pass(again_ns duration);
void rig_enter_stage(server_stage stage);
/* Hangs up and forgets all peers. */
void rig_reset(void);

/* The proxy's timers are never early, and at most a millisecond late. */
#define assert_comes_after(duration, condition)                                                    \
    do {                                                                                           \
        rig_pass((duration)-1);                                                                    \
        assert_false(condition);                                                                   \
        rig_pass(AGAIN_MS(1) + 1);                                                                 \
        assert_true(condition);                                                                    \
    } while (0)

/* For what depends on the store's thread, which runs in real time. The fake clock stands still. */
#define assert_comes_from_store(condition)                                                         \
    do {                                                                                           \
        for (int tries_ = 0; tries_ < 30000 && !(condition); tries_++) {                           \
            uv_sleep(1);                                                                           \
            rig_pass(0);                                                                           \
        }                                                                                          \
        assert_true(condition);                                                                    \
    } while (0)

#endif
