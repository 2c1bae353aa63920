/* The fleet's guards, and the thread that keeps them in step with the server.
 *
 * A member is a guard that was added. Four times a second the thread makes an exchange: each
 * member describes its state as numbers, a Lua script on the server merges them with those of
 * the other hosts, and the member applies the result. If the server cannot be reached, each
 * member falls back on an equal share. Each kind has those steps in its own file, such as
 * rate_member.c.
 *
 * The mutex is held while a guard is touched, and never during network I/O. Only the thread
 * frees a member, so that it can walk the list without the mutex.
 *
 * Several processes of a host may add the same guard file. If each exchanged it, each would
 * report the others' corrections as new spending. So a guard has a lease: one word with the
 * instant at which its holder last renewed it. Only the holder exchanges, and another process
 * takes over once the lease is LEASE_TIME old. */
#include "../core/guards/caller_table.h"
#include "../core/guards/rate_state.h"
#include "member.h"

#include <again/again.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXCHANGE_INTERVAL_MS = 250, LONGEST_NAME = 64, MOST_HOSTS = 10000 };

#define LEASE_TIME AGAIN_SECONDS(3)

typedef struct member {
    struct member *next;
    const member_kind *kind;
    void *guard; /* NULL once it is removed */
    char key[sizeof "again::callers:" + LONGEST_NAME + LONGEST_NAME];
    uint64_t lease; /* as this member wrote it, or 0 if it is not the holder */
    int64_t hosts;
    bool is_in_exchange, has_result;
    int64_t *numbers; /* after the notes */
    max_align_t notes[];
} member;

struct again_fleet {
    char name[LONGEST_NAME + 1], host_id[AGAIN_KEY_SIZE];
    void (*on_change)(const again_fleet_status *, void *);
    void *arg;
    pthread_t thread;
    again_cancel *stop;

    /* For the thread only. */
    connection link;
    int64_t exchanges;

    pthread_mutex_t mutex;
    member *members; /* new ones are added at the front */
    again_fleet_status status;
};

/* ---- Exchanging ---- */

static exchange exchange_for(const again_fleet *self, member *one)
{
    return (exchange){one->guard, one->notes, again_now(), self->exchanges, one->hosts};
}

static bool hold_lease(member *one, const exchange *with)
{
    shared_word *lease = one->kind->lease_of(one->guard);
    uint64_t seen = word_load(lease);
    bool was_held = one->lease != 0 && seen == one->lease;
    bool is_free = time_between(word_instant(seen), with->now) > LEASE_TIME ||
                   time_between(with->now, word_instant(seen)) > LEASE_TIME;
    one->lease = instant_word(with->now);
    if (!(was_held || is_free) || !word_cas(lease, &seen, one->lease)) {
        one->lease = 0;
    } else if (!was_held) {
        memset(one->notes, 0, one->kind->notes_size);
        one->kind->begin(with);
    }
    return one->lease != 0;
}

static void free_removed_members(again_fleet *self)
{
    for (member **link = &self->members; *link;) {
        member *one = *link;
        if (one->guard) {
            link = &one->next;
        } else {
            *link = one->next;
            free(one);
        }
    }
}

/* Returns the list as it is now. */
static member *describe_members(again_fleet *self)
{
    pthread_mutex_lock(&self->mutex);
    free_removed_members(self);
    member *first = self->members;
    for (member *one = first; one; one = one->next) {
        exchange with = exchange_for(self, one);
        memset(one->numbers, 0, one->kind->most_numbers * sizeof *one->numbers);
        one->has_result = false;
        one->is_in_exchange = hold_lease(one, &with);
        if (one->is_in_exchange)
            one->kind->describe(&with, one->numbers);
    }
    pthread_mutex_unlock(&self->mutex);
    return first;
}

/* False if any member got no result. The others still have theirs. */
static bool run_scripts(again_fleet *self, member *first)
{
    bool is_up = true;
    for (member *one = first; is_up && one; one = one->next)
        if (one->is_in_exchange)
            is_up = again_fleet_queue_script(&self->link, one->kind->script, one->key,
                                             self->host_id, one->numbers, one->kind->most_numbers);
    for (member *one = first; self->link.context && one; one = one->next) {
        if (one->is_in_exchange) {
            one->has_result =
                again_fleet_await_result(&self->link, one->numbers, one->kind->most_numbers);
            is_up = is_up && one->has_result;
        }
    }
    /* A new connection finds the new primary after a failover has left the old one read-only. */
    if (!is_up)
        again_fleet_disconnect(&self->link);
    return is_up;
}

