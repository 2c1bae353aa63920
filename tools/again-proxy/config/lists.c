/* A list may come in several entries: a repeated flag, or the items of a list in the file. The
 * first entry of a layer replaces what lower layers gave, and the others add to it. */
#include "config/lists.h"

#include "flags.h"
#include "http/fields.h"
#include "http/grpc.h"
#include "route/work.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"

static const char separators[] = ", \t\r\n";

static void to_lower_case(char *text)
{
    for (; *text; text++)
        *text = (char)tolower((unsigned char)*text);
}

/* ---- Names ---- */

static span trimmed_value(const assignment *given)
{
    span trimmed = {.data = given->value};
    trimmed.size = trim_space(&trimmed.data);
    return trimmed;
}

/* The word none sets the field to `if_none`, so that a route can undo the top level. */
static bool set_name(const assignment *given, bool is_valid, const char *kind, const char *if_none)
{
    const char **text = given->field;
    span name = trimmed_value(given);
    if (!is_valid)
        return refuse_value(given->why, "%s needs one %s's name, or none", given->row->name, kind);
    if (is_word(given->value, "none")) {
        *text = if_none;
        return true;
    }
    *text = assignment_keep(given, name.data, name.size);
    return *text != NULL;
}

static bool parse_key_header(const assignment *given)
{
    return set_name(given, is_token(trimmed_value(given)), "header", "");
}

const value_kind key_header_kind = {parse_key_header, show_text, SINGLE};

static bool parse_caller_header(const assignment *given)
{
    return set_name(given, is_token(trimmed_value(given)), "header", NULL);
}

const value_kind caller_header_kind = {parse_caller_header, show_text, SINGLE};

static bool parse_scope_cookie(const assignment *given)
{
    return set_name(given, is_token(trimmed_value(given)), "cookie", NULL);
}

const value_kind scope_cookie_kind = {parse_scope_cookie, show_text, SINGLE};

/* A claim's name may be a URL, so only what looks like a list is refused. */
static bool parse_scope_claim(const assignment *given)
{
    span name = trimmed_value(given);
    return set_name(given, name.size > 0 && strcspn(name.data, separators) >= name.size, "claim",
                    NULL);
}

const value_kind scope_claim_kind = {parse_scope_claim, show_text, SINGLE};

/* ---- Lists of words ---- */

/* Checks a word, and adds it to the field. It may change the word to its usual spelling. */
typedef bool word_reader(const assignment *given, char *word);

/* For a field that is an array of texts, up to a NULL. */
static bool add_word(const assignment *given, const char *word)
{
    const char **words = given->field;
    size_t index = 0, most = given->row->size / sizeof *words - 1;
    while (words[index] && strcmp(words[index], word) != 0)
        index++;
    if (index == most)
        return refuse_value(given->why, "%s can list at most %zu", given->row->name, most);
    words[index] = word;
    return true;
}

static bool read_words(const assignment *given, word_reader *read_word)
{
    const char *name = given->row->name;
    if (given->is_first)
        memset(given->field, 0, given->row->size);
    if (!given->value || (given->is_alone && is_word(given->value, "none")))
        return true;
    char *rest, *copy = assignment_keep(given, given->value, strlen(given->value));
    if (!copy)
        return false;
    char *word = strtok_r(copy, separators, &rest);
    if (!word)
        return refuse_value(given->why, "%s needs a list, or none", name);
    for (; word; word = strtok_r(NULL, separators, &rest)) {
        if (is_word(word, "none"))
            return refuse_value(given->why, "%s cannot list none with others", name);
        if (!read_word(given, word))
            return false;
    }
    return true;
}

static void put_words(const shown *value, const char *if_empty)
{
    const char *const *names = value->field;
    show(value, names[0] ? names[0] : if_empty);
    for (size_t i = 1; names[0] && names[i]; i++)
        (void)fprintf(value->out, ",%s", names[i]);
}

static void show_words(const shown *value)
{
    put_words(value, "none");
}

