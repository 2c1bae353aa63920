/* Each kind of value has a function that reads it and one that shows it, for --check. */
#include "config/values.h"

#include "flags.h"
#include "store.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

char *assignment_keep(const assignment *given, const char *text, size_t size)
{
    char *copy = settings_keep(given->owner, text, size);
    if (!copy)
        refuse_value(given->why, "%s: out of memory", given->row->name);
    return copy;
}

/* ---- Switches, numbers and text ---- */

static bool read_truth(const char *value, bool *out)
{
    char unused[WHY_SIZE];
    int index;
    if (!read_choice("", value, "true|false|yes|no|on|off|y|n|1|0", &index, unused))
        return false;
    *out = index % 2 == 0;
    return true;
}

static bool parse_switch(const assignment *given)
{
    return read_truth(given->value ? given->value : "true", given->field) ||
           refuse_value(given->why, "%s needs true or false, not \"%s\"", given->row->name,
                        given->value);
}

static void show_switch(const shown *value)
{
    show(value, *(const bool *)value->field ? "true" : "false");
}

const value_kind switch_kind = {parse_switch, show_switch, SINGLE};

static bool parse_auto_switch(const assignment *given)
{
    auto_switch *mode = given->field;
    bool is_on = true;
    if (given->value && is_word(given->value, "auto"))
        *mode = SWITCH_AUTO;
    else if (!given->value || read_truth(given->value, &is_on))
        *mode = is_on ? SWITCH_ON : SWITCH_OFF;
    else
        return refuse_value(given->why, "%s needs one of auto|on|off, not \"%s\"", given->row->name,
                            given->value);
    return true;
}

static void show_auto_switch(const shown *value)
{
    auto_switch mode = *(const auto_switch *)value->field;
    show(value, mode == SWITCH_AUTO ? "auto" : mode == SWITCH_ON ? "on" : "off");
}

const value_kind auto_switch_kind = {parse_auto_switch, show_auto_switch, SINGLE};

static bool parse_protocol(const assignment *given)
{
    static const struct {
        const char *word;
        protocol_choice choice;
    } spellings[] = {{"auto", PROTOCOL_AUTO},     {"http1", PROTOCOL_HTTP1},
                     {"http1.1", PROTOCOL_HTTP1}, {"http/1.1", PROTOCOL_HTTP1},
                     {"http2", PROTOCOL_HTTP2},   {"http/2", PROTOCOL_HTTP2},
                     {"h2", PROTOCOL_HTTP2},      {"h2c", PROTOCOL_HTTP2}};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        if (is_word(given->value, spellings[i].word)) {
            *(protocol_choice *)given->field = spellings[i].choice;
            return true;
        }
    }
    return refuse_value(given->why, "%s needs one of auto|http1|http2, not \"%s\"",
                        given->row->name, given->value);
}

static void show_protocol(const shown *value)
{
    static const char *const names[] = {
        [PROTOCOL_AUTO] = "auto", [PROTOCOL_HTTP1] = "http1", [PROTOCOL_HTTP2] = "http2"};
    show(value, names[*(const protocol_choice *)value->field]);
}

const value_kind protocol_kind = {parse_protocol, show_protocol, SINGLE};

static bool parse_count(const assignment *given)
{
    const setting *row = given->row;
    uint64_t count;
    if (!read_number(row->name, given->value, (uint64_t)row->least, (uint64_t)row->most, &count,
                     given->why))
        return false;
    *(unsigned *)given->field = (unsigned)count;
    return true;
}

static void show_count(const shown *value)
{
    (void)fprintf(value->out, "%u", *(const unsigned *)value->field);
}

const value_kind count_kind = {parse_count, show_count, SINGLE};

static bool parse_duration(const assignment *given)
{
    const setting *row = given->row;
    return read_duration(row->name, given->value, row->least, row->most, given->field, given->why);
}

static void show_duration(const shown *value)
{
    show(value, duration_text(*(const again_ns *)value->field).text);
}

const value_kind duration_kind = {parse_duration, show_duration, SINGLE};

