#include "fuzz.h"
#include "keys/stored_reply.h"

const char program_name[] = "fuzz_stored_reply";
const int program_failure = 1;

static const digest cookie_key;
static memory_total memory = {.limit = 1 << 30};

static bool are_equal(span one, span other)
{
    return one.size == other.size && (one.size == 0 || !memcmp(one.data, other.data, one.size));
}

static void require_safe_to_send(const reply *replay)
{
    require(replay->length == (int64_t)replay->body.size);
    require(!(replay->fields.present & (FIELD_CONTENT_LENGTH | FIELD_TRANSFER_ENCODING)));
    for (field one = {0}; fields_next(&replay->fields, &one);) {
        require(*one.name && strcspn(one.name, " \t\r\n:") == one.name_size);
        require(strcspn(one.value, "\r\n") == one.value_size);
        require(!field_is(&one, "X-Should-Retry") || strcmp(one.value, "false") == 0);
    }
}

/* Whatever can be read is safe to send, and comes through packing and unpacking unchanged. */
static void check(span stored)
{
    reply first = {0}, second = {0};
    body record = {0};
    if (stored_reply_unpack(200, stored, &cookie_key, &memory, &first) == NO_PROBLEM) {
        require_safe_to_send(&first);
        require(stored_reply_pack(&first, &cookie_key, &memory, &record));
        require(
            !stored_reply_unpack(200, buffer_span(&record.memory), &cookie_key, &memory, &second));
        require(are_equal(buffer_span(&first.fields.records), buffer_span(&second.fields.records)));
        require(are_equal(buffer_span(&first.body.memory), buffer_span(&second.body.memory)));
    }
    reply_clear(&first);
    reply_clear(&second);
    body_clear(&record);
    require(memory.used == 0);
}

static void check_behind(const char version[sizeof "\0reply 1"], span rest)
{
    buffer stored = {0};
    require(buffer_resize(&stored, sizeof "\0reply 1" + rest.size));
    buffer_add(&stored, version, sizeof "\0reply 1");
    buffer_add(&stored, rest.data, rest.size);
    check(buffer_span(&stored));
    buffer_clear(&stored);
}

/* The input is also tried behind each valid version, which chance would seldom find. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    span input = {(const char *)data, size};
    check_behind("\0reply 1", input);
    check_behind("\0reply 2", input);
    check(input);
    return 0;
}
