/* A Set-Cookie field is often a login, so those are stored encrypted with AES-256-GCM: a random
 * nonce, then the values with a NUL after each, then the tag. */
#include "keys/stored_reply.h"

#include "reply_record.h"

#include <fcntl.h>
#include <openssl/rand.h>

enum { COPY_SIZE = 32 << 10, NONCE_SIZE = 12, TAG_SIZE = 16 };

/* ---- Cookies ---- */

typedef enum direction { DECRYPT, ENCRYPT } direction;

/* Works in place on what lies between the nonce and the tag. Returns 1, or 0 if the tag is wrong,
 * or -1 if memory runs out. */
static int run_cipher(buffer *sealed, const digest *key, direction way)
{
    unsigned char *nonce = (unsigned char *)sealed->data, *text = nonce + NONCE_SIZE;
    int size = (int)sealed->size - NONCE_SIZE - TAG_SIZE, written;
    unsigned char *tag = text + size;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool has_run =
        cipher &&
        EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, nonce, (int)way) == 1 &&
        EVP_CipherUpdate(cipher, text, &written, text, size) == 1 &&
        (way == ENCRYPT || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) == 1);
    bool is_sound =
        has_run && EVP_CipherFinal_ex(cipher, tag, &written) == 1 &&
        (way == DECRYPT || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag) == 1);
    EVP_CIPHER_CTX_free(cipher);
    return has_run ? is_sound : -1;
}

/* *sealed stays empty if the reply sets no cookie. */
static bool encrypt_cookies(const fields *all, const digest *key, buffer *sealed)
{
    static const char room[TAG_SIZE];
    for (field one = {0}; fields_next(all, &one);) {
        if (!field_is(&one, "Set-Cookie"))
            continue;
        buffer_add(sealed, room, sealed->size == 0 ? NONCE_SIZE : 0);
        buffer_add(sealed, one.value, one.value_size + 1);
    }
    if (sealed->size == 0)
        return !sealed->has_failed;
    buffer_add(sealed, room, TAG_SIZE);
    return !sealed->has_failed && RAND_bytes((unsigned char *)sealed->data, NONCE_SIZE) == 1 &&
           run_cipher(sealed, key, ENCRYPT) == 1;
}

/* False if memory runs out. */
static bool decrypt_cookies(again_bytes stored, const digest *key, fields *to)
{
    if (stored.size <= NONCE_SIZE + TAG_SIZE)
        return true;
    buffer text = {0};
    buffer_add(&text, stored.data, stored.size);
    int outcome = text.has_failed ? -1 : run_cipher(&text, key, DECRYPT);
    for (size_t at = NONCE_SIZE; outcome == 1 && at < text.size - TAG_SIZE;) {
        span value = {text.data + at, strnlen(text.data + at, text.size - TAG_SIZE - at)};
        if (!memchr(value.data, '\r', value.size) && !memchr(value.data, '\n', value.size))
            fields_add_spans(to, span_of("Set-Cookie"), value);
        at += value.size + 1;
    }
    buffer_clear(&text);
    return outcome >= 0;
}

/* ---- Records ---- */

static void append(void *head, const void *bytes, size_t size)
{
    buffer_add(head, bytes, size);
}

static bool pack_head(const reply *given, const digest *cookie_key, memory_total *memory,
                      body *record)
{
    const fields *all = &given->fields;
    buffer head = {0}, cookies = {0};
    bool is_encrypted = encrypt_cookies(all, cookie_key, &cookies);
    record_writer out = {append, &head};
    reply_record_begin(out, false);
    for (field one = {0}; fields_next(all, &one);)
        reply_record_add_field(out, one.name, one.value);
    reply_record_begin_trailers(out);
    for (field one = {0}; fields_next(&given->trailers, &one);)
        reply_record_add_field(out, one.name, one.value);
    reply_record_end_head(out, (again_bytes){cookies.data, cookies.size});
    bool is_packed = is_encrypted && !all->records.has_failed && !head.has_failed &&
                     body_add(record, memory, buffer_span(&head), SIZE_MAX);
    buffer_clear(&head);
    buffer_clear(&cookies);
    return is_packed;
}

