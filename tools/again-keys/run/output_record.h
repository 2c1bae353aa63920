/* How a command's output is kept in the key store. Its status is the key's code. A result that does
 * not start with NUL is all stdout, as `complete --result` records one. Any other is:
 *
 *   NUL "output 1" NUL
 *   for each piece, in the order of arrival: one byte, 1 for stdout or 2 for stderr; its size, in
 *   four bytes with the highest first; then its bytes
 *
 * If the output was too large to keep, the word "large" stands in place of the pieces. */
#ifndef KEYS_TOOL_OUTPUT_RECORD_H
#define KEYS_TOOL_OUTPUT_RECORD_H

#include <again/keys.h>

enum {
    OUTPUT_LIMIT_MIB = 1,
    /* At worst each byte is a piece, with five bytes before it. */
    LARGEST_OUTPUT_RECORD = 7 * (OUTPUT_LIMIT_MIB << 20)
};

/* Zeroed, it is empty. Free `bytes` when you are done. */
typedef struct output_record {
    unsigned char *bytes;
    size_t size;
    size_t last_piece; /* where it begins, or 0 */
    size_t output_size;
    bool is_too_large;
} output_record;

/* `stream` is STDOUT_FILENO or STDERR_FILENO. */
void output_record_add(output_record *record, int stream, again_bytes output);
/* The result points into the record. */
again_bytes output_record_result(const output_record *record);

typedef enum output_kind { OUTPUT_WHOLE, OUTPUT_TOO_LARGE, OUTPUT_DAMAGED } output_kind;
typedef void output_visitor(int stream, again_bytes piece, void *user);
/* Only if the output is whole does `visit` see its pieces. It may be NULL. */
output_kind output_record_read(again_bytes result, output_visitor *visit, void *user);

#endif
