#include "commands.h"

#include "json.h"
#include "show.h"

#include <again/again.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>

enum { PURGE_STEP = 1000, PAUSE_PER_STEP_TIME = 4 };

static int checked(const invocation *given, int outcome)
{
    exit_on_failure(failure_of(given->keys, outcome));
    return outcome;
}

typedef struct listed {
    const invocation *given;
    int64_t count;
} listed;

static bool list_one(const again_key_info *info, void *user)
{
    listed *list = user;
    if (!filter_passes(&list->given->filter, info))
        return true;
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

void command_list(const invocation *given)
{
    listed list = {given, 0};
    printf("%s", given->as_json ? "[" : "");
    checked(given, again_keys_list(given->keys, given->scope, NULL,
                                   given->filter.in_doubt_only ? AGAIN_KEY_IN_DOUBT : AGAIN_KEY_ANY,
                                   list_one, &list));
    if (given->as_json)
        printf("%s]\n", list.count ? "\n" : "");
}

void command_show(const invocation *given)
{
    located found;
    key_choice choice = {given->scope, given->operand, given->fence};
    exit_on_failure(locate(given->keys, choice, &found));
    (given->as_json ? show_as_json : show_in_full)(&found.info, found.result);
    printf("%s", given->as_json ? "\n" : "");
    again_claim_free(found.claim);
}

/* Opening the store has made or migrated it. For PostgreSQL the output is a script for psql. */
void command_create(const invocation *given)
{
    static const char *const grants[] = {
        "GRANT SELECT ON again_store TO :\"role\";",
        "GRANT SELECT, INSERT, UPDATE, DELETE ON again_keys TO :\"role\";",
        "GRANT USAGE ON SEQUENCE again_fences TO :\"role\";",
    };
    size_t count = given->is_postgres ? COUNT_OF(grants) : 0;
    checked(given, again_keys_check(given->keys));
    if (given->as_json) {
        printf("{\"grants\":[");
        for (size_t i = 0; i < count; i++) {
            printf("%s", i ? "," : "");
            put_json_text(stdout, grants[i], strlen(grants[i]));
        }
        printf("]}\n");
        return;
    }
    puts(given->is_postgres ? "-- The store is ready. Another role needs USAGE on its schema, and\n"
                              "-- these grants. Run them with: psql -v role=NAME"
                            : "the store is ready");
    for (size_t i = 0; i < count; i++)
        puts(grants[i]);
}

void command_backup(const invocation *given)
{
    const char *path = given->operand;
    if (again_keys_backup(given->keys, path) < 0)
        die("%s", again_keys_error(given->keys));
    printf("%s", given->as_json ? "{\"backup\":" : "backed up to ");
    (given->as_json ? put_json_text : put_plain_text)(stdout, path, strlen(path));
    printf("%s\n", given->as_json ? "}" : "");
}

static void pause_for(again_ns span)
{
    nanosleep(&(struct timespec){.tv_sec = (time_t)(span / AGAIN_SECONDS(1)),
                                 .tv_nsec = (long)(span % AGAIN_SECONDS(1))},
              NULL);
}

/* In steps, so that no writer waits long for a lock. SQLite has one lock and no queue for it: a
 * writer only tries again now and then, so it would rarely get in without a pause between steps. */
void command_purge(const invocation *given)
{
    int64_t total = 0;
    for (;;) {
        again_ns began = again_now();
        int purged = checked(given, again_keys_purge(given->keys, PURGE_STEP));
        total += purged;
        if (purged < PURGE_STEP)
            break;
        if (!given->is_postgres)
            pause_for(PAUSE_PER_STEP_TIME * (again_now() - began));
    }
    printf(given->as_json ? "{\"purged\":%" PRId64 "}\n" : "purged %" PRId64 "\n", total);
}

void command_stats(const invocation *given)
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
