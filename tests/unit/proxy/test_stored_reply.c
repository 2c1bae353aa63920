#include "support.h"

#include "keys/stored_reply.h"

const char program_name[] = "test_stored_reply";
const int program_failure = 1;

#define BYTES(text) ((span){text, sizeof(text) - 1})
#define VERSION_1 "\0reply 1\0"
#define VERSION_2 "\0reply 2\0"
#define MARK "Idempotent-Replayed: true|"

static const digest cookie_key = {"right"};
static memory_total plenty = {.limit = 64 << 20};

static buffer whole(const body *from)
{
    char scratch[4096];
    buffer all = {0};
    while (all.size < from->size) {
        span piece = body_read(from, all.size, sizeof scratch, scratch);
        assert_true(piece.size > 0);
        buffer_add(&all, piece.data, piece.size);
    }
    return all;
}

static void assert_holds(const body *actual, span expected)
{
    buffer all = whole(actual);
    assert_int_equal(all.size, expected.size);
    assert_memory_equal(all.data, expected.data, expected.size);
    buffer_clear(&all);
}

static void assert_replay(span record, const char *head, span text)
{
    reply replay = {0};
    buffer seen = {0};
    assert_int_equal(stored_reply_unpack(201, record, &cookie_key, &plenty, &replay), NO_PROBLEM);
    for (field one = {0}; fields_next(&replay.fields, &one);)
        buffer_printf(&seen, "%s: %s|", one.name, one.value);
    assert_string_equal(seen.data, head);
    assert_int_equal(replay.status, 201);
    assert_int_equal(replay.length, text.size);
    assert_holds(&replay.body, text);
    buffer_clear(&seen);
    reply_clear(&replay);
}

TEST(a_record_is_version_2_without_credentials)
{
    static const char *const names[] = {
        "B", "authorization", "Authorization", "a", "X-Api-Key", "Idempotent-Replayed", "B"};
    reply given = {.status = 201};
    body record = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        fields_add(&given.fields, names[i], i == 3 ? "" : "v");
    body_add(&given.body, &plenty, BYTES("x\0y"), SIZE_MAX);
    assert_true(stored_reply_pack(&given, &cookie_key, &plenty, &record));
    assert_holds(&record, BYTES(VERSION_2 "pB\0v\0a\0\0B\0v\0\0\0\0\0\0\0x\0y"));
    assert_replay(buffer_span(&record.memory), "B: v|a: |B: v|" MARK, BYTES("x\0y"));
    body_clear(&record);
    reply_clear(&given);
}

TEST(cookies_are_encrypted_and_come_back_only_with_their_key)
{
    reply given = {.status = 201}, replay = {0};
    body record = {0};
    fields_add(&given.fields, "set-cookie", "session=hush; HttpOnly");
    fields_add(&given.fields, "Set-Cookie", "b=2");
    assert_true(stored_reply_pack(&given, &cookie_key, &plenty, &record));
    span stored = buffer_span(&record.memory);
    assert_null(memmem(stored.data, stored.size, "hush", strlen("hush")));
    assert_replay(stored, "Set-Cookie: session=hush; HttpOnly|Set-Cookie: b=2|" MARK, BYTES(""));
    assert_int_equal(stored_reply_unpack(201, stored, &(digest){"wrong"}, &plenty, &replay), 0);
    assert_null(fields_find(&replay.fields, "Set-Cookie", 0));
    reply_clear(&replay);
    for (stored.size--; stored.size > 0; stored.size--)
        assert_int_equal(stored_reply_unpack(201, stored, &cookie_key, &plenty, &replay),
                         REPLY_UNREADABLE);
    body_clear(&record);
    reply_clear(&given);
}

TEST(trailers_in_a_record_are_no_part_of_its_head_or_body)
{
    assert_replay(BYTES(VERSION_2 "pA\0b\0\0T\0t\0\0\0\0\0\0x"), "A: b|" MARK, BYTES("x"));
}

TEST(a_bare_body_gets_a_type)
{
    assert_replay(BYTES("[1]"), "Content-Type: application/json|" MARK, BYTES("[1]"));
    assert_replay(BYTES("ok"), "Content-Type: text/plain; charset=utf-8|" MARK, BYTES("ok"));
    assert_replay(BYTES(""), MARK, BYTES(""));
}

