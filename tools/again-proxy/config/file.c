/* The file has a fixed form: a mapping of settings, in which `routes` is a list of such mappings,
 * and a value is text or one flat list or mapping. `services` is a list of mappings like the top
 * level's. Each function below reads one of those, starting at its first event and ending at its
 * last. Anything nested deeper is refused as it opens. */
#include "config/file.h"

#include "config/expand.h"
#include "config/secrets.h"
#include "config/table.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <yaml.h>

enum { LONGEST_KEY = 40, LONGEST_VALUE = 1 << 16 };

/* The keys that give the file its form, and are no flags. */
static const value_kind patterns_kind = {.shape = LIST};
static const setting routes_key = {.name = "routes"},
                     name_key = {.name = "name", .kind = &text_kind},
                     match_key = {.name = "match", .kind = &patterns_kind},
                     match_header_key = {.name = "match-header", .kind = &text_kind},
                     services_key = {.name = "services"},
                     host_key = {.name = "host", .kind = &patterns_kind},
                     inbound_key = {.name = "inbound", .kind = &switch_kind},
                     key_space_key = {.name = "key-space", .kind = &text_kind};
static const setting *const form_keys[] = {&routes_key,       &name_key,     &match_key,
                                           &match_header_key, &services_key, &host_key,
                                           &inbound_key,      &key_space_key};

typedef enum key_place { AT_TOP_LEVEL, IN_SERVICE, IN_ROUTE } key_place;

typedef struct reading {
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    const char *path, *text;
    size_t size;
    char *why;
    settings *owner;
    config_file *file;                 /* or the service that is being read */
    size_t route_count, pattern_count; /* of all services */
    expansion expansion;
} reading;

/* A key, and where its entries go. */
typedef struct key {
    const setting *row;
    size_t line;
    entry_list *entries;
} key;

#define REFUSE(self, line, ...) refuse_line((self)->why, (self)->path, line, __VA_ARGS__)
#define REFUSE_HERE(self, ...) REFUSE(self, current_line(self), __VA_ARGS__)

bool entry_add(entry_list *list, settings *owner, entry added)
{
    entry *copy = settings_allocate(owner, sizeof *copy);
    if (!copy)
        return false;
    *copy = added;
    copy->next = NULL;
    *(list->last ? &list->last->next : &list->first) = copy;
    list->last = copy;
    return true;
}

const entry *entry_find(const entry *first, const char *name)
{
    const entry *found = NULL;
    for (const entry *one = first; one; one = one->next)
        if (strcmp(one->row->name, name) == 0)
            found = one;
    return found;
}

static const char about_stars[] =
    "an unquoted * begins a YAML alias, and aliases are not supported; put a pattern that begins "
    "with * in quotes, and settings that routes share at the top level";

