#include "keys/identity.h"

#include "http/trace.h"
#include "keys/credentials.h"
#include "net/loop.h"

#include <openssl/rand.h>
#include <stdlib.h>

/* ---- The note, which is "METHOD /path[ ID][ trace=ID][ scope=NAME]" ---- */

/* The note is shown on terminals, so only visible ASCII is left as it is. In free text an equals
 * sign could pass for the start of another part, and a percent sign for an escape. */
static const char in_free_text[] = "=%";

static void add_to_note(buffer *note, const char *before, span text, size_t most,
                        const char *also_escaped)
{
    if (text.size == 0)
        return;
    buffer_add_text(note, before);
    size_t end = note->size + most;
    for (size_t i = 0; i < text.size && note->size < end; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte > ' ' && byte <= '~' && !strchr(also_escaped, byte))
            buffer_add(note, &byte, 1);
        else
            buffer_printf(note, "%%%02X", byte);
    }
}

/* The query is left out, since it may hold a secret. */
static void write_note(buffer *note, const request *asked, span scope_name)
{
    enum { LONGEST_METHOD = 32, LONGEST_PATH = 512, LONGEST_ID = 128, LONGEST_NAME = 256 };
    const char *id = fields_find(&asked->fields, "X-Request-Id", 0);
    add_to_note(note, "", (span){asked->method, strlen(asked->method)}, LONGEST_METHOD, "");
    add_to_note(note, " ", (span){asked->target, strcspn(asked->target, "?#")}, LONGEST_PATH, "");
    add_to_note(note, " ", (span){id, id ? strlen(id) : 0}, LONGEST_ID, in_free_text);
    add_to_note(note, " trace=", trace_id_of(fields_find(&asked->fields, "traceparent", 0)),
                LONGEST_ID, "");
    add_to_note(note, " scope=", scope_name, LONGEST_NAME, in_free_text);
    buffer_add(note, "", 1);
}

void identity_announce_doubt(const identity *self, const char *cause)
{
    static warning next;
    if (!warning_is_due(&next))
        return;
    buffer key = {0};
    add_to_note(&key, "", (span){self->key, strlen(self->key)}, AGAIN_KEY_MAX, "%");
    say("the key %.*s is in doubt (%s), so its repeats are refused until it is settled: %s",
        (int)key.size, key.size ? key.data : "", cause, self->note.data);
    buffer_clear(&key);
}

/* ---- Reading the request ---- */

static void add_method_and_target(hash *to, const request *asked)
{
    hash_add_text(to, asked->method);
    hash_add_text(to, asked->target);
}

static void begin_fingerprints(identity *self, const request *asked)
{
    hash_begin(&self->hashing);
    add_method_and_target(&self->hashing, asked);
    const char *type = fields_get(&asked->fields, FIELD_CONTENT_TYPE);
    self->is_multipart = type && multipart_begin(&self->parts, type);
    if (self->is_multipart)
        add_method_and_target(&self->parts.hashing, asked);
}

static bool has_failed(const identity *self)
{
    return self->has_failed || self->hashing.has_failed || self->parts.hashing.has_failed ||
           self->note.has_failed || self->sources.readable_name.has_failed || self->hint.has_failed;
}

static again_bytes bytes_of(const digest *hashed)
{
    return (again_bytes){hashed->bytes, sizeof hashed->bytes};
}

/* NULL if memory runs out. */
static identity *identity_new(const char *key, const request *asked, const route *rules)
{
    identity *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    memcpy(self->key, key, strlen(key) + 1);
    self->rules = rules;
    self->sources = scope_find_sources(&asked->fields, rules, &self->hashing);
    write_note(&self->note, asked, buffer_span(&self->sources.readable_name));
    begin_fingerprints(self, asked);
    if (!has_failed(self))
        return self;
    identity_free(self);
    return NULL;
}

problem identity_begin(const request *asked, const route *rules, bool has_store, identity **out)
{
    if (!(has_store || rules->require_key) || !route_takes_keys(rules, asked->method))
        return NO_PROBLEM;
    const char *text = fields_find(&asked->fields, rules->key_header, 0);
    if (!text)
        return route_requires_key(rules, asked->method) ? KEY_MISSING : NO_PROBLEM;
    char key[AGAIN_KEY_MAX + 1];
    if (fields_find(&asked->fields, rules->key_header, 1) ||
        again_key_parse(text, strlen(text), key) != 0)
        return KEY_INVALID;
    if (!has_store)
        return NO_PROBLEM;
    *out = identity_new(key, asked, rules);
    return *out ? NO_PROBLEM : OUT_OF_MEMORY;
}

