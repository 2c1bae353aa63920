/* One retry budget and one rate for many machines. */
#ifndef AGAIN_FLEET_H
#define AGAIN_FLEET_H

#include <again/guards.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup again-fleet One retry budget and one rate for many machines, through Valkey or
 *     Redis
 *
 * Calls use their guards as usual, and never wait for the server. The fleet has a thread that
 * exchanges the guards' state with the server four times a second. The functions may be called
 * from any thread, but not in the child of a fork.
 *
 * Include `<again/fleet.h>`, and link with `pkg-config --libs again-fleet`.
 * @see libagain(3)
 * @{ */

typedef struct again_fleet again_fleet;

typedef struct again_fleet_status {
    bool is_connected; /**< the latest exchange with the server worked */
    int64_t hosts;     /**< the most hosts that shared a guard when it last worked, or 1 */
    char why[192];     /**< why the latest exchange failed, or empty. It never holds the password */
} again_fleet_status;

typedef struct again_fleet_settings {
    /** `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, or the same with valkey. Without a
     * password, the environment variable AGAIN_FLEET_PASSWORD is used, and `USER@HOST` names a
     * user. */
    const char *url;
    /** The same on all hosts: up to 64 letters, digits, '-', '_' and '.'. */
    const char *name;
    /** Optional. The fleet's thread calls it after the first exchange, and then whenever the server
     * is lost or is back. It must not call again_fleet_close. */
    void (*on_change)(const again_fleet_status *status, void *arg);
    void *arg;
} again_fleet_settings;

/** Checks `settings` without using the network.
 * @return 0, or -EINVAL with a message in `why`. */
int again_fleet_check(const again_fleet_settings *settings, char *why, size_t why_size);

/** Creates a fleet in `*out` and starts its thread, whether or not the server is up. It copies
 * `settings` and their strings. You own the fleet, and free it with again_fleet_close().
 * @return 0, or a negative errno with a message in `why`. It is -EINVAL for invalid settings,
 *     and -ENOMEM, -EMFILE or -EAGAIN for a lack of resources. */
int again_fleet_open(const again_fleet_settings *settings, again_fleet **out, char *why,
                     size_t why_size);

/** Removes all guards from `fleet` and frees it. It waits for an exchange with the server that
 * is under way. NULL is allowed. */
void again_fleet_close(again_fleet *fleet);

/** Shares `budget` with the budgets that other hosts add under the same `name`. They should have
 * the same settings. The name is copied, and has the same form as a fleet's. The budget stays
 * yours, and must stay in place until it is removed. If it is in a file, all processes that map
 * it take part.
 * @return 0, -EINVAL for a bad name, -EEXIST if the guard or the name is in use, or -ENOMEM. */
int again_fleet_add_budget(again_fleet *fleet, const char *name, again_budget *budget);

/** Shares `rate` with the rates that other hosts add under the same `name`. The rules of
 * again_fleet_add_budget() apply, and the rate stays yours.
 * @return 0, -EINVAL for a bad name, -EEXIST if the guard or the name is in use, or -ENOMEM. */
int again_fleet_add_rate(again_fleet *fleet, const char *name, again_rate *rate);

/** Shares the pauses and limits that `callers` learns with those that other hosts add under the
 * same `name`. Each host passes on those of its 64 latest limited callers, or fewer in a large
 * fleet. Callers, kinds and buckets need the same numbers on all hosts. The rules of
 * again_fleet_add_budget() apply, and again_callers_set_lock() must come first.
 * @return 0, -EINVAL for a bad name or no lock, -EEXIST if the guard or the name is in use, or
 *     -ENOMEM. */
int again_fleet_add_callers(again_fleet *fleet, const char *name, again_callers *callers);

/** Stops sharing `guard`, of any kind, which the fleet then never touches again. It does
 * not wait for the server. A rate keeps its share for a minute. A guard that was not added is
 * ignored. */
void again_fleet_remove(again_fleet *fleet, const void *guard);

/** Fills `*out` with the state of `fleet` as of its latest exchange with the server. */
void again_fleet_read(again_fleet *fleet, again_fleet_status *out);

/** @} */

#ifdef __cplusplus
}
#endif
#endif
