#include "config/report.h"

#include "config/table.h"
#include "flags.h"
#include "http/status.h"
#include "store.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

/* A setting's value, and the route that it is part of. */
typedef struct shown {
    FILE *out;
    const void *field;
    const route *rules;
} shown;

static void put(const shown *value, const char *text)
{
    (void)fputs(text, value->out);
}

static void show_switch(const shown *value)
{
    put(value, *(const bool *)value->field ? "true" : "false");
}

static void show_count(const shown *value)
{
    (void)fprintf(value->out, "%u", *(const unsigned *)value->field);
}

static void show_duration(const shown *value)
{
    put(value, duration_text(*(const again_ns *)value->field).text);
}

static void put_size(const shown *value, int64_t size)
{
    static const char *const units[] = {"", "K", "M", "G", "T"};
    size_t unit = 0;
    for (; size && size % 1024 == 0 && unit + 1 < COUNT_OF(units); unit++)
        size /= 1024;
    if (size == INT64_MAX)
        put(value, "unlimited");
    else
        (void)fprintf(value->out, "%" PRId64 "%s", size, units[unit]);
}

static void show_size(const shown *value)
{
    put_size(value, *(const int64_t *)value->field);
}

static void show_head_size(const shown *value)
{
    put_size(value, (int64_t) * (const size_t *)value->field);
}

static void show_text(const shown *value)
{
    const char *text = *(const char *const *)value->field;
    put(value, text && *text ? text : "none");
}

/* A password can be in several parts of a URI, so none is shown. */
static void show_store(const shown *value)
{
    const char *place = *(const char *const *)value->field;
    if (place && store_is_postgres(place))
        put(value, "postgresql://...");
    else
        show_text(value);
}

static void show_secret_url(const shown *value)
{
    put(value, *(const char *const *)value->field ? "redis://..." : "none");
}

static void show_address(const shown *value)
{
    const address *place = value->field;
    put(value, place->size ? address_format(place).text : "none");
}

static void show_origins(const shown *value)
{
    const origin_list *all = value->field;
    for (size_t i = 0; i < all->count; i++)
        (void)fprintf(value->out, "%s%s", i ? ", " : "", origin_format(all->items[i]).text);
}

static void show_networks(const shown *value)
{
    const network_list *all = value->field;
    bool has_word = all->has_private || all->has_unix;
    if (has_word || all->count == 0)
        put(value, all->has_private ? "private" : all->has_unix ? "unix" : "none");
    for (size_t i = 0; i < all->count; i++)
        (void)fprintf(value->out, "%s%s", i || has_word ? "," : "",
                      network_format(&all->items[i]).text);
}

static void show_auto_switch(const shown *value)
{
    auto_switch mode = *(const auto_switch *)value->field;
    put(value, mode == SWITCH_AUTO ? "auto" : mode == SWITCH_ON ? "on" : "off");
}

static void show_policy(const shown *value)
{
    char text[WHY_SIZE];
    again_policy_format(value->field, text, sizeof text);
    put(value, text);
}

static void put_sharing(const shown *value, bool is_own)
{
    if (value->rules->line)
        put(value, is_own ? "  # its own" : "  # shared with default");
}

static void show_budget_policy(const shown *value)
{
    const budget_choice *choice = value->field;
    if (choice->off) {
        put(value, "off");
        return;
    }
    bool is_in_file = choice->place && !choice->has_settings;
    put(value, is_in_file ? "as in the budget's file" : budget_settings_text(choice).text);
    put_sharing(value, value->rules->has_own_budget);
}

static void show_breaker_policy(const shown *value)
{
    char text[WHY_SIZE];
    again_breaker_format(value->field, text, sizeof text);
    put(value, value->rules->has_breaker ? text : "none");
    if (value->rules->has_breaker)
        put_sharing(value, value->rules->has_own_breaker);
}

static void show_concurrency(const shown *value)
{
    int64_t limit = *(const int64_t *)value->field;
    if (!value->rules->has_concurrency) {
        put(value, "off");
        return;
    }
    if (limit == 0)
        put(value, "auto");
    else
        (void)fprintf(value->out, "%" PRId64, limit);
    put_sharing(value, value->rules->has_own_concurrency);
}

static void show_rate(const shown *value)
{
    const rate_choice *choice = value->field;
    put(value, choice->has_settings ? rate_settings_text(&choice->settings).text : "off");
    if (choice->has_settings)
        put_sharing(value, value->rules->has_own_rate);
}

