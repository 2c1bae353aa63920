/* The commands release and complete, for one key or for those on standard input. */
#include "audit.h"
#include "commands.h"
#include "json.h"
#include "key_lines.h"
#include "reply_record.h"
#include "request_note.h"
#include "run/run_key.h"
#include "store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct settling {
    const invocation *given;
    bool completes;       /* or else it releases */
    again_keys *run_keys; /* the store with the settings of run, once that is needed */
    bool has_warned;
    size_t settled;
} settling;

/* The code 0 stands for none, which the proxy replays as 200. */
static bool has_non_http_code(const invocation *given)
{
    return given->code != 0 && !reply_record_is_status(given->code);
}

static const char *refusal(const invocation *given, const key_line *line, const located *found)
{
    if (!key_line_fits(line, &found->info))
        return "that key has changed since it was listed; list it again";
    if (found->info.state == AGAIN_KEY_BUSY)
        return "that key has a live lease, so its work may be running; try when it is in doubt";
    if (found->info.state == AGAIN_KEY_REPLAY && !given->reopens)
        return "that key is completed, and its result may have been given out; "
               "add --reopen to change it all the same";
    if (has_non_http_code(given) && is_proxy_key(&found->info, found->result))
        return "that key is a proxy's, so --code must be an HTTP status, from 200 to 999";
    if (is_run_key(&found->info) && (given->code >= EXIT_STATUSES || given->has_headers))
        return "that key is a command's, so --code must be an exit status, from 0 to 255, and "
               "--header does not apply";
    return NULL;
}

/* Acquiring the key first shuts out its holder, should that still be alive. */
static int change(const settling *work, const located *found)
{
    const invocation *given = work->given;
    again_claim *claim = found->claim;
    int outcome = found->info.state == AGAIN_KEY_REPLAY ? again_claim_reopen(claim)
                                                        : again_claim_take_over(claim);
    if (outcome < 0)
        return outcome;
    if (!work->completes)
        return again_claim_release(claim);
    return given->result.data ? again_claim_complete(claim, given->code, given->result)
                              : again_claim_complete_without_result(claim, given->code);
}

static void confirm(settling *work, const again_key_info *info)
{
    const invocation *given = work->given;
    const char *deed = work->completes ? "completed" : "released";
    audit_settlement(info, work->completes ? &given->code : NULL);
    if (!given->as_json) {
        printf("%s ", deed);
        put_plain_text(stdout, info->key, strlen(info->key));
        printf("\n");
    } else {
        if (given->reads_stdin)
            printf("%s\n", work->settled ? "," : "");
        printf("{\"state\":\"%s\",\"key\":", deed);
        put_json_text(stdout, info->key, strlen(info->key));
        if (given->reads_stdin) {
            printf(",\"scope\":");
            put_json_text(stdout, info->scope, strlen(info->scope));
        }
        printf(",\"fence\":%" PRIu64 "}%s", info->fence, given->reads_stdin ? "" : "\n");
    }
    work->settled++;
    /* If the run is interrupted, its output still says how far it came. */
    (void)fflush(stdout);
    if (!has_non_http_code(given) || is_run_key(info) || work->has_warned)
        return;
    say("warning: %" PRId32 " is no HTTP status, so again-proxy would replay it as 200; "
        "`complete --reopen` can correct it",
        given->code);
    work->has_warned = true;
}

/* How long a key is kept is a setting of the connection that completes it. */
static failure locate_with_run_settings(settling *work, key_choice choice, located *found)
{
    again_keys_settings settings = run_key_settings(work->given->settings);
    choice.fence = found->info.fence;
    again_claim_free(found->claim);
    if (!work->run_keys && store_open(work->given->place, &settings, &work->run_keys) != 0)
        return (failure){EXIT_TROUBLE, again_keys_error(NULL)};
    return locate(work->run_keys, choice, found);
}

static failure settle_key(settling *work, const key_line *line)
{
    located found;
    key_choice choice = line->choice;
    if (!choice.scope)
        choice.scope = work->given->scope;
    again_keys *keys = work->given->keys;
    failure failed = locate(keys, choice, &found);
    if (!failed.status && work->completes && is_run_key(&found.info)) {
        failed = locate_with_run_settings(work, choice, &found);
        keys = work->run_keys;
    }
    if (failed.status)
        return failed;
    const char *why = refusal(work->given, line, &found);
    failed = why ? (failure){EXIT_REFUSED, why} : failure_of(keys, change(work, &found));
    if (!failed.status)
        confirm(work, &found.info);
    again_claim_free(found.claim);
    return failed;
}

/* Reports a failure, and returns its exit status. */
static int settle_line(settling *work, const key_line *line, size_t number)
{
    if (line->mistake) {
        say("line %zu: %s", number, line->mistake);
        return EXIT_TROUBLE;
    }
    const char *only = work->given->scope, *scope = line->choice.scope;
    failure failed = only && scope && strcmp(only, scope) != 0
                         ? (failure){EXIT_REFUSED, "that key is not in the scope of --scope"}
                         : settle_key(work, line);
    if (failed.status) {
        fprintf(stderr, "%s: line %zu: '", program_name, number);
        put_plain_text(stderr, line->choice.key, strlen(line->choice.key));
        fprintf(stderr, "': ");
        put_plain_text(stderr, failed.why, strlen(failed.why));
        fprintf(stderr, "\n");
    }
    return failed.status;
}

static int settle_lines(settling *work)
{
    int worst = 0;
    size_t count = 0;
    key_lines lines = key_lines_read();
    printf("%s", work->given->as_json ? "[" : "");
    for (key_line line; key_lines_next(&lines, &line); count++) {
        int status = settle_line(work, &line, lines.number);
        worst = status > worst ? status : worst;
    }
    key_lines_free(&lines);
    if (work->given->as_json)
        printf("%s]\n", work->settled ? "\n" : "");
    if (worst)
        say("settled %zu of %zu key%s", work->settled, count, plural((int64_t)count));
    return worst;
}

static void settle(const invocation *given, bool completes)
{
    settling work = {.given = given, .completes = completes};
    if (!given->reads_stdin) {
        key_line line = {.choice = {.key = given->operand, .fence = given->fence}};
        exit_on_failure(settle_key(&work, &line));
        again_keys_close(work.run_keys);
        return;
    }
    int status = settle_lines(&work);
    again_keys_close(work.run_keys);
    if (status)
        exit(status);
}

void command_release(const invocation *given)
{
    settle(given, false);
}

void command_complete(const invocation *given)
{
    if (given->has_headers && has_non_http_code(given))
        die("with --header, --code must be an HTTP status, from 200 to 999");
    settle(given, true);
}
