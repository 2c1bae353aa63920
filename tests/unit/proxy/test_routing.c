/* Which route a request takes, and what a reload keeps. */
#include "config/load.h"
#include "flags.h"
#include "route/router.h"

#include <fnmatch.h>
#include <getopt.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

const char program_name[] = "test_routing";
const int program_failure = 2;

static char path[] = "/tmp/again-routes-XXXXXX";

static void save(const char *text)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static settings *start_with(const char *text)
{
    static char *argv[] = {"proxy", "--config", path, "--upstream", "unix:app", NULL};
    save(text);
    optind = 0;
    return settings_read(COUNT_OF(argv) - 1, argv);
}

static const char *route_of(const settings *chosen, const char *method, const char *target)
{
    const route *rules;
    size_t place = router_find(chosen, method, target, &(fields){0}, &rules);
    return place == chosen->route_count ? "default" : chosen->routes[place].name;
}

static void no_spelling_gets_round_a_route_that_requires_a_key(void **state)
{
    (void)state;
    settings *chosen = start_with("upstream-dedupes: on\nroutes:\n"
                                  "- {name: pay, match: [post /pay/*, /buy], require-key: on}\n"
                                  "- {name: find, match: GET /find}\n");
    static const char *const payments[] = {
        "/pay/1",        "//pay//1",      "/%70ay/1",      "/pay%2F1",    "/x/../pay/1",
        "/x/%2e%2E/buy", "/../../buy",    "/./buy?a/../b", "/buy#x",      "/buy%00x",
        "/pay/..%2Fx",   "/x/..%2fbuy",   "/x#/../buy",    "/x\\..\\buy", "/pay/1/..",
        "/pay/%00/../1", "/x%2Fy/../buy", "/pay/100%",     "/buy/",       "/BUY",
        "/Pay/",         "/buy;a=1",      "/pay;a/1",      "/x/..;/buy",  "/Buy.json/"};
    for (size_t i = 0; i < COUNT_OF(payments); i++)
        assert_string_equal(route_of(chosen, "POST", payments[i]), "pay");
    static const char *const others[] = {"/pay",     "/buy/x",    "/%2562uy", "/buy%3Fx", "/buys",
                                         "/buy.d/x", "/pay/../x", "/x?/buy",  "*"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_string_equal(route_of(chosen, "POST", others[i]), "default");
    assert_string_equal(route_of(chosen, "Post", "/pay/1"), "pay");
    assert_string_equal(route_of(chosen, "HEAD", "/find"), "find");
    assert_string_equal(route_of(chosen, "PUT", "/find"), "default");

    static char long_target[100000];
    memset(long_target, '/', sizeof long_target);
    memcpy(long_target + sizeof long_target - sizeof "buy", "buy", sizeof "buy");
    assert_string_equal(route_of(chosen, "POST", long_target), "pay");
    settings_free(chosen);
}

static void no_spelling_avoids_a_limit_or_borrows_leave_to_repeat(void **state)
{
    (void)state;
    settings *chosen = start_with("concurrency: 9\nroutes:\n"
                                  "- {name: find, match: /find/, idempotent: on, rate: 1/s}\n"
                                  "- {name: small, match: /a/*/Note/*/text, max-body: 1K}\n"
                                  "- {name: free, match: /free/*, concurrency: off}\n"
                                  "- {name: capital, match: /Find/}\n");
    static const char *const cases[][2] = {{"/find", "find"},     {"/FIND/", "find"},
                                           {"/Find/", "capital"}, {"/A/1/note/2/TEXT/", "small"},
                                           {"/free/a;b", "free"}, {"/free/..;/x", "default"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(route_of(chosen, "POST", cases[i][0]), cases[i][1]);
    const route *rules;
    router_find(chosen, "POST", "/find/", &(fields){0}, &rules);
    assert_true(rules->is_idempotent);
    router_find(chosen, "POST", "/FIND/", &(fields){0}, &rules);
    assert_false(rules->is_idempotent);
    settings_free(chosen);
}

static void draw_path(char text[12], const char *letters, unsigned *seed)
{
    int size = 1 + rand_r(seed) % 11;
    text[0] = '/';
    for (int i = 1; i < size; i++)
        text[i] = letters[(size_t)rand_r(seed) % strlen(letters)];
    text[size] = '\0';
}

static void the_first_pattern_that_fnmatch_accepts_is_found(void **state)
{
    (void)state;
    enum { COUNT = 70 };
    route *routes = allocated(calloc(COUNT, sizeof *routes));
    const route *rules;
    unsigned seed = 1, late_matches = 0;
    for (int round = 0; round < 300; round++) {
        char texts[COUNT][12], target[12], why[WHY_SIZE];
        pattern patterns[COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            draw_path(texts[i], "aabbcc*", &seed);
            assert_true(read_pattern(texts[i], &patterns[i], why));
            patterns[i].route = i;
        }
        settings chosen = {
            .routes = routes, .route_count = COUNT, .patterns = patterns, .pattern_count = COUNT};
        for (int request = 0; request < 100; request++) {
            draw_path(target, "abc", &seed);
            size_t first = 0;
            while (first < COUNT && fnmatch(texts[first], target, 0) != 0)
                first++;
            assert_int_equal(router_find(&chosen, "GET", target, &(fields){0}, &rules), first);
            late_matches += first >= 64 && first < COUNT;
        }
    }
    free(routes);
    assert_true(late_matches > 100);
}

static void a_reload_keeps_the_flags_and_what_needs_a_restart(void **state)
{
    (void)state;
    char why[WHY_SIZE];
    settings *first = start_with("store: /a.db\nworkers: 2\nlisten: 81");
    save("store: /b.db\nlease: 1s\nadmin: 81\naccess-log: x\nidle-timeout: 3s\nupstream: unix:b");
    settings *second = settings_reread(first, why);
    settings_free(first);
    assert_non_null(second);
    assert_string_equal(second->store, "/a.db");
    assert_int_equal(second->workers, 2);
    assert_int_equal(second->keys.lease, AGAIN_SECONDS(30));
    assert_string_equal(address_format(&second->listen).text, "127.0.0.1:81");
    assert_int_equal(second->admin.size, 0);
    assert_null(second->access_log);
    assert_int_equal(second->limits.idle_timeout, AGAIN_SECONDS(3));
    assert_string_equal(second->upstreams.items[0]->fixed.local.sun_path, "app");
    settings_free(second);
}

static void a_reload_cannot_rely_on_a_store_that_is_not_open(void **state)
{
    (void)state;
    char why[WHY_SIZE];
    settings *running = start_with("workers: 1");
    save("store: a.db\nrequire-key: true");
    assert_null(settings_reread(running, why));
    assert_non_null(strstr(why, ":2: with --require-key"));
    assert_non_null(strstr(why, "a restart is needed to change store"));
    settings_free(running);
}

int main(void)
{
    unsetenv("AGAIN_STORE");
    close(mkstemp(path));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_spelling_gets_round_a_route_that_requires_a_key),
        cmocka_unit_test(no_spelling_avoids_a_limit_or_borrows_leave_to_repeat),
        cmocka_unit_test(the_first_pattern_that_fnmatch_accepts_is_found),
        cmocka_unit_test(a_reload_keeps_the_flags_and_what_needs_a_restart),
        cmocka_unit_test(a_reload_cannot_rely_on_a_store_that_is_not_open),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failures;
}