static void show_hedge(const shown *value)
{
    again_ns delay = *(const again_ns *)value->field;
    put(value, !value->rules->has_hedge ? "off" : delay ? duration_text(delay).text : "auto");
    if (value->rules->has_hedge)
        put_sharing(value, value->rules->has_own_hedge);
}

static void put_words(const shown *value, const char *if_empty)
{
    const char *const *names = value->field;
    put(value, names[0] ? names[0] : if_empty);
    for (size_t i = 1; names[0] && names[i]; i++)
        (void)fprintf(value->out, ",%s", names[i]);
}

static void show_words(const shown *value)
{
    put_words(value, "none");
}

static void show_scope_headers(const shown *value)
{
    put_words(value, "default");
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
        put(value, "none");
}

static void show_release_on(const shown *value)
{
    show_statuses(value);
    if (!value->rules->has_release_on && !status_set_has(value->field, STATUS_UNAVAILABLE))
        put(value, "  # and a 503 that asks for a retry");
}

static void show_retry_on(const shown *value)
{
    const retry_choice *choice = value->field;
    const char *gap = put_statuses(value, &choice->statuses, true);
    if (choice->timeout)
        (void)fprintf(value->out, "%stimeout", gap);
    if (choice->reset)
        (void)fprintf(value->out, "%sreset", choice->timeout ? "," : gap);
    if (!*gap && !choice->timeout && !choice->reset)
        put(value, choice->is_set ? "none" : "default");
}

static const struct {
    setting_parser *parse;
    void (*show)(const shown *value);
} printers[] = {
    {parse_switch, show_switch},
    {parse_count, show_count},
    {parse_duration, show_duration},
    {parse_duration_with_unit, show_duration},
    {parse_size, show_size},
    {parse_head_size, show_head_size},
    {parse_readable_file, show_text},
    {parse_log_path, show_text},
    {parse_budget, show_text},
    {parse_text, show_text},
    {parse_store, show_store},
    {parse_secret_url, show_secret_url},
    {parse_address, show_address},
    {parse_origins, show_origins},
    {parse_health_path, show_text},
    {parse_hedge, show_hedge},
    {parse_auto_switch, show_auto_switch},
    {parse_networks, show_networks},
    {parse_policy, show_policy},
    {parse_budget_policy, show_budget_policy},
    {parse_breaker_policy, show_breaker_policy},
    {parse_concurrency, show_concurrency},
    {parse_rate, show_rate},
    {parse_queue_timeout, show_duration},
    {parse_scope_header, show_scope_headers},
    {parse_ignore_headers, show_words},
    {parse_scope_cookie, show_text},
    {parse_scope_claim, show_text},
    {parse_key_header, show_text},
    {parse_key_methods, show_words},
    {parse_cors_origins, show_words},
    {parse_release_on, show_release_on},
    {parse_resend_on, show_statuses},
    {parse_retry_on, show_retry_on},
};

/* The settings of one route or, if `rules` is NULL, those of the proxy. */
static void show_rows(FILE *out, const settings *self, const route *rules)
{
    const char *base = rules ? (const char *)rules : (const char *)self;
    for (const setting *row = setting_table; row->name; row++) {
        if (row->level != (rules ? FOR_ROUTE : FOR_PROXY) || row->parse == parse_policy_field)
            continue;
        size_t place = 0;
        while (place < COUNT_OF(printers) && printers[place].parse != row->parse)
            place++;
        assert(place < COUNT_OF(printers));
        (void)fprintf(out, "%s%s: ", rules ? "    " : "", row->name);
        printers[place].show(&(shown){out, base + row->offset, rules});
        (void)fputc('\n', out);
    }
}

static void show_pattern(FILE *out, const pattern *one)
{
    if (one->method)
        (void)fprintf(out, "%s ", one->method);
    for (const unsigned char *at = (const unsigned char *)one->path; *at; at++)
        (void)fprintf(out, *at <= ' ' || strchr("%,?#\x7F", *at) ? "%%%02X" : "%c", *at);
}

void report_settings(FILE *out, const settings *self)
{
    show_rows(out, self, NULL);
    (void)fputs("routes:\n", out);
    size_t next = 0;
    for (size_t place = 0; place < self->route_count; place++) {
        (void)fprintf(out, "  - name: %s\n", self->routes[place].name);
        const char *gap = "    match: ";
        for (; next < self->pattern_count && self->patterns[next].route == place; gap = ", ") {
            (void)fputs(gap, out);
            show_pattern(out, &self->patterns[next++]);
        }
        (void)fputc('\n', out);
        show_rows(out, self, &self->routes[place]);
    }
    (void)fprintf(out, "  - name: %s\n", self->default_route.name);
    show_rows(out, self, &self->default_route);
}