void identity_add_body(identity *self, span data)
{
    hash_add(&self->hashing, data);
    if (self->is_multipart)
        multipart_add(&self->parts, data);
}

/* A random number that is not 0. */
static bool make_token(uint64_t *token)
{
    uint64_t random;
    if (RAND_bytes((unsigned char *)&random, sizeof random) != 1)
        return false;
    *token = random | 1;
    return true;
}

/* After NTLM or Negotiate no header says who the caller is, so its connection has to. */
void identity_end(identity *self, const fields *all, bool host_is_own_address, affinity *logged_in)
{
    self->end_to_end = all;
    self->host_is_own_address = host_is_own_address;
    if (!logged_in)
        return;
    self->has_failed = !logged_in->login[0] &&
                       !(make_token(&logged_in->login[1]) && make_token(&logged_in->login[0]));
    memcpy(self->login, logged_in->login, sizeof self->login);
}

/* ---- The key for the store ---- */

static void finish_fingerprints(identity *self)
{
    self->raw_fingerprint = hash_end(&self->hashing);
    self->for_store.request = bytes_of(&self->raw_fingerprint);
    if (!self->parts.has_parts)
        return;
    self->parts_fingerprint = multipart_end(&self->parts);
    /* A store may have the raw fingerprint of such a body, from format 1. */
    self->details.other_request = self->for_store.request;
    self->for_store.request = bytes_of(&self->parts_fingerprint);
}

/* To the store, the credentials are the "caller". A JWT that gave the scope is kept apart from
 * them, since a refreshed one is still the same caller, although it may not read the reply. */
static void hash_credentials(identity *self, keyed_hash *work)
{
    const fields *all = self->end_to_end;
    credential_context context = {
        self->rules,
        self->sources.has_jwt,
        self->host_is_own_address,
        {(const char *)self->login, self->login[0] ? sizeof self->login : 0}};
    self->credentials = credentials_hash(all, context, work, &self->hint);
    if (self->sources.is_vouched_for) /* only the cookie key needs them */
        return;
    self->details.caller = bytes_of(&self->credentials);
    self->details.hint = (again_bytes){self->hint.data, self->hint.size};
    if (!self->sources.has_jwt)
        return;
    const char *token = fields_find(all, "authorization", 0);
    self->jwt = keyed_hash_of(work, "jwt", (span){token, token ? strlen(token) : 0});
    self->details.credentials = bytes_of(&self->jwt);
}

/* A cookie may be one user's login, so it needs the same credentials even where the whole scope may
 * read the reply. The store has only half of the scope's HMAC, and only a SHA-256 of each of the
 * other parts. */
static void derive_cookie_key(identity *self, const digest *whole_scope)
{
    hash *work = &self->hashing;
    hash_begin(work);
    hash_add_text(work, "cookie key");
    hash_add_text(work, self->key);
    hash_add(work, digest_span(whole_scope));
    hash_add(work, digest_span(&self->credentials));
    hash_add(work, digest_span(&self->jwt));
    hash_add(work, (span){self->for_store.request.data, self->for_store.request.size});
    self->cookie_key = hash_end(work);
}

bool identity_finish(identity *self, const hash_secret *secret)
{
    const scope_sources *sources = &self->sources;
    keyed_hash work = keyed_hash_new(secret);
    digest whole_scope;
    self->scope = scope_derive(sources, &work, &whole_scope);
    self->for_store =
        (again_key){.scope = self->scope.text, .key = self->key, .details = &self->details};
    self->details =
        (again_key_details){.note = self->note.data, .former_scope = sources->former.text};
    if (sources->has_former_credentials)
        self->details.former_credentials = bytes_of(&sources->former_credentials);
    hash_credentials(self, &work);
    finish_fingerprints(self);
    derive_cookie_key(self, &whole_scope);
    keyed_hash_clear(&work);
    /* If the store's answer to the claim is lost, unsent.c uses the token to find it. */
    return !work.has_failed && !has_failed(self) && make_token(&self->details.token);
}

void identity_compare(identity *self, span other_hint)
{
    credentials_compare(buffer_span(&self->hint), other_hint, &self->differing_headers);
    if (self->differing_headers.has_failed)
        buffer_clear(&self->differing_headers);
}

void identity_free(identity *self)
{
    if (!self)
        return;
    hash_clear(&self->hashing);
    hash_clear(&self->parts.hashing);
    buffer_clear(&self->sources.readable_name);
    buffer_clear(&self->note);
    buffer_clear(&self->hint);
    buffer_clear(&self->differing_headers);
    free(self);
}
