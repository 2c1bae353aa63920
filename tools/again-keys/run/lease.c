/* A second process renews the lease, in a session and with a connection of its own. So the lease
 * goes on while the runner is suspended or waits for a slow reader, and a slow store never holds up
 * the command's output. The renewer finds the claim by its token. It learns of the runner's death
 * when the pipe between them closes, and tells the store at once. */
#include "lease.h"

#include "process/descriptors.h"
#include "process/later.h"
#include "process/signals.h"
#include "say.h"
#include "store.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RENEWALS_PER_LEASE = 4, ORDER_BEGIN = 'b', ORDER_STOP = 's' };
#define LONGEST_INTERVAL AGAIN_SECONDS(2)

typedef struct renewer {
    const char *place;
    again_keys_settings settings;
    const again_key *key;
    int orders[2];
    again_keys *keys;
    again_claim *claim;
} renewer;

static again_ns interval_of(again_keys_settings settings)
{
    return earlier_of(settings.lease / RENEWALS_PER_LEASE, LONGEST_INTERVAL);
}

again_ns lease_grace(again_keys_settings settings)
{
    return RENEWALS_PER_LEASE * interval_of(settings);
}

static bool find_claim(renewer *self)
{
    if (self->claim)
        return true;
    if (!self->keys && store_open(self->place, &self->settings, &self->keys) != 0)
        return false;
    again_keys_item peek = {.action = AGAIN_KEYS_PEEK, .key = *self->key};
    again_keys_batch(self->keys, &peek, 1);
    if (peek.outcome == AGAIN_KEY_ACQUIRED)
        self->claim = peek.claim;
    else
        again_claim_free(peek.claim);
    return self->claim != NULL;
}

/* A renewal that fails is made up for by the next. After any other failure, the lease runs out. */
static void change_key(renewer *self, again_keys_action action)
{
    if (!find_claim(self))
        return;
    again_keys_item item = {.action = action, .claim = self->claim, .cause = "runner-died"};
    again_keys_batch(self->keys, &item, 1);
}

static int renew_until_stopped(void *argument)
{
    /* A supervisor may send these to all of its descendants, and the command may outlast them. */
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    setsid();
    renewer *self = argument;
    close(self->orders[WRITE_END]);

    struct pollfd watch = {.fd = self->orders[READ_END], .events = POLLIN};
    int interval = (int)(interval_of(self->settings) / AGAIN_MS(1));
    for (char order = 0; order != ORDER_STOP;) {
        int ready = poll(&watch, 1, order == ORDER_BEGIN ? interval : -1);
        if (ready == 0)
            change_key(self, AGAIN_KEYS_RENEW);
        if (ready > 0 && read(watch.fd, &order, 1) == 0) {
            change_key(self, order == ORDER_BEGIN ? AGAIN_KEYS_ABANDON : AGAIN_KEYS_RELEASE);
            break;
        }
    }
    again_claim_free(self->claim);
    again_keys_close(self->keys);
    return EXIT_SUCCESS;
}

lease lease_prepare(const char *place, again_keys_settings settings, const again_key *key)
{
    renewer plan = {.place = place, .settings = settings, .key = key};
    plan.settings.flags |= AGAIN_KEYS_NO_CREATE;
    make_pipe(plan.orders, WRITE_END);
    lease held = {signals_spawn(COPIED, renew_until_stopped, &plan), plan.orders[WRITE_END]};
    close(plan.orders[READ_END]);
    return held;
}

void lease_begin(const lease *held)
{
    if (write(held->orders, &(char){ORDER_BEGIN}, 1) != 1)
        die("the process that renews the lease has gone, so the command was not started");
}

void lease_stop(lease *held)
{
    if (held->orders < 0)
        return;
    (void)!write(held->orders, &(char){ORDER_STOP}, 1);
    close_descriptor(&held->orders);
    while (waitpid(held->renewer, NULL, 0) < 0 && errno == EINTR)
        continue;
}