static void apply_results(again_fleet *self, member *first)
{
    for (member *one = first; one; one = one->next) {
        if (!one->guard || !one->is_in_exchange ||
            word_load(one->kind->lease_of(one->guard)) != one->lease)
            continue;
        if (one->has_result)
            one->hosts = min64(max64(one->numbers[RESULT_HOSTS], 1), MOST_HOSTS);
        exchange with = exchange_for(self, one);
        if (one->has_result)
            one->kind->apply(&with, one->numbers);
        else
            one->kind->keep_equal_share(&with);
    }
}

/* True if on_change should be called. */
static bool update_status(again_fleet *self, bool is_up)
{
    again_fleet_status *status = &self->status;
    bool has_changed = is_up != status->is_connected || (!is_up && !*status->why);
    *status = (again_fleet_status){.is_connected = is_up, .hosts = 1};
    for (const member *one = self->members; one; one = one->next)
        status->hosts = max64(status->hosts, one->guard ? one->hosts : 1);
    if (!is_up)
        memcpy(status->why, self->link.why, sizeof status->why);
    return has_changed;
}

/* With no script to run, a connection proves nothing: the server may still refuse every script. */
static bool has_work(const member *first)
{
    while (first && !first->is_in_exchange)
        first = first->next;
    return first != NULL;
}

static void exchange_once(again_fleet *self)
{
    self->exchanges++;
    bool is_up = again_fleet_connect(&self->link);
    member *first = describe_members(self);
    if (!has_work(first))
        return;
    is_up = is_up && run_scripts(self, first);
    pthread_mutex_lock(&self->mutex);
    apply_results(self, first);
    bool has_changed = update_status(self, is_up);
    again_fleet_status status = self->status;
    pthread_mutex_unlock(&self->mutex);
    if (has_changed && self->on_change)
        self->on_change(&status, self->arg);
}

static void *run(void *arg)
{
    again_fleet *self = arg;
    struct pollfd stop = {.fd = again_cancel_fd(self->stop), .events = POLLIN};
    while (!again_cancel_triggered(self->stop)) {
        exchange_once(self);
        (void)poll(&stop, 1, EXCHANGE_INTERVAL_MS);
    }
    again_fleet_disconnect(&self->link);
    return NULL;
}

/* The program's signals are not for this thread, and a write to a closed socket raises SIGPIPE. */
static int start_thread(again_fleet *self)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&self->thread, NULL, run, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -error;
}

/* ---- Opening and closing ---- */

static bool is_name(const char *name)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    return name && *name && strlen(name) <= LONGEST_NAME && !name[strspn(name, allowed)];
}

static const char *read_settings(const again_fleet_settings *settings, server_url *server)
{
    if (!settings || !settings->url)
        return "a fleet needs the URL of its server";
    const char *password = getenv("AGAIN_FLEET_PASSWORD");
    const char *problem = again_fleet_url_parse(settings->url, password && *password, server);
    if (problem)
        return problem;
    if (!is_name(settings->name))
        return "a fleet's name must be 1 to 64 letters, digits, '-', '_' and '.'";
    if (*server->password || !password)
        return NULL;
    if (strlen(password) >= sizeof server->password)
        return "AGAIN_FLEET_PASSWORD is over 1023 bytes";
    memcpy(server->password, password, strlen(password) + 1);
    return NULL;
}

static int explain(int error, const char *message, char *why, size_t why_size)
{
    if (why && why_size)
        (void)snprintf(why, why_size, "%s", message ? message : strerror(-error));
    return error;
}

int again_fleet_check(const again_fleet_settings *settings, char *why, size_t why_size)
{
    server_url server;
    const char *problem = read_settings(settings, &server);
    return problem ? explain(-EINVAL, problem, why, why_size) : 0;
}