bool refuse_line(char *why, const char *path, size_t line, const char *format, ...)
{
    char cause[WHY_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return refuse_value(why, "%s:%zu: %s", path, line, cause);
}

bool refuse_entry(char *why, const char *path, const entry *given, char *cause)
{
    if (!given->variable)
        return given->line ? refuse_line(why, path, given->line, "%s", cause)
                           : refuse_value(why, "--%s", cause);
    hide_quoted_value(cause, given->value);
    return given->line ? refuse_line(why, path, given->line, "with %s, %s", given->variable, cause)
                       : refuse_value(why, "%s: %s", given->variable, cause);
}

/* ---- libyaml's events, one at a time ---- */

static size_t current_line(const reading *self)
{
    return self->event.start_mark.line + 1;
}

/* A scalar's text, or NULL for any other event. */
static const char *current_text(const reading *self)
{
    bool is_scalar = self->event.type == YAML_SCALAR_EVENT;
    return is_scalar ? (const char *)self->event.data.scalar.value : NULL;
}

static bool is_at_null(const reading *self)
{
    const char *text = current_text(self);
    return text && (is_word(text, "") || (self->event.data.scalar.plain_implicit &&
                                          (is_word(text, "~") || is_word(text, "null"))));
}

static bool is_at(const reading *self, yaml_event_type_t type)
{
    return self->event.type == type;
}

/* For a wrong byte libyaml gives only an offset. */
static bool refuse_encoding(const reading *self)
{
    size_t line = 1;
    for (size_t i = 0; i < self->parser.problem_offset && i < self->size; i++)
        line += self->text[i] == '\n';
    return REFUSE(self, line, "%s; save the file as plain text in UTF-8", self->parser.problem);
}

/* libyaml's own words quote nothing from the file, so they hold no password. */
static bool refuse_syntax(const reading *self)
{
    const yaml_parser_t *parser = &self->parser;
    size_t line = parser->problem_mark.line + 1, start = parser->context_mark.line + 1;
    if (parser->error == YAML_MEMORY_ERROR || !parser->problem)
        return refuse_value(self->why, "out of memory");
    if (parser->error == YAML_READER_ERROR)
        return refuse_encoding(self);
    if (parser->context && strstr(parser->context, "an alias"))
        return REFUSE(self, line, "%s", about_stars);
    const char *hint = "";
    if (strstr(parser->problem, "cannot start any token"))
        hint = "; indent with spaces, not tabs, and quote a value that begins with % @ or `";
    else if (strstr(parser->problem, "mapping values are not allowed"))
        hint = "; check the indentation, and that each key's colon has a space after it; put a "
               "value that has a colon and a space in quotes";
    else if (strstr(parser->problem, "expected ','"))
        hint = "; inside [ ] or { }, put a ${NAME} in quotes";
    if (parser->context && start != line)
        return REFUSE(self, line, "%s, %s that began on line %zu%s", parser->problem,
                      parser->context, start, hint);
    return REFUSE(self, line, "%s%s", parser->problem, hint);
}

static const char *unsupported(const yaml_event_t *event)
{
    static const char standard[] = "tag:yaml.org,";
    if (event->type == YAML_ALIAS_EVENT)
        return about_stars;
    if (event->type != YAML_SCALAR_EVENT)
        return NULL;
    const char *tag = (const char *)event->data.scalar.tag;
    if (tag && strncmp(tag, standard, strlen(standard)) != 0)
        return "an unquoted ! begins a YAML tag, and tags are not supported";
    if (memchr(event->data.scalar.value, '\0', event->data.scalar.length))
        return "text cannot hold a NUL";
    return NULL;
}

/* It refuses aliases, tags of the file's own, and text with a NUL. */
static bool next_event(reading *self)
{
    yaml_event_delete(&self->event);
    if (!yaml_parser_parse(&self->parser, &self->event))
        return refuse_syntax(self);
    const char *mistake = unsupported(&self->event);
    return !mistake || REFUSE_HERE(self, "%s", mistake);
}

/* ---- Values ---- */

static bool add_entry(reading *self, const key *to, const char *text, size_t size)
{
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    entry added = {.row = to->row, .line = text ? current_line(self) : to->line};
    added.variable = self->expansion.variables;
    added.value = text ? settings_keep(self->owner, text, size) : NULL;
    if ((text && !added.value) || !entry_add(to->entries, self->owner, added))
        return refuse_value(self->why, "out of memory");
    self->file->pattern_count += to->row == &match_key;
    if (to->row == &match_key && ++self->pattern_count > MOST_PATTERNS)
        return REFUSE_HERE(self, "a file can have at most %d patterns", MOST_PATTERNS);
    return true;
}

/* The current scalar with its variables filled in and without its leading space, or NULL after a
 * message. */
static const char *take_text(reading *self, const key *of)
{
    const char *name = of->row->name, *text = current_text(self), *secret;
    char cause[WHY_SIZE];
    if (!text)
        REFUSE_HERE(self, "%s is nested too deeply: its items must be plain text", name);
    else if (is_at_null(self))
        REFUSE(self, of->line, "%s has no value; give it one or leave it out", name);
    else if (!(text = expand_variables(&self->expansion, text, cause)))
        REFUSE_HERE(self, "%s: %s", name, cause);
    else if (trim_space(&text) > LONGEST_VALUE)
        REFUSE_HERE(self, "a value can have at most %d bytes", LONGEST_VALUE);
    else if (!*text && self->expansion.variables)
        REFUSE_HERE(self, "%s has no value, since %s is empty", name, self->expansion.variables);
    /* A slip in the indentation can join the store's line to a value that a message would quote. */
    else if ((secret = misplaced_secret(of->row, text)))
        REFUSE_HERE(self, "%s seems to hold %s; check the keys and indentation", name, secret);
    else
        return text;
    return NULL;
}

static bool read_scalar(reading *self, const key *of)
{
    const char *text = take_text(self, of);
    if (!text)
        return false;
    if (of->row->kind->shape != LIST)
        return add_entry(self, of, text, strlen(text));
    static const char separators[] = ", \t\r\n";
    if (!text[strspn(text, separators)])
        return REFUSE_HERE(self, "%s has nothing but commas", of->row->name);
    while (*(text += strspn(text, separators))) {
        size_t size = strcspn(text, ",\n");
        if (!add_entry(self, of, text, size))
            return false;
        text += size;
    }
    return true;
}

static bool read_list(reading *self, const key *of)
{
    for (bool is_empty = true; next_event(self); is_empty = false) {
        if (is_at(self, YAML_SEQUENCE_END_EVENT))
            return !is_empty || add_entry(self, of, NULL, 0);
        if (!read_scalar(self, of))
            return false;
    }
    return false;
}

/* {a: 1, b: 2} and [a=1, b=2] both become the text a=1,b=2. */
static bool read_pairs(reading *self, const key *of)
{
    bool is_mapping = is_at(self, YAML_MAPPING_START_EVENT);
    char joined[WHY_SIZE] = "";
    size_t size = 0;
    for (size_t count = 0; next_event(self); count++) {
        if (is_at(self, YAML_MAPPING_END_EVENT) || is_at(self, YAML_SEQUENCE_END_EVENT)) {
            if (!add_entry(self, of, joined, size))
                return false;
            of->entries->last->line = of->line;
            return true;
        }
        const char *text = take_text(self, of), *separator = is_mapping && count % 2 ? "=" : ",";
        if (!text)
            return false;
        size += (size_t)snprintf(joined + size, sizeof joined - size, "%s%s",
                                 count ? separator : "", text);
        if (size >= sizeof joined)
            return REFUSE_HERE(self, "%s can have at most %zu bytes", of->row->name,
                               sizeof joined - 1);
    }
    return false;
}

static bool read_value(reading *self, const key *of)
{
    self->expansion.variables = NULL;
    if (is_at(self, YAML_SCALAR_EVENT))
        return read_scalar(self, of);
    if (of->row->kind->shape == PAIRS)
        return read_pairs(self, of);
    if (of->row->kind->shape == LIST && is_at(self, YAML_SEQUENCE_START_EVENT))
        return read_list(self, of);
    if (of->row == &match_header_key)
        return REFUSE(self, of->line,
                      "match-header takes one text, as in \"X-Job: nightly*\" with its quotes");
    if (is_at(self, YAML_SEQUENCE_START_EVENT))
        return REFUSE(self, of->line, "%s takes one value, not a list%s", of->row->name,
                      of->row->kind == &address_kind ? "; put an IPv6 address in quotes" : "");
    return REFUSE(self, of->line, "%s takes %s, and no keys can be nested in it", of->row->name,
                  of->row->kind->shape == LIST ? "a list" : "one value");
}

/* ---- Keys ---- */

size_t edit_distance(const char *a, const char *b)
{
    size_t cost[LONGEST_KEY + 1][LONGEST_KEY + 1] = {{0}};
    size_t a_size = strnlen(a, LONGEST_KEY), b_size = strnlen(b, LONGEST_KEY);
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            size_t least = i && j ? cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]) : i + j;
            if (i && cost[i - 1][j] < least)
                least = cost[i - 1][j] + 1;
            if (j && cost[i][j - 1] < least)
                least = cost[i][j - 1] + 1;
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] &&
                cost[i - 2][j - 2] < least)
                least = cost[i - 2][j - 2] + 1;
            cost[i][j] = least;
        }
    }
    return cost[a_size][b_size];
}