/* Sorted and without repeats, so that however they are spelled, a caller has the same scope. */
static bool parse_scope_header(const assignment *given)
{
    const char **names = given->field;
    if (given->is_first)
        memset(names, 0, given->row->size);
    if (!given->value)
        return true;
    if (is_word(given->value, "none"))
        return given->is_alone ||
               refuse_value(given->why, "%s cannot list none with others", given->row->name);
    size_t count = 0, index = 0;
    while (names[count])
        count++;
    span trimmed = trimmed_value(given);
    if (!is_token(trimmed) || count == MOST_SCOPE_HEADERS)
        return refuse_value(given->why, "%s needs one header's name, and can be given %d times",
                            given->row->name, MOST_SCOPE_HEADERS);
    char *name = assignment_keep(given, trimmed.data, trimmed.size);
    if (!name)
        return false;
    to_lower_case(name);
    while (index < count && strcmp(names[index], name) < 0)
        index++;
    if (index < count && strcmp(names[index], name) == 0)
        return true;
    memmove(names + index + 1, names + index, (count - index) * sizeof *names);
    names[index] = name;
    return true;
}

static void show_scope_headers(const shown *value)
{
    put_words(value, "default");
}

const value_kind scope_header_kind = {parse_scope_header, show_scope_headers, LIST};

static bool read_key_method(const assignment *given, char *word)
{
    size_t size = 0;
    for (; isalpha((unsigned char)word[size]) || word[size] == '-'; size++)
        word[size] = (char)toupper((unsigned char)word[size]);
    if (word[size] || list_has_word("GET,HEAD,OPTIONS,TRACE,CONNECT", (span){word, size}))
        return refuse_value(given->why,
                            "%s needs methods that write, such as POST,PUT, or none; not \"%s\"",
                            given->row->name, word);
    return add_word(given, word);
}

static bool parse_key_methods(const assignment *given)
{
    given->rules->has_key_methods = true;
    return read_words(given, read_key_method);
}

const value_kind key_methods_kind = {parse_key_methods, show_words, LIST};

/* The word may end with a star. */
static bool covers(const char *word, const char *name)
{
    size_t size = strcspn(word, "*");
    return strncmp(word, name, size) == 0 && (word[size] || !name[size]);
}

static const char *find_credential(const char *word)
{
    for (size_t i = 0; i < CREDENTIAL_HEADERS; i++)
        if (covers(word, credential_headers[i]))
            return credential_headers[i];
    return covers(word, "cookie") ? "cookie" : NULL;
}

static bool read_ignored_header(const assignment *given, char *word)
{
    to_lower_case(word);
    const char *star = strchr(word, '*');
    if (!is_token(span_of(word)) || (star && (star == word || star[1])))
        return refuse_value(given->why,
                            "%s needs names of headers, such as X-Nonce or X-Debug-*, or none",
                            given->row->name);
    const char *credential = find_credential(word);
    if (credential)
        return refuse_value(given->why,
                            "%s cannot have %s, since one caller would get another's reply; "
                            "name something stable in scope-header or scope-cookie instead",
                            given->row->name, credential);
    return add_word(given, word);
}

static bool parse_ignore_headers(const assignment *given)
{
    return read_words(given, read_ignored_header);
}

const value_kind ignore_headers_kind = {parse_ignore_headers, show_words, LIST};

static bool read_network(const assignment *given, char *word)
{
    network_list *all = given->field;
    if (is_word(word, "private"))
        all->has_private = true;
    else if (is_word(word, "unix"))
        all->has_unix = true;
    else if (all->count == MOST_NETWORKS)
        return refuse_value(given->why, "%s can list at most %d", given->row->name, MOST_NETWORKS);
    else if (!network_read(word, &all->items[all->count++]))
        return refuse_value(given->why,
                            "%s needs addresses or networks, such as 192.0.2.0/24, or private, "
                            "unix or none; not \"%s\"",
                            given->row->name, word);
    return true;
}

static bool parse_networks(const assignment *given)
{
    return read_words(given, read_network);
}

static void show_networks(const shown *value)
{
    const network_list *all = value->field;
    bool has_word = all->has_private || all->has_unix;
    if (has_word || all->count == 0)
        show(value, all->has_private ? "private" : all->has_unix ? "unix" : "none");
    for (size_t i = 0; i < all->count; i++)
        (void)fprintf(value->out, "%s%s", i || has_word ? "," : "",
                      network_format(&all->items[i]).text);
}