static bool pack_body(const body *from, memory_total *memory, body *record)
{
    char scratch[COPY_SIZE];
    size_t most = from->is_on_disk ? sizeof scratch : SIZE_MAX;
    for (uint64_t offset = 0; offset < from->size;) {
        span piece = body_read(from, offset, most, scratch);
        if (piece.size == 0 || !body_add(record, memory, piece, SIZE_MAX))
            return false;
        offset += piece.size;
    }
    return true;
}

bool stored_reply_pack(const reply *given, const digest *cookie_key, memory_total *memory,
                       body *record)
{
    if (pack_head(given, cookie_key, memory, record) && pack_body(&given->body, memory, record))
        return true;
    body_clear(record);
    return false;
}

static problem unpack(span record, const digest *cookie_key, memory_total *memory, reply *replay)
{
    reply_record stored;
    if (!reply_record_read((again_bytes){record.data, record.size}, &stored))
        return REPLY_UNREADABLE;
    for (const char *name, *value; reply_record_next_field(&stored, &name, &value);)
        fields_add(&replay->fields, name, value);
    for (const char *name, *value; reply_record_next_trailer(&stored, &name, &value);)
        fields_add(&replay->trailers, name, value);
    if (replay->trailers.records.has_failed ||
        !decrypt_cookies(stored.cookies, cookie_key, &replay->fields))
        return OUT_OF_MEMORY;
    span rest = {stored.body.data, stored.body.size};
    replay->is_settled_by_hand = stored.is_settled_by_hand;
    fields_add(&replay->fields, "Idempotent-Replayed", "true");
    replay->length = (int64_t)rest.size;
    if (replay->fields.records.has_failed || !body_add(&replay->body, memory, rest, SIZE_MAX))
        return OUT_OF_MEMORY;
    return NO_PROBLEM;
}

problem stored_reply_unpack(int32_t code, span record, const digest *cookie_key,
                            memory_total *memory, reply *replay)
{
    replay->status = reply_record_status(code);
    problem found = unpack(record, cookie_key, memory, replay);
    if (found)
        reply_clear(replay);
    return found;
}

/* ---- One replay for many duplicates ---- */

/* The copies of one body may take this much together. Past it, they are one spool file. */
enum { MOST_COPIED = 1 << 20 };

/* If the disk fails, the body stays in memory. */
void stored_reply_expect_copies(reply *replay, size_t count, memory_total *memory)
{
    body *kept = &replay->body;
    if (kept->is_on_disk || kept->size * count <= MOST_COPIED)
        return;
    body spooled = {0};
    if (body_add(&spooled, memory, buffer_span(&kept->memory), 0)) {
        body_clear(kept);
        *kept = spooled;
    } else {
        body_clear(&spooled);
    }
}

/* A spool file is read by offset, so its readers do not disturb each other. */
static bool share_body(const body *from, memory_total *memory, body *to)
{
    if (!from->is_on_disk)
        return from->size == 0 || body_add(to, memory, buffer_span(&from->memory), SIZE_MAX);
    int file = fcntl(from->file, F_DUPFD_CLOEXEC, 0);
    if (file >= 0)
        *to = (body){.is_on_disk = true, .file = file, .size = from->size};
    return file >= 0;
}

bool stored_reply_copy(const reply *from, memory_total *memory, reply *to)
{
    *to = *from;
    to->body = (body){0};
    to->fields = fields_copy(&from->fields);
    to->trailers = fields_copy(&from->trailers);
    if (!to->fields.records.has_failed && !to->trailers.records.has_failed &&
        share_body(&from->body, memory, &to->body))
        return true;
    reply_clear(to);
    return false;
}