static const setting *closer_match(const char *name, const setting *best, const setting *other)
{
    return edit_distance(name, other->name) < edit_distance(name, best->name) ? other : best;
}

static const setting *closest_key(const char *name)
{
    const setting *best = form_keys[0];
    for (size_t i = 1; i < COUNT_OF(form_keys); i++)
        best = closer_match(name, best, form_keys[i]);
    for (const setting *row = setting_table; row->name; row++)
        best = closer_match(name, best, row);
    return best;
}

/* The row for the current key, or NULL after a message. */
static const setting *find_key(reading *self)
{
    const char *text = current_text(self);
    if (!text || strcmp(text, "<<") == 0) {
        REFUSE_HERE(self, "a key must be a setting's name; settings that routes share go at the "
                          "top level");
        return NULL;
    }
    /* The name ends at any odd character, so that no part of a value is quoted. */
    char name[LONGEST_KEY + 1] = "";
    size_t size = 0;
    for (; size < LONGEST_KEY && text[size]; size++) {
        int letter = tolower((unsigned char)text[size]);
        if (!isalnum(letter) && !strchr("-_ .", letter))
            break;
        name[size] = (char)(letter == '_' ? '-' : letter);
    }
    const setting *row = setting_find(name);
    if (!row)
        row = closest_key(name);
    if (!text[size] && strcmp(row->name, name) == 0)
        return row;
    REFUSE_HERE(self, "unknown key \"%.*s%s\"; the nearest is %s", (int)size, text,
                text[size] ? "..." : "", row->name);
    return NULL;
}

