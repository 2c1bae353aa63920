#include "output_record.h"

#include "say.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MARK "\0output 1\0"
static const char too_large[] = MARK "large";
enum { MARK_SIZE = sizeof MARK - 1, PIECE_HEAD_SIZE = 1 + sizeof(uint32_t) };

static uint32_t size_of_piece(const unsigned char *head)
{
    uint32_t size;
    memcpy(&size, head + 1, sizeof size);
    return ntohl(size);
}

void output_record_add(output_record *record, int stream, again_bytes output)
{
    record->is_too_large |= record->output_size + output.size > (size_t)OUTPUT_LIMIT_MIB << 20;
    if (record->is_too_large)
        return;
    if (!record->bytes) {
        record->bytes = allocated(malloc(LARGEST_OUTPUT_RECORD));
        memcpy(record->bytes, MARK, MARK_SIZE);
        record->size = MARK_SIZE;
    }
    if (!record->last_piece || record->bytes[record->last_piece] != stream) {
        record->last_piece = record->size;
        record->bytes[record->size] = (unsigned char)stream;
        record->size += PIECE_HEAD_SIZE;
    }
    memcpy(record->bytes + record->size, output.data, output.size);
    record->size += output.size;
    record->output_size += output.size;
    uint32_t size = htonl((uint32_t)(record->size - record->last_piece - PIECE_HEAD_SIZE));
    memcpy(record->bytes + record->last_piece + 1, &size, sizeof size);
}

again_bytes output_record_result(const output_record *record)
{
    if (record->is_too_large)
        return (again_bytes){too_large, sizeof too_large - 1};
    if (!record->bytes)
        return (again_bytes){"", 0};
    const unsigned char *first = record->bytes + MARK_SIZE;
    if (record->last_piece == MARK_SIZE && *first == STDOUT_FILENO && first[PIECE_HEAD_SIZE])
        return (again_bytes){first + PIECE_HEAD_SIZE, record->output_size};
    return (again_bytes){record->bytes, record->size};
}

/* False at the first piece that is malformed. */
static bool visit_pieces(again_bytes result, output_visitor *visit, void *user)
{
    for (size_t at = MARK_SIZE; at < result.size;) {
        const unsigned char *head = (const unsigned char *)result.data + at;
        size_t left = result.size - at;
        if (left < PIECE_HEAD_SIZE || size_of_piece(head) > left - PIECE_HEAD_SIZE ||
            (*head != STDOUT_FILENO && *head != STDERR_FILENO))
            return false;
        if (visit)
            visit(*head, (again_bytes){head + PIECE_HEAD_SIZE, size_of_piece(head)}, user);
        at += PIECE_HEAD_SIZE + (size_t)size_of_piece(head);
    }
    return true;
}

output_kind output_record_read(again_bytes result, output_visitor *visit, void *user)
{
    if (result.size == 0 || *(const char *)result.data) {
        if (visit)
            visit(STDOUT_FILENO, result, user);
        return OUTPUT_WHOLE;
    }
    if (result.size == sizeof too_large - 1 && memcmp(result.data, too_large, result.size) == 0)
        return OUTPUT_TOO_LARGE;
    if (result.size < MARK_SIZE || memcmp(result.data, MARK, MARK_SIZE) != 0 ||
        !visit_pieces(result, NULL, NULL))
        return OUTPUT_DAMAGED;
    visit_pieces(result, visit, user);
    return OUTPUT_WHOLE;
}
