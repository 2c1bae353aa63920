#include "support.h"

#include <again/keys.h>

#define HOUR AGAIN_SECONDS(3600)

static void assert_resolves(again_keys_settings given, again_ns retention, again_ns keep_keys)
{
    again_keys_settings resolved = again_keys_settings_resolve(&given);
    assert_int_equal(resolved.retention, retention);
    assert_int_equal(resolved.keep_keys, keep_keys);
}

TEST(no_settings_resolve_to_the_defaults)
{
    again_keys_settings resolved = again_keys_settings_resolve(NULL);
    assert_int_equal(resolved.lease, AGAIN_SECONDS(30));
    assert_int_equal(resolved.retention, 24 * HOUR);
    assert_int_equal(resolved.keep_keys, 24 * HOUR * 30);
    assert_int_equal(resolved.max_result_size, 1 << 20);
    assert_int_equal(resolved.timeout, AGAIN_SECONDS(5));
}

TEST(retention_and_keep_keys_follow_each_other_unless_both_are_set)
{
    assert_resolves((again_keys_settings){.retention = HOUR}, HOUR, HOUR);
    assert_resolves((again_keys_settings){.keep_keys = HOUR}, HOUR, HOUR);
    assert_resolves((again_keys_settings){.keep_keys = 48 * HOUR}, 24 * HOUR, 48 * HOUR);
    assert_resolves((again_keys_settings){.retention = HOUR, .keep_keys = 2 * HOUR}, HOUR,
                    2 * HOUR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_settings_resolve_to_the_defaults),
        cmocka_unit_test(retention_and_keep_keys_follow_each_other_unless_both_are_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