/* A bare number is seconds, which is not what someone who thinks in days would mean. */
static bool parse_duration_with_unit(const assignment *given)
{
    if (!given->value[strspn(given->value, "0123456789. \t\r\n")])
        return refuse_value(given->why, "%s needs a unit, as in 30d or 48h", given->row->name);
    return parse_duration(given);
}

const value_kind duration_with_unit_kind = {parse_duration_with_unit, show_duration, SINGLE};

static bool read_size_in_range(const assignment *given, int64_t *size)
{
    const setting *row = given->row;
    if (!read_size(row->name, given->value, size, given->why))
        return false;
    if (*size >= row->least && *size <= row->most)
        return true;
    if (row->most == INT64_MAX)
        return refuse_value(given->why, "%s must be at least %" PRId64 "K", row->name,
                            row->least >> 10);
    return refuse_value(given->why, "%s must be from %" PRId64 "K to %" PRId64 "K", row->name,
                        row->least >> 10, row->most >> 10);
}

static void put_size(const shown *value, int64_t size)
{
    static const char *const units[] = {"", "K", "M", "G", "T"};
    size_t unit = 0;
    for (; size && size % 1024 == 0 && unit + 1 < COUNT_OF(units); unit++)
        size /= 1024;
    if (size == INT64_MAX)
        show(value, "unlimited");
    else
        (void)fprintf(value->out, "%" PRId64 "%s", size, units[unit]);
}

static bool parse_size(const assignment *given)
{
    return read_size_in_range(given, given->field);
}

static void show_size(const shown *value)
{
    put_size(value, *(const int64_t *)value->field);
}

const value_kind size_kind = {parse_size, show_size, SINGLE};

static bool parse_head_size(const assignment *given)
{
    int64_t size;
    if (!read_size_in_range(given, &size))
        return false;
    *(size_t *)given->field = (size_t)size;
    return true;
}

static void show_head_size(const shown *value)
{
    put_size(value, (int64_t) * (const size_t *)value->field);
}

const value_kind head_size_kind = {parse_head_size, show_head_size, SINGLE};

static bool parse_text(const assignment *given)
{
    const char **text = given->field;
    *text = assignment_keep(given, given->value, strlen(given->value));
    return *text != NULL;
}

void show_text(const shown *value)
{
    const char *text = *(const char *const *)value->field;
    show(value, text && *text ? text : "none");
}

const value_kind text_kind = {parse_text, show_text, SINGLE};

/* ---- Paths, addresses and URLs ---- */

/* The value, in which a path begins at `start`. If that is relative and in a file, the file's
 * folder is put before it. NULL after a message. */
static const char *resolve_path(const assignment *given, size_t start)
{
    const char *path = given->value + start;
    const char *slash = given->file && *path && *path != '/' ? strrchr(given->file, '/') : NULL;
    if (!slash)
        return assignment_keep(given, given->value, strlen(given->value));
    char whole[PATH_MAX];
    int size = snprintf(whole, sizeof whole, "%.*s%.*s/%s", (int)start, given->value,
                        (int)(slash - given->file), given->file, path);
    if (size < PATH_MAX)
        return assignment_keep(given, whole, (size_t)size);
    refuse_value(given->why, "%s: the path is too long", given->row->name);
    return NULL;
}

static bool parse_path(const assignment *given)
{
    const char **path = given->field;
    *path = resolve_path(given, 0);
    return *path != NULL;
}

static bool parse_readable_file(const assignment *given)
{
    if (!parse_path(given))
        return false;
    const char *path = *(const char **)given->field;
    return access(path, R_OK) == 0 ||
           refuse_value(given->why, "%s: cannot read %s: %s", given->row->name,
                        given->is_hidden ? "the file of that name" : path, strerror(errno));
}

const value_kind readable_file_kind = {parse_readable_file, show_text, SINGLE};

/* Whoever writes such a word does not mean a file of that name. */
static bool means_nothing(const char *value)
{
    return is_word(value, "none") || is_word(value, "off") || is_word(value, "false");
}

