/* A run first asks for the key, and waits while someone else has it. If the key is done, it replays
 * the record. If the key is free, it runs the command and records what is known: the result, that
 * nothing was done, or that nobody can tell.
 *
 * The exit statuses are chosen for `again`. It never retries 126, which here is a key that forbids
 * the run. It does retry 125, which here is trouble with the store. */
#include "run.h"

#include "capture.h"
#include "lease.h"
#include "process/child.h"
#include "process/later.h"
#include "process/signals.h"
#include "run_key.h"
#include "store.h"

#include <again/again.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How long a store may fail while we wait for a key, or have a result for it. */
#define LONGEST_OUTAGE AGAIN_SECONDS(300)
#define SILENT_WAIT AGAIN_SECONDS(2)
#define SHORTEST_PAUSE AGAIN_MS(10)
#define LONGEST_PAUSE AGAIN_MS(500)

typedef struct runner {
    const invocation *given;
    again_keys_settings settings;
    run_key request;
    lease lease;
    again_keys *keys;
    again_claim *claim;
    bool has_opened;
    bool holds_key;
    bool may_hold_key; /* the answer to a claim was lost */
    capture capture;
} runner;

/* Static, because the exit handler needs it. */
static runner state;

static void close_store(runner *self)
{
    again_claim_free(self->claim);
    again_keys_close(self->keys);
    self->claim = NULL;
    self->keys = NULL;
}

static void clean_up(void)
{
    child_abort();
    if (state.holds_key) {
        lease_stop(&state.lease);
        (state.capture.has_started ? again_claim_abandon : again_claim_release)(state.claim);
    }
    close_store(&state);
    free(state.request.request);
    free(state.capture.record.bytes);
}

/* The longer a wait has lasted, the less often the store is asked. */
static void pause_after(again_ns began)
{
    again_ns now = again_now();
    signals_sleep_until(now + earlier_of(SHORTEST_PAUSE + (now - began) / 4, LONGEST_PAUSE));
}

static bool may_pass(int error)
{
    return error == -EAGAIN || error == -ECONNRESET || error == -EIO;
}

/* ---- Advice ---- */

typedef struct shell_word {
    char text[AGAIN_KEY_MAX * sizeof "'\\''" + sizeof "''"];
} shell_word;

static shell_word quoted(const char *text)
{
    shell_word word = {"'"};
    char *end = word.text + 1;
    for (; *text; text++)
        end = stpcpy(end, *text == '\'' ? "'\\''" : (char[]){*text, '\0'});
    *end = '\'';
    return word;
}

/* A store's URI is left out, since it may hold a password. */
static void advise(const runner *self, const char *when, const char *command)
{
    const again_key *key = &self->request.key;
    const char *place = self->given->place;
    bool is_shown = !store_is_postgres(place) && strlen(place) <= AGAIN_KEY_MAX;
    shell_word store = is_shown ? quoted(place) : (shell_word){"URI"};
    say("%s: again-keys %s --store %s --scope %s %s%s", when, command, store.text,
        quoted(key->scope).text, *key->key == '-' ? "-- " : "", quoted(key->key).text);
}

static void advise_settling(const runner *self)
{
    advise(self, "if its work was done", "complete");
    advise(self, "if it was not, or may be done again", "release");
}

/* ---- Getting the key ---- */

static int ask(runner *self, again_keys_action action)
{
    again_claim_free(self->claim);
    again_keys_item item = {.action = action, .key = self->request.key};
    again_keys_batch(self->keys, &item, 1);
    self->claim = item.claim;
    return item.outcome;
}

/* Those who wait only read, which leaves the store's locks to the one who works. */
static int try_claim(runner *self)
{
    if (!self->keys) {
        int error = store_open(self->given->place, &self->settings, &self->keys);
        if (error)
            return error;
        if (!self->has_opened)
            store_warn(self->keys);
        self->has_opened = true;
    }
    int found = ask(self, AGAIN_KEYS_PEEK);
    if (found == -ENOENT || found == AGAIN_KEY_ACQUIRED)
        found = ask(self, AGAIN_KEYS_CLAIM);
    self->may_hold_key = found < 0 && (self->may_hold_key || found == -ECONNRESET);
    return found;
}

