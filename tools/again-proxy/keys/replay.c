#include "keys/replay.h"

#include "keys/stored_reply.h"

#include <fcntl.h>

/* The copies of one body may take this much together. Past it, they are one spool file. */
enum { MOST_COPIED = 1 << 20 };

static problem unpack(store_operation *self, memory_total *memory)
{
    const again_keys_item *item = &self->item;
    int32_t code;
    again_bytes result;
    if (item->outcome != AGAIN_KEY_REPLAY)
        return REPLY_UNREADABLE;
    if (again_claim_result(item->claim, &code, &result) != 0)
        return REPLY_NOT_KEPT;
    return stored_reply_unpack(code, (span){result.data, result.size}, self->cookie_key, memory,
                               &self->replay);
}

/* The claim's copy of the result is not charged to the total, so it is freed at once. */
void replay_take(store_operation *self, memory_total *memory)
{
    again_keys_item *item = &self->item;
    if (item->outcome != AGAIN_KEY_REPLAY && !(item->flags & AGAIN_KEYS_ITEM_DAMAGED))
        return;
    problem found = unpack(self, memory);
    again_claim_free(item->claim);
    item->claim = NULL;
    item->outcome = found == OUT_OF_MEMORY ? -ENOMEM : AGAIN_KEY_REPLAY;
    if (found && found != OUT_OF_MEMORY)
        self->replay = reply_from_problem(found, NULL);
}

/* If the disk fails, the body stays in memory. */
static void spool(body *kept, memory_total *memory)
{
    body spooled = {0};
    if (body_add(&spooled, memory, buffer_span(&kept->memory), 0)) {
        body_clear(kept);
        *kept = spooled;
    } else {
        body_clear(&spooled);
    }
}

/* A spool file is read by offset, so its readers do not disturb each other. */
static bool share_body(const body *from, memory_total *memory, body *to)
{
    if (!from->is_on_disk)
        return from->size == 0 || body_add(to, memory, buffer_span(&from->memory), SIZE_MAX);
    int file = fcntl(from->file, F_DUPFD_CLOEXEC, 0);
    if (file >= 0)
        *to = (body){.is_on_disk = true, .file = file, .size = from->size};
    return file >= 0;
}

static bool share_reply(const reply *from, memory_total *memory, reply *to)
{
    *to = *from;
    to->body = (body){0};
    to->fields.records = (buffer){.has_failed = from->fields.records.has_failed};
    buffer_add(&to->fields.records, from->fields.records.data, from->fields.records.size);
    if (!to->fields.records.has_failed && share_body(&from->body, memory, &to->body))
        return true;
    reply_clear(to);
    return false;
}

void replay_share(operation_queue *all, memory_total *memory)
{
    store_operation *first = TAILQ_FIRST(all);
    body *kept = &first->replay.body;
    uint64_t copied = 0;
    for (store_operation *one = first; (one = TAILQ_NEXT(one, link));)
        copied += kept->size;
    if (copied > MOST_COPIED && !kept->is_on_disk)
        spool(kept, memory);
    for (store_operation *one = first; (one = TAILQ_NEXT(one, link));) {
        one->item.outcome = first->item.outcome;
        if (one->item.outcome == AGAIN_KEY_REPLAY &&
            !share_reply(&first->replay, memory, &one->replay))
            one->item.outcome = -ENOMEM;
    }
}
