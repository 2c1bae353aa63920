#include "config/expand.h"

#include "flags.h"
#include "net/buffer.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 128, LARGEST_TOTAL = 4 << 20, LONGEST_LIST_OF_NAMES = 256 };

static size_t name_size(const char *text)
{
    size_t size = 0;
    while (isalnum((unsigned char)text[size]) || text[size] == '_')
        size++;
    return isdigit((unsigned char)*text) ? 0 : size;
}

static bool note_variable(expansion *self, const char *name)
{
    char names[LONGEST_LIST_OF_NAMES + LONGEST_NAME + sizeof ", ${}"];
    const char *earlier = self->variables ? self->variables : "";
    if (strlen(earlier) > LONGEST_LIST_OF_NAMES)
        return true;
    int size = snprintf(names, sizeof names, "%s%s${%s}", earlier, *earlier ? ", " : "", name);
    self->total_size += (size_t)size;
    self->variables = settings_keep(self->owner, names, (size_t)size);
    return self->variables != NULL;
}

/* `text` is what follows a ${. Returns what follows the }, or NULL after a message. */
static const char *add_variable(expansion *self, const char *text, buffer *out, char *why)
{
    char name[LONGEST_NAME + 1] = "";
    size_t size = name_size(text);
    if (size == 0 || size > LONGEST_NAME || text[size] != '}') {
        refuse_value(why, "write a variable as ${NAME}, with only letters, digits and '_' in the "
                          "braces; write $${ for a plain ${");
        return NULL;
    }
    const char *value = getenv(memcpy(name, text, size));
    if (!value) {
        refuse_value(why, "the variable %s is not set", name);
        return NULL;
    }
    /* A value that was made from a file often ends with a line feed. */
    size_t value_size = trim_space(&value);
    buffer_add(out, value, value_size);
    out->has_failed |= !note_variable(self, name);
    return text + size + 1;
}

const char *expand_variables(expansion *self, const char *text, char *why)
{
    if (!strstr(text, "${"))
        return text;
    buffer out = {0};
    while (text && *text && self->total_size + out.size <= LARGEST_TOTAL) {
        bool is_escaped = strncmp(text, "$${", 3) == 0;
        if (strncmp(text, "${", 2) == 0) {
            text = add_variable(self, text + 2, &out, why);
        } else {
            buffer_add(&out, text + is_escaped, is_escaped ? 2 : 1);
            text += is_escaped ? 3 : 1;
        }
    }
    const char *kept = NULL;
    self->total_size += out.size;
    if (text && self->total_size > LARGEST_TOTAL)
        refuse_value(why, "the values with variables can have at most %d bytes", LARGEST_TOTAL);
    else if (text && (out.has_failed ||
                      !(kept = settings_keep(self->owner, out.size ? out.data : "", out.size))))
        refuse_value(why, "out of memory");
    buffer_clear(&out);
    return kept;
}