static bool parse_log_path(const assignment *given)
{
    if (means_nothing(given->value)) {
        *(const char **)given->field = NULL;
        return true;
    }
    return strcmp(given->value, "-") == 0 ? parse_text(given) : parse_path(given);
}

const value_kind log_path_kind = {parse_log_path, show_text, SINGLE};

static bool parse_budget(const assignment *given)
{
    if (means_nothing(given->value))
        return refuse_value(given->why,
                            "%s needs a name or a path to share; for no budget, set budget-policy "
                            "to off",
                            given->row->name);
    return strchr(given->value, '/') ? parse_path(given) : parse_text(given);
}

const value_kind budget_kind = {parse_budget, show_text, SINGLE};

/* A mistyped URI stays as it is, for settings_finish to refuse. */
static bool parse_store(const assignment *given)
{
    if (means_nothing(given->value))
        return refuse_value(given->why,
                            "%s needs a path or a URI; leave it out for no store, or put ./ before "
                            "a file of that name",
                            given->row->name);
    bool is_path = !store_is_postgres(given->value) && !store_mistake(given->value);
    return is_path ? parse_path(given) : parse_text(given);
}

/* A password can be in several parts of a URI, so none is shown. */
static void show_store(const shown *value)
{
    const char *place = *(const char *const *)value->field;
    if (place && store_is_postgres(place))
        show(value, "postgresql://...");
    else
        show_text(value);
}

const value_kind store_kind = {parse_store, show_store, SINGLE};

static void show_secret_url(const shown *value)
{
    show(value, *(const char *const *)value->field ? "redis://..." : "none");
}

const value_kind secret_url_kind = {parse_text, show_secret_url, SINGLE};

static const char *resolve_socket_path(const assignment *given)
{
    static const char scheme[] = "unix:";
    bool is_unix = strncasecmp(given->value, scheme, strlen(scheme)) == 0;
    return is_unix ? resolve_path(given, strlen(scheme)) : given->value;
}

static bool parse_address(const assignment *given)
{
    const char *value = resolve_socket_path(given);
    if (!value || read_address(given->row->name, value, given->field, given->why))
        return value != NULL;
    if (given->is_hidden && strstr(given->why, "cannot resolve"))
        refuse_value(given->why, "%s: cannot resolve its host", given->row->name);
    return false;
}

static void show_address(const shown *value)
{
    const address *place = value->field;
    show(value, place->size ? address_format(place).text : "none");
}

const value_kind address_kind = {parse_address, show_address, SINGLE};

static bool add_origin(const assignment *given)
{
    origin_list *all = given->field;
    const char *value = resolve_socket_path(given);
    origin read;
    if (!value || !read_origin(given->row->name, value, &read, given->why))
        return false;
    for (size_t i = 0; i < all->count; i++)
        if (origin_equals(all->items[i], &read))
            return true;
    if (all->count == MOST_ORIGINS)
        return refuse_value(given->why, "%s can list at most %d", given->row->name, MOST_ORIGINS);
    origin *kept = settings_allocate(given->owner, sizeof read);
    if (!kept)
        return refuse_value(given->why, "%s: out of memory", given->row->name);
    all->items[all->count++] = memcpy(kept, &read, sizeof read);
    return true;
}

static const char url_separators[] = ",; \t\r\n";

/* A path may hold a comma or a semicolon, so one ends a URL only if a URL or nothing follows. */
static size_t first_url_size(const char *text)
{
    static const char *const schemes[] = {"http:", "https:", "unix:"};
    for (const char *gap = text; (gap = strpbrk(gap, url_separators)); gap++) {
        const char *next = gap + strspn(gap, url_separators);
        for (size_t i = 0; i < COUNT_OF(schemes); i++)
            if (!*next || strncasecmp(next, schemes[i], strlen(schemes[i])) == 0)
                return (size_t)(gap - text);
        gap = next - 1;
    }
    return strlen(text);
}

