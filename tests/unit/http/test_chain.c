#include "support.h"

#define NOW AGAIN_SECONDS(100)
#define UNIX_NOW AGAIN_SECONDS(INT64_C(1798794000))
#define ENVOY "x-envoy-expected-rq-timeout-ms"

/* The headers are names and values in turn, and end with NULL. */
static const char *look_up(const void *headers, const char *name, size_t index)
{
    for (const char *const *at = headers; *at; at += 2)
        if (strcmp(*at, name) == 0 && index-- == 0)
            return at[1];
    return NULL;
}

TEST(each_header_is_read_or_else_ignored)
{
    static const struct {
        const char *name, *value;
        again_ns left;
        bool is_retry;
        int ignored;
    } rows[] = {
        {"baggage", "a=1,again-deadline=1798794002500", AGAIN_MS(2500), false, 0},
        {"baggage", " again-deadline\t= 1798794001000 ;p=1 ,, again-retry = 3", AGAIN_SECONDS(1),
         true, 0},
        {"baggage", "again-deadline=1798793940000", -AGAIN_SECONDS(60), false, 0},
        {"baggage", "again-deadline=1798793939999", 0, false, 1},
        {"baggage", "again-deadline=1798794002", 0, false, 1},
        {"baggage", "again-deadline=1798794002500000", 0, false, 1},
        {"baggage", "again-deadline=,again-retry=yes,again-retry", 0, false, 3},
        {"baggage", "x=again-retry=1,again-retry-2=1,y=1;again-retry=1,Again-Retry=1", 0, false, 0},
        {"grpc-timeout", "2M", AGAIN_SECONDS(120), false, 0},
        {"grpc-timeout", "2m", AGAIN_MS(2), false, 0},
        {"grpc-timeout", "99999999H", 0, false, 0},
        {"grpc-timeout", "100000000n", 0, false, 1},
        {"grpc-timeout", "2ms", 0, false, 1},
        {"grpc-timeout", "2", 0, false, 1},
        {ENVOY, " 15000 ", AGAIN_SECONDS(15), false, 0},
        {ENVOY, "0", 0, false, 0},
        {ENVOY, "1.5", 0, false, 1},
        {"amz-sdk-request", "ttl=20270101T090500Z; attempt=2; max=3", 0, true, 0},
        {"amz-sdk-request", "max=3", 0, false, 0},
        {"amz-sdk-request", "attempt=x", 0, false, 1},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const char *headers[] = {rows[i].name, rows[i].value, NULL};
        again_context context = {0};
        assert_int_equal(again_http_chain_read(look_up, headers, NOW, UNIX_NOW, &context),
                         rows[i].ignored);
        assert_int_equal(context.not_after, rows[i].left ? NOW + rows[i].left : 0);
        assert_int_equal(context.flags, rows[i].is_retry ? AGAIN_IN_RETRY : 0);
    }
}

TEST(a_context_is_only_ever_narrowed)
{
    const char *headers[] = {"grpc-timeout",  "9S",      "baggage",
                             "again-retry=0", "baggage", "again-deadline=1798794003000",
                             ENVOY,           "5000",    NULL};
    again_context context = {.flags = AGAIN_IN_RETRY};
    again_http_chain_read(look_up, headers, NOW, UNIX_NOW, &context);
    assert_int_equal(context.not_after, NOW + AGAIN_SECONDS(3));
    assert_int_equal(context.flags, AGAIN_IN_RETRY);
    context.not_after = NOW + 1;
    again_http_chain_read(look_up, headers, NOW, UNIX_NOW, &context);
    assert_int_equal(context.not_after, NOW + 1);
    context.not_after = 0;
    again_http_chain_read(look_up, headers, -AGAIN_SECONDS(3), UNIX_NOW, &context);
    assert_int_equal(context.not_after, -1);
}

static const again_context both = {.flags = AGAIN_IN_RETRY, .not_after = NOW + AGAIN_MS(2500)};

static const char *baggage_for(const char *came, const again_context *context)
{
    static char text[2 * AGAIN_HTTP_BAGGAGE_SIZE];
    size_t size = again_http_chain_baggage(came, context, NOW, UNIX_NOW, text, sizeof text);
    assert_int_equal(size, strlen(text));
    return text;
}

TEST(only_our_members_are_replaced)
{
    const char *came = "again-retry=7, a = %2C;p ,again-deadline=x,b=\xC2\xA0";
    assert_string_equal(baggage_for(came, &both),
                        "a = %2C;p,b=\xC2\xA0,again-retry=1,again-deadline=1798794002500");
    assert_string_equal(baggage_for(came, NULL), "a = %2C;p,b=\xC2\xA0");
    assert_string_equal(baggage_for("\xC2\xA0"
                                    "again-retry=1,a=1",
                                    NULL),
                        "a=1");
    assert_string_equal(baggage_for(NULL, &(again_context){0}), "");
    char small[4];
    assert_int_equal(again_http_chain_baggage("ab=cd", NULL, 0, 0, small, sizeof small), 5);
    assert_string_equal(small, "ab=");
}

TEST(our_members_never_take_baggage_past_its_limits)
{
    static char came[AGAIN_HTTP_BAGGAGE_SIZE];
    char *end = came;
    for (int i = 0; i < 63; i++)
        end = stpcpy(end, "k=v,");
    assert_string_equal(baggage_for(came, &both) + strlen(came), "again-retry=1");
    size_t most = 8192 - strlen(",again-retry=1");
    memset(came, 'k', most);
    assert_string_equal(baggage_for(came, &both) + most, ",again-retry=1");
    came[most] = 'k';
    assert_string_equal(baggage_for(came, &both), came);
}

static const char *timeout_for(const char *name, again_ns left)
{
    static char text[AGAIN_HTTP_TIMEOUT_SIZE];
    again_context context = {.not_after = NOW + left};
    size_t size = again_http_chain_timeout(name, &context, NOW, text, sizeof text);
    assert_int_equal(size, strlen(text));
    return text;
}

TEST(a_timeout_is_rounded_down_but_never_to_zero)
{
    assert_string_equal(timeout_for("Grpc-Timeout", AGAIN_MS(2500) + 999), "2500000u");
    assert_string_equal(timeout_for("grpc-timeout", AGAIN_SECONDS(100)), "100000m");
    assert_string_equal(timeout_for("grpc-timeout", -5), "1n");
    assert_string_equal(timeout_for(ENVOY, AGAIN_MS(3) - 1), "2");
    assert_string_equal(timeout_for(ENVOY, 0), "1");
    assert_string_equal(timeout_for(ENVOY, AGAIN_UNLIMITED - NOW), "");
    assert_string_equal(timeout_for("timeout", 1), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_header_is_read_or_else_ignored),
        cmocka_unit_test(a_context_is_only_ever_narrowed),
        cmocka_unit_test(only_our_members_are_replaced),
        cmocka_unit_test(our_members_never_take_baggage_past_its_limits),
        cmocka_unit_test(a_timeout_is_rounded_down_but_never_to_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
