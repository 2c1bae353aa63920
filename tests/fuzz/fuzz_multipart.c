/* A multipart body has one hash, however it is cut into pieces. */
#include "fuzz.h"
#include "keys/fingerprint.h"

const char program_name[] = "fuzz_multipart";
const int program_failure = 2;

static digest hash_in_pieces(const char *type, span body, size_t piece)
{
    fingerprint made;
    fingerprint_begin(&made, "POST", "/", type);
    while (body.size > 0)
        fingerprint_add_body(&made, span_take(&body, piece < body.size ? piece : body.size));
    require(fingerprint_end(&made));
    digest result = made.has_parts ? made.of_parts : made.raw;
    fingerprint_clear(&made);
    return result;
}

static void try_type(const char *type, span body)
{
    digest whole = hash_in_pieces(type, body, SIZE_MAX);
    for (size_t piece = 1; piece < 16; piece += 3)
        require(memcmp(whole.bytes, hash_in_pieces(type, body, piece).bytes, sizeof whole) == 0);
}

/* Each input is a body, and also the end of a Content-Type. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const starts[] = {"multipart/a;",
                                         "multipart/a;boundary=", "multipart/a;boundary=-;"};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        char *type = allocated(calloc(1, strlen(starts[i]) + size + 1));
        memcpy(stpcpy(type, starts[i]), data, size);
        try_type(type, (span){(const char *)data, size});
        free(type);
    }
    return 0;
}