static bool parse_origins(const assignment *given)
{
    if (given->is_first)
        memset(given->field, 0, given->row->size);
    const char *rest = given->value ? given->value : "";
    rest += strspn(rest, url_separators);
    do {
        size_t size = first_url_size(rest);
        assignment one = *given;
        if (!(one.value = assignment_keep(given, rest, size)) || !add_origin(&one))
            return false;
        rest += size + strspn(rest + size, url_separators);
    } while (*rest);
    return true;
}

static void show_origins(const shown *value)
{
    const origin_list *all = value->field;
    for (size_t i = 0; i < all->count; i++)
        (void)fprintf(value->out, "%s%s", i ? ", " : "", origin_format(all->items[i]).text);
}

const value_kind origins_kind = {parse_origins, show_origins, LIST};

static bool parse_health_path(const assignment *given)
{
    const char **path = given->field, *text = given->value;
    *path = NULL;
    if (means_nothing(text))
        return true;
    if (is_word(text, GRPC_HEALTH_PATH)) {
        *path = GRPC_HEALTH_PATH;
        return true;
    }
    size_t size = trim_space(&text), visible = 0;
    while (visible < size && text[visible] > ' ' && text[visible] <= '~' && text[visible] != '#')
        visible++;
    health_url unused;
    if (!health_url_read(text, &unused) || visible < size)
        return refuse_value(given->why,
                            "%s needs a path in visible ASCII, such as /healthz or :8081/healthz, "
                            "or grpc or none",
                            given->row->name);
    *path = assignment_keep(given, text, size);
    return *path != NULL;
}

/* A query may hold a token. */
static void show_health_path(const shown *value)
{
    const char *text = *(const char *const *)value->field, *query = text ? strchr(text, '?') : NULL;
    if (query)
        (void)fprintf(value->out, "%.*s?...", (int)(query - text), text);
    else
        show_text(value);
}

const value_kind health_path_kind = {parse_health_path, show_health_path, SINGLE};

static bool parse_server_name(const assignment *given)
{
    const origin **field = given->field;
    *field = NULL;
    if (is_word(given->value, "none"))
        return true;
    origin *named = settings_allocate(given->owner, sizeof *named);
    if (!named)
        return refuse_value(given->why, "%s: out of memory", given->row->name);
    *field = named;
    return read_server_name(given->row->name, given->value, named, given->why);
}

static void show_server_name(const shown *value)
{
    const origin *named = *(const origin *const *)value->field;
    show(value, named ? named->authority : "none");
}

const value_kind server_name_kind = {parse_server_name, show_server_name, SINGLE};

/* ---- The policy and the guards ---- */

static bool parse_policy(const assignment *given)
{
    char cause[WHY_SIZE];
    return again_policy_parse(given->field, given->value, cause, sizeof cause) == 0 ||
           refuse_value(given->why, "%s: %s", given->row->name, cause);
}

static void show_policy(const shown *value)
{
    char text[WHY_SIZE];
    again_policy_format(value->field, text, sizeof text);
    show(value, text);
}

const value_kind policy_kind = {parse_policy, show_policy, PAIRS};

static bool parse_policy_field(const assignment *given)
{
    return again_policy_set(given->field, given->row->name, given->value, given->why, WHY_SIZE) ==
           0;
}

const value_kind policy_field_kind = {parse_policy_field, NULL, SINGLE};

static bool is_off(const char *value)
{
    bool is_on;
    return read_truth(value, &is_on) && !is_on;
}

static void put_sharing(const shown *value, bool is_own)
{
    if (value->rules->line)
        show(value, is_own ? "  # its own" : "  # shared with default");
}

static bool parse_budget_policy(const assignment *given)
{
    const char *text = given->file && is_off(given->value) ? "off" : given->value;
    return budget_read_policy(given->field, text, given->why);
}

static void show_budget_policy(const shown *value)
{
    const budget_choice *choice = value->field;
    if (choice->off) {
        show(value, "off");
        return;
    }
    bool is_in_file = choice->place && !choice->has_settings;
    show(value, is_in_file ? "as in the budget's file" : budget_settings_text(choice).text);
    put_sharing(value, value->rules->has_own_budget);
}

const value_kind budget_policy_kind = {parse_budget_policy, show_budget_policy, PAIRS};