const value_kind networks_kind = {parse_networks, show_networks, LIST};

/* ---- Origins of web pages ---- */

/* 0 if the text does not begin with a name, or with an IP address. */
static size_t host_size(const char *text)
{
    if (*text != '[')
        return strspn(text, LETTERS DIGITS "-._");
    size_t inside = strspn(text + 1, DIGITS "abcdef:.");
    return inside > 0 && text[inside + 1] == ']' ? inside + 2 : 0;
}

static long default_port(const char *text)
{
    if (strncmp(text, "https:", strlen("https:")) == 0)
        return 443;
    return strncmp(text, "http:", strlen("http:")) == 0 ? 80 : 0;
}

/* Rewrites scheme://host[:port] as a browser would send it: in lower case, and without a last slash
 * or a default port. False if the text has another form. */
static bool web_origin_normalize(char *text)
{
    char *end = strchr(text, '\0');
    to_lower_case(text);
    if (end > text && end[-1] == '/')
        end[-1] = '\0';
    char *scheme_end = text + strspn(text, LETTERS DIGITS "+-.");
    if (!islower((unsigned char)*text) || strncmp(scheme_end, "://", strlen("://")) != 0)
        return false;
    char *host = scheme_end + strlen("://"), *colon = host + host_size(host);
    if (colon == host || *colon != ':')
        return colon > host && !*colon;
    long port = strtol(colon + 1, &end, 10);
    if (colon[1] < '1' || colon[1] > '9' || *end || port > UINT16_MAX)
        return false;
    if (port == default_port(text))
        *colon = '\0';
    return true;
}

static bool read_cors_origin(const assignment *given, char *word)
{
    if (strcmp(word, "*") == 0 || web_origin_normalize(word))
        return add_word(given, word);
    return refuse_value(given->why,
                        "%s needs * or whole origins in ASCII, such as https://shop.example:8443, "
                        "with no path, user or wildcard",
                        given->row->name);
}

static bool parse_cors_origins(const assignment *given)
{
    return read_words(given, read_cors_origin);
}

const value_kind cors_origins_kind = {parse_cors_origins, show_words, LIST};

/* ---- Lists of statuses ---- */

/* Reads one item of a list, and returns what follows it, or NULL. */
typedef const char *item_reader(const assignment *given, const char *item);

static const char *read_status(const assignment *given, const char *text, int *out)
{
    char *end;
    long status = strtol(text, &end, 10);
    if (status < given->row->least || status > given->row->most)
        return NULL;
    *out = (int)status;
    return end;
}

static const char *add_status(const assignment *given, const char *item)
{
    int status;
    const char *end = read_status(given, item, &status);
    if (end)
        status_set_add(given->field, status);
    return end;
}

static bool read_items(const assignment *given, item_reader *read_item, const char *example)
{
    const setting *row = given->row;
    if (given->is_first)
        memset(given->field, 0, row->size);
    if (!given->value)
        return true;
    if (is_word(given->value, "none"))
        return given->is_alone ||
               refuse_value(given->why, "%s cannot list none with others", row->name);
    const char *at = given->value + strspn(given->value, separators);
    do {
        at = read_item(given, at);
        if (!at || !strchr(separators, *at))
            return refuse_value(given->why,
                                "%s needs statuses from %" PRId64 " to %" PRId64
                                ", such as %s, or none; not \"%s\"",
                                row->name, row->least, row->most, example, given->value);
        at += strspn(at, separators);
    } while (*at);
    return true;
}

/* Returns what goes before a further item. */
static const char *put_statuses(const shown *value, const status_set *set, bool has_ranges)
{
    const char *gap = "";
    for (int status = FIRST_STATUS; status <= LAST_STATUS; status++) {
        if (!status_set_has(set, status))
            continue;
        int first = status;
        while (has_ranges && status_set_has(set, status + 1))
            status++;
        (void)fprintf(value->out, "%s%d", gap, first);
        if (status > first)
            (void)fprintf(value->out, "-%d", status);
        gap = ",";
    }
    return gap;
}