static void free_fleet(again_fleet *self)
{
    free_removed_members(self);
    again_cancel_free(self->stop);
    pthread_mutex_destroy(&self->mutex);
    free(self);
}

int again_fleet_open(const again_fleet_settings *settings, again_fleet **out, char *why,
                     size_t why_size)
{
    server_url server;
    const char *problem = read_settings(settings, &server);
    if (problem || !out)
        return explain(-EINVAL, problem, why, why_size);
    again_fleet *self = malloc(sizeof *self);
    if (!self)
        return explain(-ENOMEM, NULL, why, why_size);
    *self = (again_fleet){.on_change = settings->on_change,
                          .arg = settings->arg,
                          .link.server = server,
                          .status.hosts = 1};
    memcpy(self->name, settings->name, strlen(settings->name) + 1);
    pthread_mutex_init(&self->mutex, NULL);
    int error = again_key_make(self->host_id);
    if (!error)
        error = again_cancel_new(&self->stop);
    if (!error)
        error = start_thread(self);
    if (error) {
        free_fleet(self);
        return explain(error, NULL, why, why_size);
    }
    *out = self;
    return 0;
}

/* Backdates the lease so that another process can take over at once. A rate keeps its share. */
static void remove_member(member *one)
{
    if (one->guard && one->lease)
        word_cas(one->kind->lease_of(one->guard), &one->lease, one->lease - (uint64_t)LEASE_TIME);
    one->guard = NULL;
}

void again_fleet_close(again_fleet *self)
{
    if (!self)
        return;
    again_cancel_trigger(self->stop);
    pthread_join(self->thread, NULL);
    for (member *one = self->members; one; one = one->next)
        remove_member(one);
    free_fleet(self);
}

/* ---- Members ---- */

static bool is_in_use(const again_fleet *self, const member *added)
{
    for (const member *one = self->members; one; one = one->next)
        if (one->guard && (one->guard == added->guard || strcmp(one->key, added->key) == 0))
            return true;
    return false;
}

static int add_member(again_fleet *self, const member_kind *kind, const char *name, void *guard)
{
    if (!self || !guard || !is_name(name))
        return -EINVAL;
    size_t notes_length = kind->notes_size / sizeof(max_align_t) + 1;
    member *one = malloc(sizeof *one + notes_length * sizeof(max_align_t) +
                         kind->most_numbers * sizeof(int64_t));
    if (!one)
        return -ENOMEM;
    *one = (member){.kind = kind, .guard = guard, .hosts = 1};
    one->numbers = (int64_t *)(void *)(one->notes + notes_length);
    (void)snprintf(one->key, sizeof one->key, "again:%s:%s:%s", self->name, kind->name, name);
    pthread_mutex_lock(&self->mutex);
    bool is_refused = is_in_use(self, one);
    if (!is_refused) {
        /* What the guard spends from now on counts, even before the thread's next exchange. */
        exchange with = {guard, one->notes, again_now(), 0, 1};
        hold_lease(one, &with);
        one->next = self->members;
        self->members = one;
    }
    pthread_mutex_unlock(&self->mutex);
    if (is_refused)
        free(one);
    return is_refused ? -EEXIST : 0;
}

int again_fleet_add_budget(again_fleet *self, const char *name, again_budget *budget)
{
    return add_member(self, &again_fleet_budget_kind, name, budget);
}

int again_fleet_add_rate(again_fleet *self, const char *name, again_rate *rate)
{
    return add_member(self, &again_fleet_rate_kind, name, rate);
}

int again_fleet_add_callers(again_fleet *self, const char *name, again_callers *callers)
{
    if (callers && !((const caller_table *)(void *)callers)->lock)
        return -EINVAL;
    return add_member(self, &again_fleet_callers_kind, name, callers);
}

void again_fleet_remove(again_fleet *self, const void *guard)
{
    pthread_mutex_lock(&self->mutex);
    for (member *one = self->members; one; one = one->next)
        if (one->guard == guard)
            remove_member(one);
    pthread_mutex_unlock(&self->mutex);
}

void again_fleet_read(again_fleet *self, again_fleet_status *out)
{
    pthread_mutex_lock(&self->mutex);
    *out = self->status;
    pthread_mutex_unlock(&self->mutex);
}
