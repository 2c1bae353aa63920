/* What libagain-fleet does without a server. tests/programs/proxy has the tests with one. */
#include "support.h"

#include <again/fleet.h>
#include <errno.h>
#include <poll.h>

/* Nothing listens on this port. */
static const again_fleet_settings serverless = {.url = "redis://127.0.0.1:1", .name = "shop"};

TEST(a_url_is_read_as_people_write_it)
{
    static const char *const urls[] = {
        "redis://cache",          "REDIS://Cache.example:6380/", " valkey://[::1]:6379/2\r\n",
        "redis://:p@ss/word@h:1", "redis://user:p%20w@10.0.0.1", "redis://password@my_cache"};
    for (size_t i = 0; i < sizeof urls / sizeof *urls; i++)
        assert_int_equal(
            again_fleet_check(&(again_fleet_settings){.url = urls[i], .name = "a.b-c_1"}, NULL, 0),
            0);
}

TEST(bad_settings_get_a_message_that_does_not_quote_them)
{
    static const struct {
        const char *url, *name, *message;
    } cases[] = {
        {NULL, "shop", "needs the URL"},
        {"secret@cache:6379", "shop", "must begin with redis://"},
        {"rediss://:secret@cache", "shop", "no TLS"},
        {"redis://:secret@", "shop", "no host"},
        {"redis://:secret@[::1", "shop", "no host"},
        {"redis://cache:secret", "shop", "port"},
        {"redis://cache:0", "shop", "port"},
        {"redis://cache:99999999999999999999", "shop", "port"},
        {"redis://cache/1000000", "shop", "database"},
        {"redis://cache?password=secret", "shop", "may follow the host"},
        {"redis://:secret%00@cache", "shop", "holds %00"},
        {"redis://cache", NULL, "name"},
        {"redis://cache", "my:secret", "name"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char why[256];
        again_fleet *fleet = NULL;
        again_fleet_settings settings = {.url = cases[i].url, .name = cases[i].name};
        assert_int_equal(again_fleet_open(&settings, &fleet, why, sizeof why), -EINVAL);
        assert_true(!fleet && strstr(why, cases[i].message) && !strstr(why, "secret"));
    }
}

TEST(a_guard_and_a_name_can_be_added_only_once)
{
    again_fleet *fleet;
    again_budget budget = {0}, other = {0};
    again_rate rate = {0};
    assert_int_equal(again_fleet_open(&serverless, &fleet, NULL, 0), 0);
    assert_int_equal(again_fleet_add_budget(fleet, "api", &budget), 0);
    assert_int_equal(again_fleet_add_rate(fleet, "api", &rate), 0);
    assert_int_equal(again_fleet_add_budget(fleet, "other", &budget), -EEXIST);
    assert_int_equal(again_fleet_add_budget(fleet, "api", &other), -EEXIST);
    assert_int_equal(again_fleet_add_budget(fleet, "a b", &other), -EINVAL);
    again_fleet_remove(fleet, &budget);
    assert_int_equal(again_fleet_add_budget(fleet, "api", &other), 0);
    again_fleet_close(fleet);
    again_fleet_close(NULL);
}

static void note_change(const again_fleet_status *status, void *changed)
{
    (void)status;
    again_cancel_trigger(changed);
}

TEST(a_host_that_has_never_reached_the_server_keeps_its_guards_whole)
{
    again_cancel *changed;
    again_fleet *fleet;
    again_budget budget = {0};
    again_rate rate;
    again_rate_init(&rate, &(again_rate_settings){.per_second = 40});
    assert_int_equal(again_cancel_new(&changed), 0);
    again_fleet_settings settings = serverless;
    settings.on_change = note_change;
    settings.arg = changed;
    assert_int_equal(again_fleet_open(&settings, &fleet, NULL, 0), 0);
    again_fleet_add_rate(fleet, "api", &rate);
    again_fleet_add_budget(fleet, "api", &budget);
    struct pollfd signal = {.fd = again_cancel_fd(changed), .events = POLLIN};
    assert_int_equal(poll(&signal, 1, 60000), 1);

    again_fleet_status status;
    again_fleet_read(fleet, &status);
    assert_true(!status.is_connected && status.hosts == 1 && strstr(status.why, "cannot connect"));
    again_rate_status pace;
    again_rate_read(&rate, again_now(), &pace);
    assert_true(pace.per_second == 40 && budget_available(&budget, again_now()) == 500);
    again_fleet_close(fleet);
    again_cancel_free(changed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_url_is_read_as_people_write_it),
        cmocka_unit_test(bad_settings_get_a_message_that_does_not_quote_them),
        cmocka_unit_test(a_guard_and_a_name_can_be_added_only_once),
        cmocka_unit_test(a_host_that_has_never_reached_the_server_keeps_its_guards_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
