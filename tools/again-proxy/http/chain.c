#include "http/chain.h"

#include <again/again.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

again_ns unix_offset(void)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    return AGAIN_SECONDS(wall.tv_sec) + wall.tv_nsec - again_now();
}

int chain_read(chain_signals *self, const fields *all, again_ns arrived, again_ns own_deadline)
{
    if (!(all->present & CHAIN_FIELDS) && own_deadline == AGAIN_UNLIMITED)
        return 0;
    again_context asked = {.not_after = own_deadline};
    self->unix_offset = unix_offset();
    int ignored = again_http_chain_read(all->present & CHAIN_FIELDS ? fields_look_up : NULL, all,
                                        arrived, arrived + self->unix_offset, &asked);
    self->deadline = asked.not_after == AGAIN_UNLIMITED ? 0 : asked.not_after;
    self->own_deadline = own_deadline;
    self->is_retry = asked.flags & AGAIN_IN_RETRY;
    return ignored;
}

static bool may_have_our_members(const fields *all)
{
    for (field one = {0}; (all->present & FIELD_BAGGAGE) && fields_next(all, &one);)
        if (one.id == FIELD_BAGGAGE && strstr(one.value, "again-"))
            return true;
    return false;
}

static bool is_baggage_signed(const fields *all)
{
    return (all->present & FIELD_BAGGAGE) && fields_are_signed(all, "baggage");
}

unsigned chain_rewritten_fields(const chain_signals *self, const request *asked,
                                bool is_own_upstream)
{
    const fields *all = &asked->fields;
    bool has_news = is_own_upstream && (self->deadline || self->is_retry);
    bool changes_baggage = (has_news || may_have_our_members(all)) && !is_baggage_signed(all);
    unsigned timeouts = is_own_upstream ? TIMEOUT_FIELDS : asked->is_grpc ? FIELD_GRPC_TIMEOUT : 0;
    return (changes_baggage ? FIELD_BAGGAGE : 0) |
           (self->sent_before > 0 && asked->is_grpc ? FIELD_GRPC_ATTEMPTS : 0) |
           (self->deadline ? all->present & timeouts : 0);
}

static bool write_baggage(const fields *all, const again_context *told, again_ns now,
                          again_ns unix_now, field_writer out)
{
    enum { ROOM_FOR_OURS = 64 };
    buffer came = {0}, made = {0};
    fields_join(all, FIELD_BAGGAGE, &came);
    buffer_add(&came, "", 1);
    size_t room = came.size + ROOM_FOR_OURS;
    bool has_room = !came.has_failed && buffer_reserve(&made, room);
    size_t size =
        has_room ? again_http_chain_baggage(came.data, told, now, unix_now, made.data, room) : 0;
    if (size > 0 && size < room)
        out.add(out.to, span_of("baggage"), (span){made.data, size});
    buffer_clear(&came);
    buffer_clear(&made);
    return has_room && size < room;
}

bool chain_write(const chain_signals *self, const fields *all, unsigned rewritten,
                 bool is_own_upstream, field_writer out)
{
    again_context told = {.not_after = self->deadline,
                          .flags = self->is_retry ? AGAIN_IN_RETRY : 0};
    again_ns now = again_now();
    unsigned to_write = rewritten & TIMEOUT_FIELDS;
    for (field one = {0}; to_write && fields_next(all, &one);) {
        if (!(one.id & to_write))
            continue;
        char left[AGAIN_HTTP_TIMEOUT_SIZE];
        size_t size = again_http_chain_timeout(one.name, &told, now, left, sizeof left);
        out.add(out.to, (span){one.name, one.name_size}, (span){left, size});
        to_write &= ~(unsigned)one.id;
    }
    if (rewritten & FIELD_GRPC_ATTEMPTS) {
        char count[sizeof "4294967295"];
        (void)snprintf(count, sizeof count, "%" PRIu32, self->sent_before);
        out.add(out.to, span_of("grpc-previous-rpc-attempts"), span_of(count));
    }
    return !(rewritten & FIELD_BAGGAGE) ||
           write_baggage(all, is_own_upstream ? &told : NULL, now, now + self->unix_offset, out);
}
