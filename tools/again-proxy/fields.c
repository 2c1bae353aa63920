#include "fields.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static void add_trimmed(buffer *fields, const char *text, size_t size)
{
    for (; size > 0 && (*text == ' ' || *text == '\t'); size--)
        text++;
    while (size > 0 && (text[size - 1] == ' ' || text[size - 1] == '\t'))
        size--;
    buffer_add(fields, text, size);
    buffer_add(fields, "", 1);
}

void fields_add_sized(buffer *fields, const char *name, size_t name_size, const char *value)
{
    add_trimmed(fields, name, name_size);
    add_trimmed(fields, value, strlen(value));
}

void fields_add(buffer *fields, const char *name, const char *value)
{
    fields_add_sized(fields, name, strlen(name), value);
}

static const char *text_after(const char *text)
{
    return text + strlen(text) + 1;
}

bool fields_next(const buffer *fields, field *at)
{
    const char *name = at->name ? text_after(at->value) : fields->data;
    if (!name || name == fields->data + fields->size)
        return false;
    *at = (field){name, text_after(name)};
    return true;
}

bool field_is(field one, const char *name)
{
    return (*one.name | ' ') == (*name | ' ') && strcasecmp(one.name, name) == 0;
}

bool field_is_among(field one, const char *const *names)
{
    while (*names && !field_is(one, *names))
        names++;
    return *names != NULL;
}

size_t fields_find(const buffer *fields, const char *name, const char **first)
{
    size_t count = 0;
    const char *value = NULL;
    for (field one = {0}; fields_next(fields, &one);)
        if (field_is(one, name) && count++ == 0)
            value = one.value;
    if (first)
        *first = value;
    return count;
}

void list_add(buffer *list, const char *item)
{
    buffer_add_text(list, list->size ? ", " : "");
    buffer_add_text(list, item);
}

void fields_join(const buffer *fields, const char *name, buffer *list)
{
    for (field one = {0}; fields_next(fields, &one);)
        if (field_is(one, name) && *one.value)
            list_add(list, one.value);
}

static bool list_has(const char *list, const char *name)
{
    for (size_t length; *list; list += length) {
        list += strspn(list, ", \t");
        length = strcspn(list, ", \t");
        if (strncasecmp(list, name, length) == 0 && !name[length])
            return true;
    }
    return false;
}

static void drop_all(buffer *fields, const char *const *names, const char *const *more_names,
                     const char *list)
{
    buffer kept = {0};
    for (field one = {0}; fields_next(fields, &one);)
        if (!field_is_among(one, names) && !field_is_among(one, more_names) &&
            !list_has(list, one.name))
            buffer_add(&kept, one.name, (size_t)(text_after(one.value) - one.name));
    buffer_clear(fields);
    *fields = kept;
}

void fields_drop(buffer *fields, const char *const *names)
{
    drop_all(fields, names, (const char *[]){NULL}, "");
}

/* RFC 9110, section 7.6.1. Each hop also writes its own length. */
void fields_drop_for_next_hop(buffer *fields, const char *const *names)
{
    static const char *const hop_by_hop[] = {
        "Connection",        "Keep-Alive", "Proxy-Connection", "TE",
        "Transfer-Encoding", "Upgrade",    "Content-Length",   NULL};
    buffer named = {0};
    fields_join(fields, "Connection", &named);
    drop_all(fields, names, hop_by_hop, buffer_text(&named));
    buffer_clear(&named);
}

int64_t fields_body_length(const buffer *fields)
{
    const char *text;
    if (fields_find(fields, "Content-Length", &text) != 1 || !*text ||
        text[strspn(text, "0123456789")] || fields_find(fields, "Transfer-Encoding", NULL))
        return -1;
    return strtoll(text, NULL, 10);
}

bool is_token(const char *text)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~";
    return *text && !text[strspn(text, allowed)];
}
