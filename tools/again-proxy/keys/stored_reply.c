#include "keys/stored_reply.h"

#include "reply_record.h"

enum { COPY_SIZE = 32 << 10 };

static void append(void *head, const void *bytes, size_t size)
{
    buffer_add(head, bytes, size);
}

static bool pack_head(const fields *all, memory_total *memory, body *record)
{
    buffer head = {0};
    record_writer out = {append, &head};
    reply_record_begin(out, false);
    for (field one = {0}; fields_next(all, &one);)
        reply_record_add_field(out, one.name, one.value);
    reply_record_end_head(out, (again_bytes){0});
    bool is_packed = !all->records.has_failed && !head.has_failed &&
                     body_add(record, memory, buffer_span(&head), SIZE_MAX);
    buffer_clear(&head);
    return is_packed;
}

static bool pack_body(const body *from, memory_total *memory, body *record)
{
    char scratch[COPY_SIZE];
    size_t most = from->is_on_disk ? sizeof scratch : SIZE_MAX;
    for (uint64_t offset = 0; offset < from->size;) {
        span piece = body_read(from, offset, most, scratch);
        if (piece.size == 0 || !body_add(record, memory, piece, SIZE_MAX))
            return false;
        offset += piece.size;
    }
    return true;
}

bool stored_reply_pack(const reply *given, memory_total *memory, body *record)
{
    if (pack_head(&given->fields, memory, record) && pack_body(&given->body, memory, record))
        return true;
    body_clear(record);
    return false;
}

static problem unpack(span record, memory_total *memory, reply *replay)
{
    reply_record stored;
    if (!reply_record_read((again_bytes){record.data, record.size}, &stored))
        return REPLY_UNREADABLE;
    for (const char *name, *value; reply_record_next_field(&stored, &name, &value);)
        fields_add(&replay->fields, name, value);
    span rest = {stored.body.data, stored.body.size};
    replay->is_settled_by_hand = stored.is_settled_by_hand;
    fields_add(&replay->fields, "Idempotent-Replayed", "true");
    replay->length = (int64_t)rest.size;
    if (replay->fields.records.has_failed || !body_add(&replay->body, memory, rest, SIZE_MAX))
        return OUT_OF_MEMORY;
    return NO_PROBLEM;
}

problem stored_reply_unpack(int32_t code, span record, memory_total *memory, reply *replay)
{
    replay->status = reply_record_status(code);
    problem found = unpack(record, memory, replay);
    if (found)
        reply_clear(replay);
    return found;
}
