#include "request_note.h"

#include "reply_record.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROXY_SCOPE_DIGITS = 32 };

/* It works in place. What is not an escape, or would give a NUL, stays as it is. */
static const char *decoded(char *text)
{
    char *to = text;
    for (const char *at = text; *at; to++) {
        bool is_escape = at[0] == '%' && isxdigit((unsigned char)at[1]) &&
                         isxdigit((unsigned char)at[2]) && (at[1] != '0' || at[2] != '0');
        *to = (char)(is_escape ? strtol((const char[]){at[1], at[2], '\0'}, NULL, 16) : *at);
        at += is_escape ? strlen("%NN") : 1;
    }
    *to = '\0';
    return text;
}

/* Cuts the last word off `words` if it begins with the label, and gives its value. */
static const char *cut_last(char *words, const char *label)
{
    char *space = strrchr(words, ' ');
    if (!space || strncmp(space + 1, label, strlen(label)) != 0)
        return "";
    *space = '\0';
    return decoded(space + 1 + strlen(label));
}

bool request_note_read(const char *note, request_note *out)
{
    out->method = out->path = out->id = out->trace = out->scope_name = "";
    size_t method_size = strspn(note, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_");
    if (method_size == 0 || note[method_size] != ' ' || note[method_size + 1] != '/')
        return false;
    snprintf(out->text, sizeof out->text, "%s", note);
    char *rest = out->text;
    out->scope_name = cut_last(rest, "scope=");
    out->trace = cut_last(rest, "trace=");
    out->method = strsep(&rest, " ");
    out->path = strsep(&rest, " ");
    if (rest)
        out->id = strpbrk(rest, " =") ? rest : decoded(rest);
    return true;
}

/* The proxy's scopes end in a hash, but for that of callers without credentials. */
static bool is_proxy_scope(const char *scope)
{
    size_t size = strlen(scope);
    if (size < PROXY_SCOPE_DIGITS)
        return strcmp(scope, "anonymous") == 0;
    return strspn(scope + size - PROXY_SCOPE_DIGITS, "0123456789abcdef") == PROXY_SCOPE_DIGITS;
}

bool is_proxy_key(const again_key_info *info, const again_bytes *result)
{
    reply_record record;
    request_note request;
    if (result && reply_record_read(*result, &record) && !record.is_bare)
        return true;
    /* The note alone proves nothing, since an application may describe its requests that way. */
    return request_note_read(info->note, &request) && is_proxy_scope(info->scope);
}
