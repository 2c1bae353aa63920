#include "identity.h"

#include "fields.h"
#include "options.h"
#include "say.h"

#include <string.h>

static void must_hash(int result)
{
    if (result != 1)
        die("cannot compute SHA-256");
}

/* With the names, so that a value in one header does not pass for the same in another. */
static void add_credentials(buffer *credentials, const buffer *fields, const char *const *names)
{
    for (; *names; names++)
        for (field one = {0}; fields_next(fields, &one);)
            if (field_is(one, *names) && *one.value)
                fields_add(credentials, *names, one.value);
}

static void choose_scope(identity *who, const buffer *fields)
{
    static const char *const usual[] = {"authorization", "x-api-key", NULL};
    static const char *const otherwise[] = {"cookie", NULL};
    static const char digits[] = "0123456789abcdef";
    bool is_chosen = config->scope_headers[0] != NULL;
    buffer credentials = {0};
    add_credentials(&credentials, fields, is_chosen ? config->scope_headers : usual);
    if (!is_chosen && credentials.size == 0)
        add_credentials(&credentials, fields, otherwise);
    if (credentials.size == 0) {
        snprintf(who->scope, sizeof who->scope, "anonymous");
        return;
    }
    unsigned char hash[SHA256_DIGEST_LENGTH];
    must_hash(EVP_Digest(credentials.data, credentials.size, hash, NULL, EVP_sha256(), NULL));
    for (size_t i = 0; i + 1 < sizeof who->scope; i++)
        who->scope[i] = digits[i % 2 ? hash[i / 2] & 0xF : hash[i / 2] >> 4];
    buffer_clear(&credentials);
}

problem identity_begin(identity *who, const char *method, const char *target, const buffer *fields)
{
    if (!(config->store || config->require_key) ||
        (strcmp(method, "POST") != 0 && strcmp(method, "PATCH") != 0))
        return NO_PROBLEM;
    const char *text;
    size_t count = fields_find(fields, "Idempotency-Key", &text);
    if (count == 0)
        return config->require_key ? KEY_MISSING : NO_PROBLEM;
    if (count > 1 || again_key_parse(text, strlen(text), who->key) != 0)
        return KEY_INVALID;
    if (!config->store) {
        who->key[0] = '\0';
        return NO_PROBLEM;
    }
    choose_scope(who, fields);
    who->hashing = allocated(EVP_MD_CTX_new());
    must_hash(EVP_DigestInit_ex(who->hashing, EVP_sha256(), NULL));
    identity_add_body(who, method, strlen(method) + 1);
    identity_add_body(who, target, strlen(target) + 1);
    return NO_PROBLEM;
}

void identity_add_body(identity *who, const char *data, size_t size)
{
    if (who->hashing)
        must_hash(EVP_DigestUpdate(who->hashing, data, size));
}

again_key identity_finish(identity *who)
{
    must_hash(EVP_DigestFinal_ex(who->hashing, who->digest, NULL));
    return (again_key){
        .scope = who->scope, .key = who->key, .request = {who->digest, sizeof who->digest}};
}

void identity_clear(identity *who)
{
    EVP_MD_CTX_free(who->hashing);
    who->hashing = NULL;
}
