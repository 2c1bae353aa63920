/* A scope's sources are what --scope-header, --scope-cookie and --scope-claim name, or for a
 * request that has none of those, the subject of its bearer JWT. They are hashed in that order.
 * Each value follows its source's name, so that it cannot pass for another source's. The scope is
 * the first half of an HMAC of that hash, in hexadecimal.
 *
 * Some scopes do not prove who the caller is. A JWT's claim can be forged, and a request that has
 * only some of the sources, such as a tenant without a user, shares its scope with others. In such
 * a scope the credentials decide who may read a reply.
 *
 * Format 1 of the store had no secret, and took the hash itself. Its default sources were
 * Authorization and X-API-Key, or else Cookie. */
#include "keys/caller.h"

#include "http/fields.h"
#include "net/loop.h"

#include <errno.h>
#include <jansson.h>
#include <strings.h>

static const scope_text shared_scope = {"anonymous"};

/* ---- A bearer JWT ---- */

/* The second of the token's three parts, or nothing. An encrypted token has five. */
static span find_payload(const char *authorization)
{
    static const char scheme[] = "Bearer ";
    if (strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return (span){0};
    const char *token = authorization + strlen(scheme);
    const char *first_dot = strchr(token, '.');
    const char *second_dot = first_dot ? strchr(first_dot + 1, '.') : NULL;
    if (!second_dot || strchr(second_dot + 1, '.') || strlen(token) > LARGEST_JWT)
        return (span){0};
    return (span){first_dot + 1, (size_t)(second_dot - first_dot - 1)};
}

/* Returns the size, which is 0 for bad text. OpenSSL reads only the padded standard alphabet. */
static size_t decode_base64url(span text, unsigned char out[LARGEST_JWT])
{
    unsigned char standard[LARGEST_JWT];
    while (text.size > 0 && text.data[text.size - 1] == '=')
        text.size--;
    size_t size = 0;
    for (; size < text.size; size++) {
        unsigned char letter = (unsigned char)text.data[size];
        standard[size] = letter == '-' ? '+' : letter == '_' ? '/' : letter;
    }
    while (size % 4)
        standard[size++] = '=';
    bool is_whole = size > 0 && EVP_DecodeBlock(out, standard, (int)size) == (int)(size / 4 * 3);
    return is_whole ? text.size * 3 / 4 : 0;
}

/* One integer that is too large must not hide the claims that are strings. */
static json_t *parse_claims(const char *text, size_t size)
{
    json_error_t error;
    json_t *claims = json_loadb(text, size, 0, &error);
    if (!claims && json_error_code(&error) == json_error_numeric_overflow)
        return json_loadb(text, size, JSON_DECODE_INT_AS_REAL, &error);
    return claims;
}

bool jwt_read_claim(const char *authorization, const char *name, buffer *out)
{
    unsigned char payload[LARGEST_JWT];
    size_t size = decode_base64url(find_payload(authorization), payload);
    if (size == 0)
        return false;
    /* Jansson can report a lack of memory as bad syntax. That would change the request's scope. */
    errno = 0;
    json_t *claims = parse_claims((const char *)payload, size);
    if (!claims && errno == ENOMEM)
        out->has_failed = true;

    const json_t *claim = json_object_get(claims, name);
    bool is_found = json_is_integer(claim) || json_string_length(claim) > 0;
    if (is_found) {
        const char *issuer = json_string_value(json_object_get(claims, "iss"));
        buffer_add_text(out, issuer ? issuer : "");
        buffer_add(out, "", 1);
        if (json_is_integer(claim))
            buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(claim));
        else
            buffer_add_text(out, json_string_value(claim));
        buffer_add(out, "", 1);
    }
    json_decref(claims);
    return is_found;
}

/* ---- The readable name ---- */

static void add_to_name(buffer *name, const char *part)
{
    if (!part || !*part)
        return;
    buffer_add_text(name, name->size > 0 ? "," : "");
    buffer_add_text(name, part);
}

/* Any header may be a credential. Only one with a name such as X-Tenant-Id is taken to be none. */
static bool is_safe_to_show(const char *header)
{
    static const char subjects[] =
        "account,customer,org,organization,project,team,tenant,user,workspace";
    span word = {header, strlen(header)};
    if (word.size > strlen("-id") && strcmp(header + word.size - strlen("-id"), "-id") == 0)
        word.size -= strlen("-id");
    const char *dash = memrchr(word.data, '-', word.size);
    span_take(&word, dash ? (size_t)(dash + 1 - header) : 0);
    return list_has_word(subjects, word);
}

/* ---- Sources. Each function returns whether the request has its source. ---- */

static bool add_header(hash *work, const fields *all, const char *name)
{
    bool is_found = false;
    for (field one = {0}; fields_next(all, &one);) {
        if (!field_is(&one, name) || !*one.value)
            continue;
        hash_add_text(work, name);
        hash_add_text(work, one.value);
        is_found = true;
    }
    return is_found;
}

/* Servers differ in which of several cookies of one name they use, so all of them count. The label
 * has an equals sign, which no header's name has. */
