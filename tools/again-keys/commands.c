#include "commands.h"

#include "json.h"
#include "show.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { PURGE_STEP = 1000 };

static int checked(const order *given, int outcome)
{
    if (outcome >= 0)
        return outcome;
    say("%s", again_keys_error(given->keys));
    exit(outcome == -ESTALE || outcome == -ENOENT ? EXIT_REFUSED : EXIT_TROUBLE);
}

static _Noreturn void refuse(const char *why)
{
    say("%s", why);
    exit(EXIT_REFUSED);
}

typedef struct listed {
    const order *given;
    int64_t count;
} listed;

static bool list_one(const again_key_info *info, void *user)
{
    listed *list = user;
    if (list->given->as_json) {
        printf("%s\n", list->count ? "," : "");
        show_as_json(info, NULL);
    } else {
        if (list->count == 0)
            show_heading();
        show_as_row(info);
    }
    list->count++;
    return !ferror(stdout);
}

void command_list(const order *given)
{
    listed list = {given, 0};
    printf("%s", given->as_json ? "[" : "");
    checked(given, again_keys_list(given->keys, given->scope, NULL,
                                   given->in_doubt_only ? AGAIN_KEY_IN_DOUBT : 0, list_one, &list));
    if (given->as_json)
        printf("%s]\n", list.count ? "\n" : "");
}

typedef struct located {
    again_key_info info;
    char scope[AGAIN_KEY_MAX + 1];
    again_claim *claim;
    int matches;
} located;

static bool note_match(const again_key_info *info, void *user)
{
    located *found = user;
    found->info = *info;
    snprintf(found->scope, sizeof found->scope, "%s", info->scope);
    return ++found->matches < 2;
}

static void locate(const order *given, located *found)
{
    *found = (located){0};
    checked(given, again_keys_list(given->keys, given->scope, given->key, 0, note_match, found));
    if (found->matches == 0)
        refuse("there is no such key");
    if (found->matches > 1)
        refuse("that key is in more than one scope; choose with --scope, as `list` shows them");
    found->info.scope = found->scope;
    found->info.key = given->key;
    found->info.state =
        checked(given, again_keys_find(given->keys, found->scope, given->key, &found->claim));
}

void command_show(const order *given)
{
    located found;
    again_bytes result;
    locate(given, &found);
    bool is_kept = again_claim_result(found.claim, &found.info.code, &result) == 0;
    (given->as_json ? show_as_json : show_in_full)(&found.info, is_kept ? &result : NULL);
    printf("%s", given->as_json ? "\n" : "");
    again_claim_free(found.claim);
}

/* Taking it over first shuts out its holder, should that still be alive. */
static again_claim *take_over(const order *given)
{
    static located found;
    locate(given, &found);
    if (found.info.state == AGAIN_KEY_REPLAY)
        refuse("that key is completed, and its result may have been given out; it stays as it is");
    if (found.info.state == AGAIN_KEY_BUSY)
        refuse("that key has a live lease, so its work may be running; try when it is in doubt");
    checked(given, again_claim_take_over(found.claim));
    return found.claim;
}

static void confirm(const order *given, const char *deed)
{
    printf(given->as_json ? "{\"state\":\"%s\",\"key\":" : "%s ", deed);
    (given->as_json ? put_json_text : put_plain_text)(stdout, given->key, strlen(given->key));
    printf("%s\n", given->as_json ? "}" : "");
}

void command_release(const order *given)
{
    again_claim *claim = take_over(given);
    checked(given, again_claim_release(claim));
    again_claim_free(claim);
    confirm(given, "released");
}

void command_complete(const order *given)
{
    again_claim *claim = take_over(given);
    checked(given, given->result.data ? again_claim_complete(claim, given->code, given->result)
                                      : again_claim_complete_without_result(claim, given->code));
    again_claim_free(claim);
    confirm(given, "completed");
}

/* In steps, so that no writer waits long for the lock. */
void command_purge(const order *given)
{
    int64_t total = 0;
    for (int step = PURGE_STEP; step == PURGE_STEP; total += step)
        step = checked(given, again_keys_purge(given->keys, PURGE_STEP));
    printf(given->as_json ? "{\"purged\":%" PRId64 "}\n" : "purged %" PRId64 "\n", total);
}

void command_stats(const order *given)
{
    again_keys_counts counts;
    checked(given, again_keys_count(given->keys, &counts));
    printf(given->as_json ? "{\"completed\":%" PRId64 ",\"busy\":%" PRId64 ",\"in_doubt\":%" PRId64
                            ",\"expired\":%" PRId64 ",\"result_bytes\":%" PRId64 "}\n"
                          : "completed:    %" PRId64 "\nbusy:         %" PRId64
                            "\nin doubt:     %" PRId64 "\nexpired:      %" PRId64
                            "\nresult bytes: %" PRId64 "\n",
           counts.completed, counts.busy, counts.in_doubt, counts.expired, counts.result_bytes);
}