static bool parse_breaker_policy(const assignment *given)
{
    char cause[WHY_SIZE];
    given->rules->has_breaker = !is_off(given->value);
    return !given->rules->has_breaker ||
           again_breaker_parse(given->field, given->value, cause, sizeof cause) == 0 ||
           refuse_value(given->why, "%s: %s", given->row->name, cause);
}

static void show_breaker_policy(const shown *value)
{
    char text[WHY_SIZE];
    again_breaker_format(value->field, text, sizeof text);
    show(value, value->rules->has_breaker ? text : "none");
    if (value->rules->has_breaker)
        put_sharing(value, value->rules->has_own_breaker);
}

const value_kind breaker_policy_kind = {parse_breaker_policy, show_breaker_policy, PAIRS};

/* The value of a limit, with YAML's other words for off made "off". 0 is left as it is, since it
 * could as well mean that nothing may pass. */
static const char *limit_text(const assignment *given)
{
    return is_off(given->value) && !strchr(given->value, '0') ? "off" : given->value;
}

static bool parse_concurrency(const assignment *given)
{
    int64_t limit;
    if (!read_concurrency(given->row->name, limit_text(given), given->row->most, &limit,
                          given->why))
        return false;
    given->rules->has_concurrency = limit != AGAIN_UNLIMITED;
    *(int64_t *)given->field = given->rules->has_concurrency ? limit : 0;
    return true;
}

static void show_concurrency(const shown *value)
{
    int64_t limit = *(const int64_t *)value->field;
    if (!value->rules->has_concurrency) {
        show(value, "off");
        return;
    }
    if (limit == 0)
        show(value, "auto");
    else
        (void)fprintf(value->out, "%" PRId64, limit);
    put_sharing(value, value->rules->has_own_concurrency);
}

const value_kind concurrency_kind = {parse_concurrency, show_concurrency, SINGLE};

static bool parse_rate(const assignment *given)
{
    return rate_read(given->field, limit_text(given), given->why);
}

static void show_rate(const shown *value)
{
    const rate_choice *choice = value->field;
    show(value, choice->has_settings ? rate_settings_text(&choice->settings).text : "off");
    if (choice->has_settings)
        put_sharing(value, value->rules->has_own_rate);
}

const value_kind rate_kind = {parse_rate, show_rate, SINGLE};

static bool parse_hedge(const assignment *given)
{
    const setting *row = given->row;
    again_ns delay;
    if (!read_hedge_delay(row->name, limit_text(given), row->least, row->most, &delay, given->why))
        return false;
    given->rules->has_hedge = delay != AGAIN_UNLIMITED;
    *(again_ns *)given->field = given->rules->has_hedge ? delay : 0;
    return true;
}

static void show_hedge(const shown *value)
{
    again_ns delay = *(const again_ns *)value->field;
    show(value, !value->rules->has_hedge ? "off" : delay ? duration_text(delay).text : "auto");
    if (value->rules->has_hedge)
        put_sharing(value, value->rules->has_own_hedge);
}

const value_kind hedge_kind = {parse_hedge, show_hedge, SINGLE};

static bool parse_stall(const assignment *given)
{
    char cause[WHY_SIZE];
    const setting *row = given->row;
    *(again_ns *)given->field = AGAIN_UNLIMITED;
    return is_word(limit_text(given), "off") || is_word(given->value, "none") ||
           read_duration(row->name, given->value, row->least, row->most, given->field, cause) ||
           refuse_value(given->why, "%s; it can also be off", cause);
}

static void show_stall(const shown *value)
{
    again_ns limit = *(const again_ns *)value->field;
    show(value, limit == AGAIN_UNLIMITED ? "off" : duration_text(limit).text);
}

const value_kind stall_kind = {parse_stall, show_stall, SINGLE};

static bool parse_queue_timeout(const assignment *given)
{
    given->rules->has_queue_timeout = true;
    return parse_duration(given);
}

const value_kind queue_timeout_kind = {parse_queue_timeout, show_duration, SINGLE};
