/* Opening and closing a store, and its errors. */
#include "store.h"

#include "../core/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Both databases stop at about twice this. */
#define LARGEST_RESULT (UINT64_C(512) << 20)

#define DAY AGAIN_SECONDS(86400)

static _Thread_local char open_error[ERROR_TEXT_SIZE];

int again_keys_private_fail(again_keys *keys, int error, const char *format, ...)
{
    char *text = keys ? keys->error : open_error;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, ERROR_TEXT_SIZE, format, arguments);
    va_end(arguments);
    text[strcspn(text, "\n")] = '\0'; /* libpq adds lines of hints */
    return error;
}

const char *again_keys_error(const again_keys *keys)
{
    return keys ? keys->error : open_error;
}

const char *again_keys_warning(const again_keys *keys)
{
    return keys && *keys->warning ? keys->warning : NULL;
}

static const char *store_settings_problem(const again_keys_settings *settings)
{
    if (settings->flags & ~(uint64_t)AGAIN_KEYS_NO_CREATE)
        return "an unknown flag is set; start from a zeroed again_keys_settings";
    if (!is_length_setting(settings->lease))
        return NOT_A_LIMIT("lease");
    if (!is_length_setting(settings->retention))
        return NOT_A_LIMIT("retention");
    if (!is_length_setting(settings->keep_keys))
        return NOT_A_LIMIT("keep_keys");
    if (settings->keep_keys && settings->keep_keys < settings->retention)
        return "keep_keys must be at least the retention, since a result needs its key";
    if (!is_length_setting(settings->timeout))
        return NOT_A_LIMIT("timeout");
    return settings->max_result_size > LARGEST_RESULT ? "max_result_size must be at most 512 MiB"
                                                      : NULL;
}

again_keys_settings again_keys_settings_resolve(const again_keys_settings *settings)
{
    again_keys_settings given = settings ? *settings : (again_keys_settings){0};
    again_ns keep_keys = setting_or(given.keep_keys, setting_or(given.retention, 30 * DAY));
    return (again_keys_settings){
        .lease = setting_or(given.lease, AGAIN_SECONDS(30)),
        .retention = setting_or(given.retention, min64(DAY, keep_keys)),
        .keep_keys = keep_keys,
        .max_result_size = given.max_result_size ? given.max_result_size : 1 << 20,
        /* Both databases count it in an int of milliseconds. */
        .timeout = min64(setting_or(given.timeout, AGAIN_SECONDS(5)), AGAIN_MS(2000000000)),
        .flags = given.flags,
    };
}

int again_keys_private_new(size_t size, const again_backend *backend,
                           const again_keys_settings *settings, again_keys **out)
{
    again_keys_settings given = settings ? *settings : (again_keys_settings){0};
    const char *problem = store_settings_problem(&given);
    if (problem)
        return keys_fail(NULL, -EINVAL, "%s", problem);
    again_keys *keys = calloc(1, size);
    if (!keys || !(keys->sha256 = EVP_MD_fetch(NULL, "SHA256", NULL))) {
        free(keys);
        return keys_fail(NULL, -ENOMEM, "out of memory");
    }
    keys->backend = backend;
    keys->settings = again_keys_settings_resolve(&given);
    *out = keys;
    return 0;
}

int again_keys_private_check_version(again_keys *keys, int64_t version)
{
    if (version < 0 || version > SCHEMA_VERSION)
        return keys_fail(keys, -EPROTO,
                         "the store has schema version %" PRId64
                         ", and this release knows up to %d; upgrade it",
                         version, SCHEMA_VERSION);
    if (version == 0 && (keys->settings.flags & AGAIN_KEYS_NO_CREATE))
        return keys_fail(keys, -ENOENT, "that database has no key store in it");
    return 0;
}

typedef struct description {
    bool has_former_keys, has_secret;
    unsigned char secret[SECRET_SIZE];
} description;

static void take_description(void *subject, const again_row *row)
{
    description *found = subject;
    found->has_former_keys = row->numbers[0] != 0;
    found->has_secret = row->blobs[0].size == SECRET_SIZE;
    if (found->has_secret)
        memcpy(found->secret, row->blobs[0].data, SECRET_SIZE);
}

int again_keys_describe(again_keys *keys)
{
    description found = {0};
    again_statement ask = {
        .sql = SQL_DESCRIBE_STORE, .on_row = take_description, .subject = &found};
    int error = keys->backend->run(keys, &ask, 1);
    if (error)
        return error;
    if (!found.has_secret)
        return keys_fail(keys, -EPROTO, "the table again_store is damaged: it has no secret");
    keys->has_former_keys = found.has_former_keys;
    memcpy(keys->secret, found.secret, SECRET_SIZE);
    return 0;
}

again_bytes again_keys_secret(const again_keys *keys)
{
    return keys ? (again_bytes){keys->secret, SECRET_SIZE} : (again_bytes){"", 0};
}

int again_keys_private_finish(again_keys *keys, int error, again_keys **out)
{
    int64_t version = 0;
    if (!error)
        error = keys->backend->read_version(keys, &version);
    if (!error)
        error = again_keys_private_check_version(keys, version);
    if (!error && version < SCHEMA_VERSION && keys->backend->in_transaction(keys))
        error = keys_fail(keys, -EINVAL, "tables must be %s; attach outside a transaction",
                          version == 0 ? "created" : "migrated");
    if (!error)
        error = keys->backend->set_up(keys, version);
    if (!error)
        error = again_keys_describe(keys);
    if (error) {
        keys_fail(NULL, error, "%s", keys->error);
        again_keys_close(keys);
        return error;
    }
    keys->error[0] = '\0';
    *out = keys;
    return 0;
}

void again_keys_close(again_keys *keys)
{
    if (!keys)
        return;
    keys->backend->close(keys);
    EVP_MD_free(keys->sha256);
    free(keys);
}