/* Fills in `found`, less its claim. The cause is empty unless the key is still in doubt. */
static void describe_key(const runner *self, located *found)
{
    const again_key *key = &self->request.key;
    if (!locate(self->keys, (key_choice){key->scope, key->key, 0}, found).status)
        again_claim_free(found->claim);
}

/* A lease also runs out while the store is down or a machine sleeps, and its holder may live. */
static bool holder_may_return(const runner *self)
{
    located found;
    describe_key(self, &found);
    return !*found.cause || strcmp(found.cause, "lease") == 0;
}

/* Returns an again_key_state or an error. It is AGAIN_KEY_BUSY only after a signal. */
static int await_key(runner *self)
{
    again_ns began = again_now(), answered_at = began, unsettled_at = began;
    for (bool has_explained = false, is_first = true;; is_first = false) {
        int found = try_claim(self);
        again_ns now = again_now();
        if (found >= 0)
            answered_at = now;
        if (found != AGAIN_KEY_IN_DOUBT)
            unsettled_at = now;
        bool is_down_at_start = is_first && (found == -EIO || (!self->keys && found != -EAGAIN));
        bool waits = found == AGAIN_KEY_BUSY ||
                     (may_pass(found) && !is_down_at_start && now - answered_at < LONGEST_OUTAGE) ||
                     (found == AGAIN_KEY_IN_DOUBT &&
                      now - unsettled_at < lease_grace(self->settings) && holder_may_return(self));
        if (!waits)
            return found;
        if (!has_explained && now - began >= SILENT_WAIT) {
            has_explained = true;
            if (found < 0)
                say("waiting for the store: %s", again_keys_error(self->keys));
            else
                say("waiting for the run that has key %s", quoted(self->request.key.key).text);
        }
        /* Those who wait may have taken the last connections, and the holder needs one to renew. */
        if (found == AGAIN_KEY_IN_DOUBT)
            close_store(self);
        pause_after(began);
        if (signals_ending())
            return AGAIN_KEY_BUSY;
    }
}

/* ---- A key that is not ours ---- */

static int replay(runner *self)
{
    int32_t code = 0;
    again_bytes result;
    shell_word key = quoted(self->request.key.key);
    signals_interrupt_writes();
    bool is_kept = again_claim_result(self->claim, &code, &result) == 0;
    output_kind kind = is_kept ? output_record_read(result, NULL, NULL) : OUTPUT_WHOLE;
    if (kind == OUTPUT_DAMAGED || code < 0 || code >= EXIT_STATUSES) {
        say("key %s is done, but its record is damaged or from a later release", key.text);
        return EXIT_CANNOT_RUN;
    }
    if (!is_kept)
        say("key %s is done; its output has expired, or it was completed without any", key.text);
    if (kind == OUTPUT_TOO_LARGE)
        say("key %s is done; its output was too large to keep (over %d MiB)", key.text,
            OUTPUT_LIMIT_MIB);
    if (code != 0)
        advise(self, "an earlier run failed, and this repeats its failure; to run it anew",
               "release --reopen");
    /* A command that says nothing stays silent, since cron would mail the notice. */
    if (is_kept && kind == OUTPUT_WHOLE && result.size > 0) {
        if (code == 0)
            say("key %s is done; this is the output of its earlier run", key.text);
        output_record_read(result, capture_pass_on, &self->capture);
    }
    return (int)code;
}

static int refuse(const runner *self, int found)
{
    shell_word key = quoted(self->request.key.key);
    if (found != AGAIN_KEY_IN_DOUBT) {
        say("mismatch: key %s was used for another command line, so nothing was run; "
            "the same work needs the very same words, and other work a key of its own",
            key.text);
        return EXIT_CANNOT_RUN;
    }
    located doubt;
    describe_key(self, &doubt);
    say("key %s is in doubt (%s), so nothing was run", key.text, doubt.cause);
    say("the earlier run (%s) may have done all, part or none of its work; if its runner was "
        "killed, the command may still be running",
        doubt.note);
    advise_settling(self);
    return EXIT_CANNOT_RUN;
}

/* ---- A key that is ours ---- */

