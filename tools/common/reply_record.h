/* How an HTTP reply is kept in the key store, for again-proxy and again-keys. Its status is the
 * key's code, and in version 2 the result is:
 *
 *   NUL "reply 2" NUL
 *   one byte: 'p' if the proxy wrote it, or 'h' if it was settled by hand
 *   for each header, name NUL value NUL; then NUL
 *   for each trailer, the same; then NUL
 *   the size of the encrypted cookies, in four bytes with the highest first; then those
 *   the body
 *
 * Version 1 has only the headers and the body. There the proxy always stored a Via field and
 * again-keys never did, which tells their records apart. A result that does not start with NUL is
 * a bare body, as again-keys records one without fields. */
#ifndef TOOLS_REPLY_RECORD_H
#define TOOLS_REPLY_RECORD_H

#include <again/keys.h>

/* Whether a key's code can be the status of a final reply. */
bool reply_record_is_status(int32_t code);
/* The status of a replay: the code, or 200 if that is no status. */
int reply_record_status(int32_t code);
/* The Content-Type for a body that was given none, or NULL if it is empty. */
const char *reply_record_guess_type(again_bytes body);
/* Why a replay must not have this field, or NULL. */
const char *reply_record_field_mistake(const char *name, const char *value);

/* ---- Writing: call these in order, and then append the body yourself ---- */

typedef struct record_writer {
    void (*append)(void *to, const void *bytes, size_t size);
    void *to;
} record_writer;

void reply_record_begin(record_writer out, bool is_settled_by_hand);
/* Leaves out credentials, and the field that marks a replay. */
void reply_record_add_field(record_writer out, const char *name, const char *value);
/* Any fields that are added after this are trailers. */
void reply_record_begin_trailers(record_writer out);
/* `cookies` are its Set-Cookie fields, encrypted, or nothing. */
void reply_record_end_head(record_writer out, again_bytes cookies);

/* ---- Reading ---- */

/* It points into the result that it was read from. */
typedef struct reply_record {
    const char *fields; /* those that reply_record_next_field has yet to give */
    const char *trailers;
    again_bytes cookies; /* encrypted */
    again_bytes body;
    bool is_bare;
    bool is_settled_by_hand;
} reply_record;

/* False if the head is cut short, or of another version. */
bool reply_record_read(again_bytes result, reply_record *out);
/* Gives the fields of a replay in turn, and false after the last. Anyone who can write to the store
 * may have made the record, so a field with a mistake is skipped. */
bool reply_record_next_field(reply_record *record, const char **name, const char **value);
bool reply_record_next_trailer(reply_record *record, const char **name, const char **value);

#endif