static bool is_services_own(const setting *row)
{
    return row == &name_key || row == &host_key || row == &inbound_key || row == &key_space_key;
}

static const char *misplacement(const setting *row, key_place place)
{
    if (row == &match_key || row == &match_header_key || (row == &name_key && place != IN_SERVICE))
        return place == IN_ROUTE ? NULL : "belongs in a route, under routes";
    if (is_services_own(row))
        return place == IN_SERVICE ? NULL : "belongs in a service, under services";
    if (row->level == FOR_COMMAND_LINE)
        return "can only be a flag";
    if (place == IN_ROUTE && row->level == FOR_PROXY)
        return "is for the whole proxy, so it belongs at the top level, not in a route";
    if (place == IN_SERVICE && (row == &services_key || setting_is_for_process(row)))
        return "is for the whole proxy, so it belongs at the top level, not in a service";
    return NULL;
}

/* The keys that one mapping has had. Each is there once. */
typedef struct seen_keys {
    key keys[MOST_FLAGS + COUNT_OF(form_keys)];
    size_t count;
} seen_keys;

/* Moves from a key to the start of its value. NULL after a message. */
static key *take_key(reading *self, seen_keys *seen, key_place place)
{
    const setting *row = find_key(self);
    if (!row)
        return NULL;
    const char *mistake = misplacement(row, place);
    if (mistake) {
        REFUSE_HERE(self, "%s %s", row->name, mistake);
        return NULL;
    }
    for (const key *earlier = seen->keys; earlier < seen->keys + seen->count; earlier++) {
        if (earlier->row == row) {
            REFUSE_HERE(self, "%s is repeated from line %zu; keep one", row->name, earlier->line);
            return NULL;
        }
    }
    key *taken = &seen->keys[seen->count++];
    *taken = (key){.row = row, .line = current_line(self)};
    return next_event(self) ? taken : NULL;
}

/* ---- The whole ---- */

static bool read_route(reading *self, file_route *out)
{
    seen_keys seen = {0};
    out->line = current_line(self);
    while (next_event(self)) {
        if (is_at(self, YAML_MAPPING_END_EVENT))
            return true;
        key *next = take_key(self, &seen, IN_ROUTE);
        if (!next)
            return false;
        next->entries = next->row == &name_key           ? &out->name
                        : next->row == &match_key        ? &out->patterns
                        : next->row == &match_header_key ? &out->header
                                                         : &out->entries;
        if (!read_value(self, next))
            return false;
    }
    return false;
}

static bool read_routes(reading *self)
{
    static const char form[] = "routes must be a list, with each route's keys after a dash, as in "
                               "\"- name: search\"";
    if (!is_at(self, YAML_SEQUENCE_START_EVENT))
        return is_at_null(self) || REFUSE_HERE(self, "%s", form);
    for (file_route **end = &self->file->routes; next_event(self); end = &(*end)->next) {
        if (is_at(self, YAML_SEQUENCE_END_EVENT))
            return true;
        if (!is_at(self, YAML_MAPPING_START_EVENT))
            return REFUSE_HERE(self, "%s", form);
        self->file->route_count++;
        if (++self->route_count > MOST_ROUTES)
            return REFUSE_HERE(self, "a file can have at most %d routes", MOST_ROUTES);
        *end = settings_allocate(self->owner, sizeof **end);
        if (!*end)
            return refuse_value(self->why, "out of memory");
        if (!read_route(self, *end))
            return false;
    }
    return false;
}

static bool read_service(reading *self)
{
    seen_keys seen = {0};
    self->file->line = current_line(self);
    while (next_event(self)) {
        if (is_at(self, YAML_MAPPING_END_EVENT))
            return true;
        key *next = take_key(self, &seen, IN_SERVICE);
        if (!next)
            return false;
        next->entries = is_services_own(next->row) ? &self->file->own : &self->file->top_level;
        if (!(next->row == &routes_key ? read_routes(self) : read_value(self, next)))
            return false;
    }
    return false;
}