/* A command that is told to stop may exit half-way with any status, even 0. */
static const char *cause_of_doubt(const capture *made)
{
    int status = made->end.status;
    /* That is also how a shell, timeout(1) or `again` reports that its own child was killed. */
    bool was_killed =
        status == EXIT_TIMED_OUT || (status > EXIT_SIGNAL_BASE && status < EXIT_SIGNAL_BASE + NSIG);
    if (made->was_interrupted)
        return "interrupted";
    return was_killed || (made->was_cut_off && status != 0) ? "killed" : NULL;
}

static again_keys_item settlement_of(const runner *self)
{
    const capture *made = &self->capture;
    again_keys_item item = {.action = AGAIN_KEYS_RELEASE, .claim = self->claim};
    if (!made->has_started || made->end.start_error)
        return item;
    item.cause = cause_of_doubt(made);
    if (item.cause) {
        item.action = AGAIN_KEYS_ABANDON;
    } else if (!ending_list_has(&self->given->release_on, made->end)) {
        item.action = AGAIN_KEYS_COMPLETE;
        item.code = made->end.status;
        item.result = output_record_result(&made->record);
    }
    return item;
}

static int record(const runner *self, again_keys_item *item)
{
    again_ns began = again_now();
    for (int tries = 0;; tries++) {
        int error = again_keys_batch(self->keys, item, 1);
        /* The release of an earlier try may have been committed, with its answer lost. */
        if (error == -ESTALE && tries > 0 && item->action == AGAIN_KEYS_RELEASE)
            return 0;
        if (!may_pass(error) || signals_ending() || again_now() - began >= LONGEST_OUTAGE)
            return error;
        if (tries == 0)
            say("cannot record how the command ended; trying for %s: %s",
                duration_text(LONGEST_OUTAGE).text, again_keys_error(self->keys));
        pause_after(began);
    }
}

static int run_command(runner *self)
{
    self->holds_key = true;
    if (setenv("AGAIN_KEY", self->request.key.key, true) != 0)
        die("cannot set AGAIN_KEY: %s", strerror(errno));
    lease_begin(&self->lease);
    if (!signals_ending())
        capture_run(&self->capture, self->given->command);

    again_keys_item item = settlement_of(self);
    if (item.action == AGAIN_KEYS_ABANDON)
        lease_stop(&self->lease); /* a renewal would undo it */
    int error = record(self, &item);
    self->holds_key = false;

    ending end = self->capture.end;
    shell_word key = quoted(self->request.key.key);
    if (error == -ESTALE) {
        say("key %s was settled by someone else while its command ran (%s)", key.text,
            ending_text(end).text);
        return EXIT_CANNOT_RUN;
    }
    if (!error && item.action == AGAIN_KEYS_COMPLETE && self->capture.record.is_too_large)
        say("the output was too large to keep (over %d MiB), so a repeat will get only the status",
            OUTPUT_LIMIT_MIB);
    if (error || item.cause) {
        say("key %s is in doubt (%s): %s", key.text, ending_text(end).text,
            error ? again_keys_error(self->keys) : "the command may not have finished");
        advise_settling(self);
    }
    return error ? EXIT_OWN_FAILURE : end.status;
}

static int finish(runner *self, int status)
{
    if (!self->may_hold_key)
        lease_stop(&self->lease); /* otherwise the renewer releases the key when we have gone */
    if (signals_ending()) {
        signals_die_by(signals_ending());
        return EXIT_SIGNAL_BASE + signals_ending();
    }
    int error = self->capture.write_errors[STDOUT_FILENO];
    if (error == EPIPE)
        signals_die_by(SIGPIPE);
    /* Whoever closed stdout wants no output. */
    if (error && error != EBADF)
        die("cannot write to stdout: %s", strerror(error));
    return status;
}

int run_once(const invocation *given)
{
    runner *self = &state;
    self->given = given;
    self->settings = run_key_settings(given->settings);
    run_key_make(&self->request, given->scope, given->operand, given->command);
    signals_catch();
    self->lease = lease_prepare(given->place, self->settings, &self->request.key);
    atexit(clean_up);

    int found = await_key(self);
    if (found < 0)
        say("nothing was run: %s", again_keys_error(self->keys));
    if (found < 0 || found == AGAIN_KEY_BUSY)
        return finish(self, EXIT_OWN_FAILURE);
    if (found == AGAIN_KEY_ACQUIRED)
        return finish(self, run_command(self));
    return finish(self, found == AGAIN_KEY_REPLAY ? replay(self) : refuse(self, found));
}
