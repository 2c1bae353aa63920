#include "stories.h"

#include "../drivers/database.h"

#include <again/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static const again_policy quick = {
    .attempts = 3, .delay = AGAIN_MS(2), .jitter = AGAIN_JITTER_EQUAL};

static again_outcome fail_once(const again_call *call, void *unused)
{
    (void)unused;
    return again_from_errno(again_status_of(call)->attempts == 1 ? EBUSY : 0);
}

bool core_story(const char *place, const char *name)
{
    (void)place;
    static const again_budget_settings settings = {.reserve = 7};
    char key[AGAIN_KEY_SIZE] = "";
    again_context context = {0};
    again_status status;
    trouble_begins();
    int key_error = again_key_make(key);
    int cancel_error = again_cancel_new(&context.cancel);
    int budget_error = again_budget_map(name, &settings, &context.budget);
    again_run(&quick, &context, fail_once, NULL, &status);
    trouble_ends();

    CHECK(key_error < 0 ? !*key : strlen(key) == AGAIN_KEY_SIZE - 1);
    CHECK((cancel_error < 0) == !context.cancel && (budget_error < 0) == !context.budget);
    CHECK(status.reason == AGAIN_SUCCEEDED && status.elapsed >= AGAIN_MS(1));
    again_cancel_free(context.cancel);
    again_budget_unmap(context.budget);
    CHECK(again_budget_map(name, &settings, &context.budget) == 0);
    again_budget_unmap(context.budget);
    return !key_error && !cancel_error && !budget_error;
}

static const char whole_body[] = "0123456789";

static bool collect(const void *data, size_t size, void *so_far)
{
    CHECK(strlen(so_far) + size < sizeof whole_body);
    memcpy(strchr(so_far, '\0'), data, size);
    return true;
}

static bool fetch(CURL *easy, again_curl_request request, const char *place, const char *kind,
                  const char *name)
{
    char url[200], sunk[sizeof whole_body] = "";
    snprintf(url, sizeof url, "%s/%s/%s", place, kind, name);
    request.url = url;
    request.user = sunk;
    again_curl_response response;
    again_reason reason = again_curl_perform(easy, &request, &quick, NULL, &response);
    CHECK(reason == response.retry.reason && strncmp(sunk, whole_body, strlen(sunk)) == 0);
    CHECK(reason != AGAIN_SUCCEEDED ||
          strcmp(request.sink ? sunk : response.body, whole_body) == 0);
    again_curl_response_clear(&response);
    return reason == AGAIN_SUCCEEDED;
}

static bool save(CURL *easy, const char *place, const char *name)
{
    char url[200];
    snprintf(url, sizeof url, "%s/cut/saved/%s", place, name);
    again_curl_request request = {.url = url, .save_to = name};
    return again_curl_perform(easy, &request, &quick, NULL, NULL) == AGAIN_SUCCEEDED;
}

/* A run may make fewer calls than the one that was counted, so the one fault can land here. */
static void check_saved(const char *name, bool must_exist)
{
    char text[2 * sizeof whole_body] = "";
    int file = open(name, O_RDONLY);
    if (file < 0 && errno == EIO)
        file = open(name, O_RDONLY);
    CHECK(file >= 0 || !must_exist);
    if (file < 0)
        return;
    if (read(file, text, sizeof text - 1) < 0)
        CHECK(read(file, text, sizeof text - 1) >= 0);
    CHECK(strcmp(text, whole_body) == 0);
    close(file);
}

/* The server sees to it that "write" arrives once at most. */
bool http_story(const char *place, const char *name)
{
    CURL *easy = curl_easy_init();
    again_curl_request write = {.method = "POST", .body = "order", .body_size = 5}, keyed = write;
    keyed.idempotency_key = "k";
    trouble_begins();
    bool worked = fetch(easy, keyed, place, "keyed", name);
    worked &= fetch(easy, write, place, "write", name);
    worked &= fetch(easy, (again_curl_request){.sink = collect}, place, "cut", name);
    worked &= save(easy, place, name);
    trouble_ends();
    curl_easy_cleanup(easy);
    check_saved(name, worked);
    return worked;
}

static int charge(again_claim *claim, int32_t *code, again_bytes *result, void *runs)
{
    (void)claim;
    *code = ++*(int *)runs;
    *result = (again_bytes){whole_body, sizeof whole_body};
    return AGAIN_OK;
}

static bool explained(const again_keys *keys, int outcome)
{
    CHECK(outcome >= 0 || *again_keys_error(keys));
    return outcome >= 0;
}

static int run_once(again_keys *keys, const char *name, int *runs)
{
    again_claim *claim = NULL;
    again_bytes result;
    int32_t code;
    int state = again_keys_run(keys, &(again_key){.scope = "s", .key = name, .request.data = ""},
                               charge, runs, &claim);
    CHECK(explained(keys, state) == (claim != NULL));
    if (state == AGAIN_KEY_ACQUIRED || state == AGAIN_KEY_REPLAY)
        CHECK(again_claim_result(claim, &code, &result) == 0 && code == 1 &&
              memcmp(result.data, whole_body, sizeof whole_body) == 0);
    again_claim_free(claim);
    return state;
}

static bool go_on_listing(const again_key_info *info, void *unused)
{
    (void)unused;
    return info->fence > 0;
}

static bool look_around(again_keys *keys, const char *name)
{
    again_claim *found = NULL;
    bool worked = explained(keys, again_keys_find(keys, "s", name, &found));
    again_claim_free(found);
    worked &= explained(keys, again_keys_list(keys, "s", name, AGAIN_KEY_ANY, go_on_listing, NULL));
    worked &= explained(keys, again_keys_count(keys, &(again_keys_counts){0}));
    return explained(keys, again_keys_purge(keys, 10)) && worked;
}

/* With no place, a new SQLite file, so that faults meet the making of its tables too. */
bool keys_story(const char *place, const char *name)
{
    database db = {0};
    int runs = 0, first = -1, second = -1;
    place = *place ? place : name;
    /* libpq keeps a failed send to itself, and waits for an answer until the timeout. */
    again_keys_settings settings = {.timeout = strstr(name, "send") ? AGAIN_MS(100) : 0};
    trouble_begins();
    bool worked = explained(NULL, open_database(&db, place, false, &settings));
    if (worked) {
        first = run_once(db.keys, name, &runs);
        second = run_once(db.keys, name, &runs);
        worked =
            look_around(db.keys, name) && first == AGAIN_KEY_ACQUIRED && second == AGAIN_KEY_REPLAY;
    }
    trouble_ends();
    close_database(&db);

    CHECK(open_database(&db, place, false, NULL) == 0);
    int later = run_once(db.keys, name, &runs);
    CHECK(runs <= 1 && later > 0);
    CHECK(later == AGAIN_KEY_REPLAY ||
          (first != AGAIN_KEY_ACQUIRED && second != AGAIN_KEY_ACQUIRED));
    close_database(&db);
    return worked;
}
