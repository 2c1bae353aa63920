#include "config/environment.h"

#include "config/secrets.h"
#include "config/table.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "AGAIN_PROXY_"
enum { NAME_SIZE = 128, LONGEST_SHORT_NAME = 5 };

typedef struct name_text {
    char text[NAME_SIZE];
} name_text;

static name_text variable_for(const setting *row)
{
    name_text name;
    (void)snprintf(name.text, sizeof name.text, PREFIX "%s", row->name);
    for (char *at = name.text; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    return name;
}

/* For each Service, Kubernetes sets NAME_SERVICE_HOST, NAME_SERVICE_PORT, NAME_PORT=tcp://... and
 * NAME_PORT_80_TCP, some with endings. NAME_PORT goes by its value, since a Service called
 * again-proxy-reuse gives AGAIN_PROXY_REUSE_PORT. */
static bool is_from_kubernetes(const char *name, const char *value)
{
    static const char *const forms[] = {"*_SERVICE_HOST",     "*_SERVICE_PORT",
                                        "*_SERVICE_PORT_*",   "*_PORT_[0-9]*_TCP*",
                                        "*_PORT_[0-9]*_UDP*", "*_PORT_[0-9]*_SCTP*"};
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (fnmatch(forms[i], name, 0) == 0)
            return true;
    return fnmatch("*_PORT", name, 0) == 0 && fnmatch("*p://*", value, 0) == 0;
}

/* The setting that the name spells or nearly spells, or NULL. */
static const setting *find_nearest(const char *name)
{
    name_text plain = {0};
    for (size_t i = 0; name[i]; i++)
        plain.text[i] = (char)(name[i] == '_' ? '-' : tolower((unsigned char)name[i]));
    const setting *best = NULL;
    size_t least = SIZE_MAX;
    for (const setting *row = setting_table; row->name; row++) {
        size_t distance = edit_distance(plain.text + strlen(PREFIX), row->name);
        if (distance < least && distance <= (strlen(row->name) > LONGEST_SHORT_NAME ? 2U : 1U)) {
            least = distance;
            best = row;
        }
    }
    return best;
}

/* A list gets an entry for each item, as in the file. Upstreams are split by their own parser,
 * since a URL may hold a comma. */
static bool add_entries(entry_list *list, settings *owner, entry added, const char *value)
{
    bool is_split = added.row->kind->shape == LIST && added.row->kind != &origins_kind;
    do {
        size_t whole = trim_space(&value), size = is_split ? strcspn(value, ",\n") : whole;
        const char *rest = value + size;
        while (size > 0 && isspace((unsigned char)value[size - 1]))
            size--;
        if (!(added.value = settings_keep(owner, value, size)) || !entry_add(list, owner, added))
            return false;
        value = rest + strspn(rest, ", \t\r\n\v\f");
    } while (*value);
    return true;
}

static bool read_variable(entry_list *list, settings *owner, const char *text, bool warns,
                          char *why)
{
    name_text name;
    size_t size = strcspn(text, "=");
    (void)snprintf(name.text, sizeof name.text, "%.*s", (int)size, text);
    const char *value = text + size + (text[size] == '=');
    /* Templates leave a variable empty where they mean to leave it out. */
    if (trim_space(&value) == 0 || is_from_kubernetes(name.text, value))
        return true;
    const setting *row = find_nearest(name.text);
    if (!row && warns)
        say("%s is not a setting; see again-proxy --help", name.text);
    if (!row)
        return true;
    if (strcmp(variable_for(row).text, name.text) != 0)
        return refuse_value(why, "unknown variable %s; the nearest is %s", name.text,
                            variable_for(row).text);
    const char *secret = misplaced_secret(row, value);
    if (secret)
        return refuse_value(why, "%s seems to hold %s", name.text, secret);
    entry added = {.row = row, .variable = settings_keep(owner, name.text, size)};
    return (added.variable && add_entries(list, owner, added, value)) ||
           refuse_value(why, "out of memory");
}

bool environment_read(settings *owner, bool warns, char *why)
{
    entry_list list = {0};
    for (char **one = environ; *one; one++)
        if (strncasecmp(*one, PREFIX, strlen(PREFIX)) == 0 &&
            !read_variable(&list, owner, *one, warns, why))
            return false;
    owner->variables = list.first;
    return true;
}
