/* Any Authorization header gives an issuer and a claim, or nothing. */
#include "fuzz.h"
#include "keys/caller.h"

#include <openssl/evp.h>

const char program_name[] = "fuzz_jwt";
const int program_failure = 2;

static void try_header(const char *authorization)
{
    buffer found = {0};
    if (jwt_read_claim(authorization, "a", &found)) {
        const char *value = found.data + strlen(found.data) + 1;
        require(*value && value + strlen(value) + 1 == found.data + found.size);
    } else {
        require(found.size == 0);
    }
    buffer_clear(&found);
}

/* Random bytes would seldom get far, so each input is also tried as a payload and as a claim. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *header = allocated(calloc(1, 2 * size + 64));
    try_header(memcpy(header, data, size));
    char *payload = stpcpy(header, "Bearer e30.");
    memcpy(mempcpy(payload, data, size), ".", 2);
    try_header(header);

    buffer claims = {0};
    buffer_add_text(&claims, "{\"a\":");
    buffer_add(&claims, data, size);
    buffer_add_text(&claims, "}");
    payload +=
        EVP_EncodeBlock((unsigned char *)payload, (unsigned char *)claims.data, (int)claims.size);
    memcpy(payload, ".", 2);
    try_header(header);
    buffer_clear(&claims);
    free(header);
    return 0;
}
