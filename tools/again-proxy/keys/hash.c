#include "keys/hash.h"

#include <openssl/core_names.h>
#include <stdatomic.h>

/* Looking the algorithm up costs more than hashing a small request, so it is done once. NULL if
 * that fails, and the next request tries anew. */
static const EVP_MD *sha256(void)
{
    static _Atomic(EVP_MD *) kept;
    EVP_MD *known = kept;
    if (known)
        return known;
    EVP_MD *fetched = EVP_MD_fetch(NULL, "SHA256", NULL);
    if (!atomic_compare_exchange_strong(&kept, &known, fetched))
        EVP_MD_free(fetched);
    return kept;
}

void hash_begin(hash *self)
{
    const EVP_MD *algorithm = sha256();
    if (!self->context)
        self->context = EVP_MD_CTX_new();
    self->has_failed = self->has_failed || !self->context || !algorithm ||
                       EVP_DigestInit_ex(self->context, algorithm, NULL) != 1;
}

void hash_add(hash *self, span data)
{
    self->has_failed =
        self->has_failed || EVP_DigestUpdate(self->context, data.data, data.size) != 1;
}

void hash_add_text(hash *self, const char *text)
{
    hash_add(self, (span){text, strlen(text) + 1});
}

digest hash_end(hash *self)
{
    digest result = {0};
    self->has_failed =
        self->has_failed || EVP_DigestFinal_ex(self->context, result.bytes, NULL) != 1;
    return result;
}

void hash_clear(hash *self)
{
    EVP_MD_CTX_free(self->context);
    *self = (hash){0};
}

hash_secret *hash_secret_new(span key)
{
    OSSL_PARAM choice[] = {
        OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, (char[]){"SHA256"}, strlen("SHA256")),
        OSSL_PARAM_END};
    EVP_MAC *algorithm = EVP_MAC_fetch(NULL, "HMAC", NULL);
    EVP_MAC_CTX *made = algorithm ? EVP_MAC_CTX_new(algorithm) : NULL;
    EVP_MAC_free(algorithm);
    if (made && EVP_MAC_init(made, (const unsigned char *)key.data, key.size, choice) == 1)
        return made;
    EVP_MAC_CTX_free(made);
    return NULL;
}

void hash_secret_free(hash_secret *self)
{
    EVP_MAC_CTX_free(self);
}

hmac hmac_new(const hash_secret *secret)
{
    EVP_MAC_CTX *copy = EVP_MAC_CTX_dup(secret);
    return (hmac){copy, !copy};
}

/* Given no key, EVP_MAC_init starts over with the one that it has. */
digest hmac_of(hmac *self, const char *label, span data)
{
    digest result = {0};
    size_t size;
    self->has_failed =
        self->has_failed || EVP_MAC_init(self->context, NULL, 0, NULL) != 1 ||
        EVP_MAC_update(self->context, (const unsigned char *)label, strlen(label) + 1) != 1 ||
        EVP_MAC_update(self->context, (const unsigned char *)data.data, data.size) != 1 ||
        EVP_MAC_final(self->context, result.bytes, &size, sizeof result.bytes) != 1;
    return result;
}

void hmac_clear(hmac *self)
{
    EVP_MAC_CTX_free(self->context);
    self->context = NULL;
}
