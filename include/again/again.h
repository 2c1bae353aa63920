/* Retries that run on the system's clock and sleep between attempts. */
#ifndef AGAIN_AGAIN_H
#define AGAIN_AGAIN_H

#include <again/core.h>
#include <again/guards.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup again-run Retries that sleep between attempts, cancels and guard files
 *
 * Pass a function to again_run(), or write the loop yourself. None of its three functions changes
 * errno. You may leave the loop at any point: the guards take an attempt that you did not record
 * for an answer, once a later one begins.
 *
 * @code
 * for (again_begin(&call, NULL, NULL); again_next(&call);)
 *     again_record(&call, again_from_errno(attempt()));
 * @endcode
 *
 * Include `<again/again.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

/** Reads CLOCK_MONOTONIC, the clock of `finish_by` and `not_after` in the functions that block.
 * @return The instant. */
again_ns again_now(void);

/** Reads the clock that `call` runs on: the fake one of its context, or else again_now().
 * @return The instant, to compare with `finish_by` in the call's status. */
again_ns again_now_of(const again_call *call);

/** Makes one attempt and returns how it went. It should end by `finish_by` in the status of
 * `call`. */
typedef again_outcome again_operation(const again_call *call, void *arg);

/** Calls `operation` with `arg` until it succeeds or the call stops, and sleeps between
 * attempts. NULL selects the default `policy` or `context`. It fills `*status` unless that is
 * NULL. Without a time limit or a hook, `elapsed` is accurate to one kernel tick (1 to 10 ms).
 * @return AGAIN_SUCCEEDED, which is 0, or the AGAIN_STOP_ reason why it gave up. */
again_reason again_run(const again_policy *policy, const again_context *context,
                       again_operation *operation, void *arg, again_status *status);

/** Begins `call` for a loop with again_next(). It copies `policy` and `context`, and NULL
 * selects the default for either. If one is invalid, the call ends as AGAIN_STOP_INVALID. */
void again_begin(again_call *call, const again_policy *policy, const again_context *context);

/** Sleeps until the next attempt of `call` is due.
 * @return True if you should make an attempt and call again_record(). False if the call has
 *     ended, and again_status_of() has the reason. */
bool again_next(again_call *call);

/** Reports the `outcome` of the attempt that again_next() allowed. */
void again_record(again_call *call, again_outcome outcome);

/** Creates a cancel in `*out`, to put in the context of any number of calls. You own it, and
 * free it with again_cancel_free().
 * @return 0, -ENOMEM, or an error of pipe(2), such as -EMFILE. */
int again_cancel_new(again_cancel **out);

/** Frees `cancel` and closes its descriptor. No call may still use it. NULL is allowed. */
void again_cancel_free(again_cancel *cancel);

/** Ends the waits of all calls that use `cancel`, now and later, as AGAIN_STOP_CANCELLED. It
 * does not interrupt a running attempt, which can watch the cancel itself. Any thread or signal
 * handler may call it. NULL is allowed. */
void again_cancel_trigger(again_cancel *cancel);

/** Tells whether `cancel` has been triggered.
 * @return True from then on. False for NULL. */
bool again_cancel_triggered(const again_cancel *cancel);

/** Gives a descriptor that turns readable when `cancel` is triggered. The cancel owns it, so
 * only poll it: never read or close it.
 * @return The descriptor, or -1 for NULL. */
int again_cancel_fd(const again_cancel *cancel);

/** Maps the file at `path` as a budget that all processes of this host can share. A missing file
 * is created, and one that exists is never replaced. NULL `settings` accept those in the file.
 * You own the mapping in `*out`, and end it with again_budget_unmap().
 * @retval 0 Success.
 * @retval -EINVAL The settings are invalid, or the path is empty.
 * @retval -EEXIST The file has other settings.
 * @retval -EBADMSG It is not a budget file.
 * @retval -EPROTO A later release made it.
 * @retval other The negative errno of a system call, such as -EACCES. */
int again_budget_map(const char *path, const again_budget_settings *settings, again_budget **out);

/** Unmaps a `budget` from again_budget_map(), and leaves its file. No call may still use it.
 * NULL is allowed. */
void again_budget_unmap(again_budget *budget);

/** Maps the file at `path` as a rate that all processes of this host can share. It treats the
 * file and `settings` as again_budget_map() does. You own the mapping in `*out`, and end it
 * with again_rate_unmap().
 * @return 0, or the same errors as again_budget_map(). */
int again_rate_map(const char *path, const again_rate_settings *settings, again_rate **out);

/** Unmaps a `rate` from again_rate_map(), and leaves its file. No call may still use it. NULL is
 * allowed. */
void again_rate_unmap(again_rate *rate);

#define AGAIN_KEY_SIZE 37 /**< a UUID and its NUL */

/** Writes a random (version 4) UUID and a NUL to `key`, for use as an idempotency key.
 * @return 0, or the negative errno of getentropy(3). */
int again_key_make(char key[AGAIN_KEY_SIZE]);

/** @} */

#ifdef __cplusplus
}
#endif
#endif