static bool add_cookie(hash *work, const fields *all, const char *name)
{
    bool is_found = false;
    for (field one = {0}; fields_next(all, &one);) {
        if (!field_is(&one, "cookie"))
            continue;
        const char *rest = one.value;
        for (cookie next; cookie_next(&rest, &next);) {
            if (next.value.size == 0 || next.name.size != strlen(name) ||
                memcmp(next.name.data, name, next.name.size) != 0)
                continue;
            hash_add_text(work, "cookie=");
            hash_add_text(work, name);
            hash_add(work, next.value);
            hash_add_text(work, "");
            is_found = true;
        }
    }
    return is_found;
}

/* The issuer counts too, since two issuers may give one subject to different people. */
static bool add_claim(hash *work, const fields *all, const char *name, buffer *readable_name)
{
    const char *authorization = fields_find(all, "authorization", 0);
    if (!authorization || fields_find(all, "authorization", 1))
        return false;
    buffer issuer_and_value = {0};
    bool is_found = jwt_read_claim(authorization, name, &issuer_and_value);
    work->has_failed |= issuer_and_value.has_failed;
    if (is_found) {
        hash_add_text(work, "claim=");
        hash_add_text(work, name);
        hash_add(work, buffer_span(&issuer_and_value));
    }
    if (is_found && !issuer_and_value.has_failed) {
        add_to_name(readable_name, issuer_and_value.data);
        add_to_name(readable_name, issuer_and_value.data + strlen(issuer_and_value.data) + 1);
    }
    buffer_clear(&issuer_and_value);
    return is_found;
}

/* ---- Choosing ---- */

/* What a request has of the sources that its route names. */
typedef struct named_sources {
    bool has_any, has_claim;
    const char *missing_kind, *missing_name; /* of one that it lacks, or NULL */
} named_sources;

static void note_source(named_sources *self, const char *kind, const char *name, bool is_found)
{
    self->has_any |= is_found;
    if (!is_found) {
        self->missing_kind = kind;
        self->missing_name = name;
    }
}

static named_sources add_named_sources(hash *work, const fields *all, const route *rules,
                                       buffer *readable_name)
{
    named_sources found = {0};
    for (const char *const *name = rules->scope_headers; *name; name++) {
        note_source(&found, "header", *name, add_header(work, all, *name));
        if (is_safe_to_show(*name))
            add_to_name(readable_name, fields_find(all, *name, 0));
    }
    if (rules->scope_cookie)
        note_source(&found, "cookie", rules->scope_cookie,
                    add_cookie(work, all, rules->scope_cookie));
    if (rules->scope_claim) {
        found.has_claim = add_claim(work, all, rules->scope_claim, readable_name);
        note_source(&found, "claim", rules->scope_claim, found.has_claim);
    }
    return found;
}

static void warn_of_missing_source(const named_sources *found, const route *rules)
{
    static warning next;
    if (warning_is_due(&next))
        say("a keyed request on route %s lacks the %s %s of --scope-%s, so %s", rules->name,
            found->missing_kind, found->missing_name, found->missing_kind,
            found->has_any ? "its reply goes only to the same credentials"
                           : "the default scope applies");
}

static scope_text write_scope(bool has_jwt, digest hashed)
{
    static const char digits[] = "0123456789abcdef";
    scope_text scope;
    char *at = stpcpy(scope.text, has_jwt ? CLAIM_SCOPE_PREFIX : "");
    for (size_t i = 0; i < SCOPE_DIGITS / 2; i++) {
        *at++ = digits[hashed.bytes[i] >> 4];
        *at++ = digits[hashed.bytes[i] & 0xF];
    }
    *at = '\0';
    return scope;
}

/* So far *found has only the sources that the route names. */
static void find_former_scope(scope_sources *found, const fields *all, hash *work)
{
    hash_begin(work);
    bool has_authorization = add_header(work, all, "authorization");
    bool has_api_key = add_header(work, all, "x-api-key");
    bool has_credentials = has_authorization || has_api_key || add_header(work, all, "cookie");
    found->former_credentials = hash_end(work);
    found->has_former_credentials = found->has_any && !found->is_vouched_for;
    if (found->has_any)
        found->former = write_scope(found->has_jwt, found->values);
    else
        found->former =
            has_credentials ? write_scope(false, found->former_credentials) : shared_scope;
}

scope_sources scope_find_sources(const fields *all, const route *rules, hash *work)
{
    scope_sources found = {0};
    hash_begin(work);
    named_sources named = add_named_sources(work, all, rules, &found.readable_name);
    found.has_any = named.has_any;
    found.has_jwt = named.has_claim;
    found.lacks_named_source = named.missing_name != NULL;
    found.is_vouched_for = named.has_any && !named.has_claim && !found.lacks_named_source;
    if (found.lacks_named_source && !work->has_failed)
        warn_of_missing_source(&named, rules);
    if (found.has_any)
        found.values = hash_end(work);
    find_former_scope(&found, all, work);

    if (!found.has_any && fields_find(all, "authorization", 0)) {
        hash_begin(work);
        found.has_any = found.has_jwt = add_claim(work, all, "sub", &found.readable_name);
        found.values = hash_end(work);
    }
    return found;
}

scope_text scope_derive(const scope_sources *sources, hmac *work, digest *whole)
{
    *whole = (digest){0};
    if (!sources->has_any)
        return shared_scope;
    *whole = hmac_of(work, "scope", digest_span(&sources->values));
    return write_scope(sources->has_jwt, *whole);
}

void scope_move_into(scope_text *self, const char *key_space)
{
    scope_text moved;
    stpcpy(stpcpy(stpcpy(moved.text, key_space), ":"), self->text);
    *self = moved;
}