static bool read_services(reading *self)
{
    static const char form[] = "services must be a list of at least one, with each service's keys "
                               "after a dash, as in \"- name: shop\"";
    config_file *whole = self->file;
    if (!is_at(self, YAML_SEQUENCE_START_EVENT))
        return REFUSE_HERE(self, "%s", form);
    for (config_file **end = &whole->services; next_event(self); end = &(*end)->next) {
        self->file = whole;
        if (is_at(self, YAML_SEQUENCE_END_EVENT) && whole->services)
            return true;
        if (!is_at(self, YAML_MAPPING_START_EVENT))
            return REFUSE_HERE(self, "%s", form);
        if (++whole->service_count > MOST_SERVICES)
            return REFUSE_HERE(self, "a file can have at most %d services", MOST_SERVICES);
        self->file = *end = settings_allocate(self->owner, sizeof **end);
        if (!*end)
            return refuse_value(self->why, "out of memory");
        if (!read_service(self))
            return false;
    }
    return false;
}

static bool read_top_level(reading *self)
{
    seen_keys seen = {0};
    if (!is_at(self, YAML_MAPPING_START_EVENT))
        return REFUSE_HERE(self,
                           "expected settings such as \"timeout: 10s\", with a colon and a plain "
                           "space after each key");
    while (next_event(self)) {
        if (is_at(self, YAML_MAPPING_END_EVENT))
            return true;
        key *next = take_key(self, &seen, AT_TOP_LEVEL);
        if (!next)
            return false;
        next->entries = &self->file->top_level;
        if (!(next->row == &routes_key     ? read_routes(self)
              : next->row == &services_key ? read_services(self)
                                           : read_value(self, next)))
            return false;
    }
    return false;
}

/* Empty documents, as after a stray "---", do no harm. */
static bool read_documents(reading *self)
{
    bool has_settings = false;
    while (next_event(self)) {
        if (is_at(self, YAML_STREAM_END_EVENT))
            return true;
        if (is_at(self, YAML_STREAM_START_EVENT) || is_at(self, YAML_DOCUMENT_START_EVENT) ||
            is_at(self, YAML_DOCUMENT_END_EVENT) || is_at_null(self))
            continue;
        if (has_settings)
            return REFUSE_HERE(self, "a second document begins here; remove the --- above it");
        has_settings = true;
        if (!read_top_level(self))
            return false;
    }
    return false;
}

bool config_file_parse(const char *path, const char *text, size_t size, settings *owner,
                       config_file *out, char *why)
{
    *out = (config_file){0};
    if (size > LARGEST_FILE)
        return refuse_value(why, "%s: a file can have at most %d bytes", path, LARGEST_FILE);
    reading self = {
        .path = path, .text = text, .size = size, .why = why, .owner = owner, .file = out};
    self.expansion.owner = owner;
    if (!yaml_parser_initialize(&self.parser))
        return refuse_value(why, "out of memory");
    yaml_parser_set_input_string(&self.parser, (const unsigned char *)text, size);
    bool is_read = read_documents(&self);
    yaml_event_delete(&self.event);
    yaml_parser_delete(&self.parser);
    /* A file that is being rewritten is empty for a moment, and must not drop every route. */
    if (is_read && !out->top_level.first && !out->routes && !out->services)
        return refuse_value(why, "%s: the file has no settings; was it cut short?", path);
    return is_read;
}

/* Reads up to a byte past the limit. Returns NULL, or why it could not. */
static const char *read_whole(int file, char *text, size_t *size)
{
    struct stat facts;
    if (file < 0 || !text || fstat(file, &facts) != 0)
        return strerror(errno);
    /* A pipe would be empty at the first reload, which would then drop every route. */
    if (!S_ISREG(facts.st_mode))
        return "it is not a regular file";
    ssize_t count;
    while ((count = read(file, text + *size, LARGEST_FILE + 1 - *size)) > 0)
        *size += (size_t)count;
    return count < 0 ? strerror(errno) : NULL;
}

bool config_file_read(const char *path, settings *owner, config_file *out, char *why)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char *text = file < 0 ? NULL : malloc(LARGEST_FILE + 1);
    size_t size = 0;
    const char *cause = read_whole(file, text, &size);
    bool is_read = cause ? refuse_value(why, "cannot read %s: %s", path, cause)
                         : config_file_parse(path, text, size, owner, out, why);
    free(text);
    if (file >= 0)
        close(file);
    return is_read;
}