static void show_statuses(const shown *value)
{
    if (!*put_statuses(value, value->field, false))
        show(value, "none");
}

static bool parse_resend_on(const assignment *given)
{
    return read_items(given, add_status, "429,503");
}

const value_kind resend_on_kind = {parse_resend_on, show_statuses, LIST};

/* Of several such flags, the last one counts. */
static bool parse_release_on(const assignment *given)
{
    assignment replacing = *given;
    if (!given->file)
        replacing.is_first = replacing.is_alone = true;
    given->rules->has_release_on = true;
    return read_items(&replacing, add_status, "429,503");
}

static void show_release_on(const shown *value)
{
    show_statuses(value);
    if (!value->rules->has_release_on && !status_set_has(value->field, STATUS_UNAVAILABLE))
        show(value, "  # and a 503 that asks for a retry");
}

const value_kind release_on_kind = {parse_release_on, show_release_on, LIST};

/* What follows `name` in `item`, or NULL. gRPC's languages differ in letter case, and in whether
 * they part the words. */
static const char *skip_grpc_name(const char *item, const char *name)
{
    for (; *name; name++) {
        if (*name == '_')
            item += *item == '_' || *item == '-' || *item == ' ';
        else if (toupper((unsigned char)*item++) != *name)
            return NULL;
    }
    return item;
}

/* NULL if it is none. Go spells CANCELLED with one L. */
static const char *add_grpc_status(retry_choice *choice, const char *item)
{
    for (int status = GRPC_CANCELLED; status < GRPC_STATUSES; status++) {
        const char *rest = skip_grpc_name(item, again_grpc_status_name(status));
        if (rest || (status == GRPC_CANCELLED && (rest = skip_grpc_name(item, "CANCELED")))) {
            choice->grpc_statuses |= UINT32_C(1) << status;
            return rest;
        }
    }
    return NULL;
}

static const char *add_retry_cause(const assignment *given, const char *item)
{
    retry_choice *choice = given->field;
    const char *after_name = add_grpc_status(choice, item);
    if (after_name)
        return after_name;
    bool is_timeout = strncasecmp(item, "timeout", strlen("timeout")) == 0;
    if (is_timeout || strncasecmp(item, "reset", strlen("reset")) == 0) {
        *(is_timeout ? &choice->timeout : &choice->reset) = true;
        return item + strlen(is_timeout ? "timeout" : "reset");
    }
    int first = (*item - '0') * 100, last = first + 99;
    const char *end;
    if (first >= given->row->least && last <= given->row->most &&
        strncasecmp(item + 1, "xx", 2) == 0) {
        end = item + strlen("5xx");
    } else if ((end = read_status(given, item, &first))) {
        const char *dash = end + strspn(end, " ");
        last = first;
        end = *dash == '-' ? read_status(given, dash + 1, &last) : end;
    }
    if (!end || last < first)
        return NULL;
    for (int status = first; status <= last; status++)
        status_set_add(&choice->statuses, status);
    return end;
}

static bool parse_retry_on(const assignment *given)
{
    bool is_read =
        read_items(given, add_retry_cause, "429,502-504,5xx; timeout, reset, UNAVAILABLE");
    given->rules->retry_on.is_set = true;
    return is_read;
}

static void show_retry_on(const shown *value)
{
    const retry_choice *choice = value->field;
    const char *gap = put_statuses(value, &choice->statuses, true);
    for (int status = 1; again_grpc_status_name(status); status++) {
        if (choice->grpc_statuses & UINT32_C(1) << status) {
            (void)fprintf(value->out, "%s%s", gap, again_grpc_status_name(status));
            gap = ",";
        }
    }
    if (choice->timeout)
        (void)fprintf(value->out, "%stimeout", gap);
    if (choice->reset)
        (void)fprintf(value->out, "%sreset", choice->timeout ? "," : gap);
    if (!*gap && !choice->timeout && !choice->reset)
        show(value, choice->is_set ? "none" : "default");
}

const value_kind retry_on_kind = {parse_retry_on, show_retry_on, LIST};
