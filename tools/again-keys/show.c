#include "show.h"

#include "json.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

static const char *state_name(int state)
{
    if (state == AGAIN_KEY_REPLAY)
        return "completed";
    return state == AGAIN_KEY_BUSY ? "busy" : "in-doubt";
}

static void put_base64(again_bytes bytes)
{
    unsigned char *text = allocated(malloc(bytes.size / 3 * 4 + 5));
    EVP_EncodeBlock(text, bytes.data, (int)bytes.size);
    printf(",\"result_base64\":\"%s\"", text);
    free(text);
}

void show_as_json(const again_key_info *info, const again_bytes *result)
{
    printf("{\"scope\":");
    put_json_text(stdout, info->scope, strlen(info->scope));
    printf(",\"key\":");
    put_json_text(stdout, info->key, strlen(info->key));
    printf(",\"state\":\"%s\",\"fence\":%" PRIu64 ",\"claimed_at\":\"%s\",\"expires_at\":\"%s\"",
           state_name(info->state), info->fence, timestamp_text(info->claimed_at).text,
           timestamp_text(info->expires_at).text);
    if (info->state == AGAIN_KEY_REPLAY)
        printf(",\"code\":%" PRId32, info->code);
    if (info->result_size >= 0)
        printf(",\"result_size\":%" PRId64, info->result_size);
    if (result) {
        printf(",\"result\":");
        put_json_text(stdout, result->data, result->size);
        if (!is_utf8(result->data, result->size))
            put_base64(*result);
    }
    printf("}");
}

static void put_name(const char *before, const char *name, const char *after)
{
    printf("%s", before);
    put_plain_text(stdout, name, strlen(name));
    printf("%s", after);
}

void show_in_full(const again_key_info *info, const again_bytes *result)
{
    put_name("key:      ", info->key, "\n");
    put_name("scope:    ", info->scope, "\n");
    printf("state:    %s\nfence:    %" PRIu64 "\nclaimed:  %s\n", state_name(info->state),
           info->fence, timestamp_text(info->claimed_at).text);
    if (info->state != AGAIN_KEY_REPLAY) {
        printf("lease:    until %s\n", timestamp_text(info->expires_at).text);
        return;
    }
    printf("expires:  %s\ncode:     %" PRId32 "\nresult:   %s",
           timestamp_text(info->expires_at).text, info->code, result ? "" : "(not kept)");
    if (result)
        put_plain_text(stdout, result->data, result->size);
    printf("\n");
}

void show_heading(void)
{
    printf("%-9s  %-24s  SCOPE\tKEY\n", "STATE", "CLAIMED");
}

void show_as_row(const again_key_info *info)
{
    printf("%-9s  %s  ", state_name(info->state), timestamp_text(info->claimed_at).text);
    put_name("", info->scope, "\t");
    put_name("", info->key, "\n");
}