TEST(a_code_that_is_no_final_status_becomes_200)
{
    static const int32_t codes[] = {-1, 0, 101, 199, 1000};
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        reply replay = {0};
        assert_int_equal(stored_reply_unpack(codes[i], BYTES(""), &cookie_key, &plenty, &replay),
                         NO_PROBLEM);
        assert_int_equal(replay.status, 200);
        reply_clear(&replay);
    }
}

TEST(a_cut_head_or_a_later_version_is_unreadable)
{
    span record = BYTES(VERSION_1 "A\0b\0\0");
    reply replay = {0};
    for (record.size--; record.size > 0; record.size--) {
        assert_int_equal(stored_reply_unpack(200, record, &cookie_key, &plenty, &replay),
                         REPLY_UNREADABLE);
        assert_int_equal(replay.status, 0);
    }
    assert_int_equal(
        stored_reply_unpack(200, BYTES("\0reply 3\0\0"), &cookie_key, &plenty, &replay),
        REPLY_UNREADABLE);
}

TEST(invalid_fields_and_framing_never_reach_a_client)
{
    assert_replay(BYTES(VERSION_1 "A\0x\r\nB: y\0A\0x\ny\0A\0x\r\0A B\0x\0A:\0x\0"
                                  "Content-Length\0009\0Transfer-Encoding\0chunked\0"
                                  "Good\0a\t\xC3\xA9\0\0"),
                  "Good: a\t\xC3\xA9|" MARK, BYTES(""));
}

TEST(a_replay_never_invites_a_retry)
{
    assert_replay(BYTES(VERSION_1 "x-should-retry\0TRUE\0Stripe-Should-Retry\0true\0\0"),
                  "x-should-retry: false|Stripe-Should-Retry: false|" MARK, BYTES(""));
}

TEST(records_and_replays_are_charged_to_the_total_or_else_spooled)
{
    static char text[LARGEST_BUFFERED_REPLY];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)pick(&seed, 256);
    for (int is_short = 0; is_short <= 1; is_short++) {
        memory_total memory = {.limit = is_short ? 1 << 18 : 1 << 24};
        reply given = {0}, replay = {0};
        body record = {0};
        assert_true(body_add(&given.body, &memory, (span){text, sizeof text}, SIZE_MAX));
        assert_true(stored_reply_pack(&given, &cookie_key, &memory, &record));
        reply_clear(&given);
        buffer stored = whole(&record);
        assert_int_equal(
            stored_reply_unpack(200, buffer_span(&stored), &cookie_key, &memory, &replay), 0);
        assert_holds(&replay.body, (span){text, sizeof text});
        assert_int_equal(record.is_on_disk, is_short);
        assert_int_equal(replay.body.is_on_disk, is_short);
        assert_true(is_short ? memory.used == 0 : memory.used > 2 * (int64_t)sizeof text);
        buffer_clear(&stored);
        body_clear(&record);
        reply_clear(&replay);
        assert_int_equal(memory.used, 0);
    }
}

TEST(a_reply_that_lost_fields_for_want_of_memory_is_not_packed)
{
    reply given = {.fields.records.has_failed = true};
    body record = {0};
    assert_false(stored_reply_pack(&given, &cookie_key, &plenty, &record));
    assert_int_equal(record.size, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_is_version_2_without_credentials),
        cmocka_unit_test(cookies_are_encrypted_and_come_back_only_with_their_key),
        cmocka_unit_test(trailers_in_a_record_are_no_part_of_its_head_or_body),
        cmocka_unit_test(a_bare_body_gets_a_type),
        cmocka_unit_test(a_code_that_is_no_final_status_becomes_200),
        cmocka_unit_test(a_cut_head_or_a_later_version_is_unreadable),
        cmocka_unit_test(invalid_fields_and_framing_never_reach_a_client),
        cmocka_unit_test(a_replay_never_invites_a_retry),
        cmocka_unit_test(records_and_replays_are_charged_to_the_total_or_else_spooled),
        cmocka_unit_test(a_reply_that_lost_fields_for_want_of_memory_is_not_packed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
