#include "keys/identity.h"

#include "http/trace_context.h"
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
    add_to_note(note, "", span_of(asked->method), LONGEST_METHOD, "");
    add_to_note(note, " ", (span){asked->target, strcspn(asked->target, "?#")}, LONGEST_PATH, "");
    add_to_note(note, " ", (span){id, id ? strlen(id) : 0}, LONGEST_ID, in_free_text);
    add_to_note(note, " trace=", trace_id_of(&asked->fields), LONGEST_ID, "");
    add_to_note(note, " scope=", scope_name, LONGEST_NAME, in_free_text);
    buffer_add(note, "", 1);
}

void identity_announce_doubt(const identity *self, const char *cause)
{
    static warning next;
    if (!warning_is_due(&next))
        return;
    buffer key = {0};
    add_to_note(&key, "", span_of(self->key), AGAIN_KEY_MAX, "%");
    say("the key %.*s is in doubt (%s), so its repeats are refused until it is settled: %s",
        (int)key.size, key.size ? key.data : "", cause, self->note.data);
    buffer_clear(&key);
}

/* ---- Reading the request ---- */

static bool has_failed(const identity *self)
{
    return self->has_failed || self->hashing.has_failed || self->note.has_failed ||
           self->sources.readable_name.has_failed || self->hint.has_failed;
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
    fingerprint_begin(&self->fingerprint, asked->method, asked->target,
                      fields_get(&asked->fields, FIELD_CONTENT_TYPE));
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
    fingerprint_add_body(&self->fingerprint, data);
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
void identity_end(identity *self, const request *asked, bool host_is_own_address,
                  affinity *logged_in)
{
    self->asked = asked;
    self->host_is_own_address = host_is_own_address;
    if (!logged_in)
        return;
    self->has_failed = !logged_in->login[0] &&
                       !(make_token(&logged_in->login[1]) && make_token(&logged_in->login[0]));
    memcpy(self->login, logged_in->login, sizeof self->login);
}

/* ---- The key for the store ---- */

static void finish_fingerprint(identity *self)
{
    fingerprint *own = &self->fingerprint;
    self->has_failed |= !fingerprint_end(own);
    self->for_store.request = bytes_of(own->has_parts ? &own->of_parts : &own->raw);
    /* A store may have the raw fingerprint of a multipart body, from format 1. */
    if (own->has_parts)
        self->details.other_request = bytes_of(&own->raw);
}

/* To the store, the credentials are the "caller". A JWT that gave the scope is kept apart from
 * them, since a refreshed one is still the same caller, although it may not read the reply. */
static void hash_credentials(identity *self, hmac *work)
{
    const fields *all = &self->asked->fields;
    credential_context context = {
        self->rules,
        self->sources.has_jwt,
        self->host_is_own_address,
        {(const char *)self->login, self->login[0] ? sizeof self->login : 0},
        &self->asked->trailers};
    self->credentials = credentials_hash(all, context, work, &self->hint);
    if (self->sources.is_vouched_for) /* only the cookie key needs them */
        return;
    self->details.caller = bytes_of(&self->credentials);
    self->details.hint = (again_bytes){self->hint.data, self->hint.size};
    if (!self->sources.has_jwt)
        return;
    const char *token = fields_find(all, "authorization", 0);
    self->jwt = hmac_of(work, "jwt", (span){token, token ? strlen(token) : 0});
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
    if (self->rules->key_space)
        hash_add_text(work, self->rules->key_space);
    self->cookie_key = hash_end(work);
}

bool identity_finish(identity *self, const hash_secret *secret)
{
    const scope_sources *sources = &self->sources;
    hmac work = hmac_new(secret);
    digest whole_scope;
    self->scope = scope_derive(sources, &work, &whole_scope);
    self->for_store =
        (again_key){.scope = self->scope.text, .key = self->key, .details = &self->details};
    self->details =
        (again_key_details){.note = self->note.data, .former_scope = sources->former.text};
    if (self->rules->key_space) { /* format 1 had no key spaces, so none of its keys is ours */
        scope_move_into(&self->scope, self->rules->key_space);
        self->details.former_scope = NULL;
    } else if (sources->has_former_credentials) {
        self->details.former_credentials = bytes_of(&sources->former_credentials);
    }
    hash_credentials(self, &work);
    finish_fingerprint(self);
    derive_cookie_key(self, &whole_scope);
    hmac_clear(&work);
    /* If the store's answer to the claim is lost, store_link.c uses the token to find it. */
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
    fingerprint_clear(&self->fingerprint);
    buffer_clear(&self->sources.readable_name);
    buffer_clear(&self->note);
    buffer_clear(&self->hint);
    buffer_clear(&self->differing_headers);
    free(self);
}

/* ---- A key that outlasts its request ---- */

typedef struct block {
    again_key key;
    again_key_details details;
    char bytes[];
} block;

static const void *append(char **end, const void *data, size_t size)
{
    char *start = *end;
    *end += size;
    return size ? memcpy(start, data, size) : NULL;
}

static again_bytes append_bytes(char **end, again_bytes bytes)
{
    return (again_bytes){append(end, bytes.data, bytes.size), bytes.size};
}

again_key *identity_copy_key(const again_key *key, uint64_t token)
{
    const again_key_details *details = key->details;
    size_t scope_size = strlen(key->scope) + 1, key_size = strlen(key->key) + 1;
    size_t former_size = details->former_scope ? strlen(details->former_scope) + 1 : 0;
    block *copy = malloc(sizeof *copy + scope_size + key_size + former_size + key->request.size +
                         details->credentials.size + details->other_request.size +
                         details->caller.size + details->former_credentials.size);
    if (!copy)
        return NULL;
    char *end = copy->bytes;
    copy->key = (again_key){.details = &copy->details};
    copy->key.scope = append(&end, key->scope, scope_size);
    copy->key.key = append(&end, key->key, key_size);
    copy->key.request = append_bytes(&end, key->request);
    copy->details = (again_key_details){.token = token};
    copy->details.caller = append_bytes(&end, details->caller);
    copy->details.former_scope = append(&end, details->former_scope, former_size);
    copy->details.former_credentials = append_bytes(&end, details->former_credentials);
    copy->details.credentials = append_bytes(&end, details->credentials);
    copy->details.other_request = append_bytes(&end, details->other_request);
    return &copy->key;
}
