#include "http/forward.h"

#include "http/status.h"

#include <strings.h>
#include <time.h>

#define OUR_NAME_IN_VIA "again-proxy"

enum {
    HOP_BY_HOP = FIELD_CONNECTION | FIELD_KEEP_ALIVE | FIELD_PROXY_CONNECTION | FIELD_TE |
                 FIELD_TRANSFER_ENCODING | FIELD_UPGRADE | FIELD_CONTENT_LENGTH,
    REWRITTEN_IN_REQUEST = FIELD_HOST | FIELD_EXPECT | FIELD_VIA,
    FORWARDING = FIELD_X_FORWARDED_FOR | FIELD_X_FORWARDED_HOST | FIELD_X_FORWARDED_PROTO |
                 FIELD_OTHER_FORWARDING
};

/* Adds the values of all fields with that id, each followed by a comma and a space. */
static void write_list(const fields *all, field_id id, buffer *out)
{
    for (field one = {0}; (all->present & id) && fields_next(all, &one);) {
        if (one.id == id && one.value_size > 0) {
            buffer_add(out, one.value, one.value_size);
            buffer_add_text(out, ", ");
        }
    }
}

static bool is_hop_by_hop(const field *one, const void *named)
{
    return (one->id & HOP_BY_HOP) ||
           (named && list_has_word(named, (span){one->name, one->name_size}));
}

static bool connection_names_a_field(const fields *all)
{
    const char *list = fields_get(all, FIELD_CONNECTION);
    return list && ((all->repeated & FIELD_CONNECTION) || strcasecmp(list, "keep-alive") != 0);
}

void forward_drop_hop_by_hop(fields *all)
{
    buffer named = {0};
    if (connection_names_a_field(all)) {
        write_list(all, FIELD_CONNECTION, &named);
        buffer_add(&named, "", 1);
    }
    all->records.has_failed |= named.has_failed;
    if ((all->present & HOP_BY_HOP) && !named.has_failed)
        fields_remove_if(all, is_hop_by_hop, named.data);
    buffer_clear(&named);
}

static bool is_forwarding(const field *one, const void *unused)
{
    (void)unused;
    return one->id & FORWARDING;
}

void forward_drop_untrusted(fields *all, const char *client_host, const network_list *trusted)
{
    if ((all->present & FORWARDING) && !network_list_has(trusted, client_host))
        fields_remove_if(all, is_forwarding, NULL);
}

void forward_prepare_reply(reply *answer)
{
    static const char ours[] = "1.1 " OUR_NAME_IN_VIA;
    fields *all = &answer->fields;
    forward_drop_hop_by_hop(all);
    if (!(all->present & FIELD_VIA)) {
        fields_add(all, "Via", ours);
        return;
    }
    buffer via = {0};
    write_list(all, FIELD_VIA, &via);
    buffer_add(&via, ours, sizeof ours);
    all->records.has_failed |= via.has_failed;
    if (!via.has_failed)
        fields_set(all, "Via", via.data);
    buffer_clear(&via);
}

static void write_fields(const fields *all, unsigned left_out, buffer *out)
{
    out->has_failed |= all->records.has_failed;
    for (field one = {0}; fields_next(all, &one);) {
        if (one.id & left_out)
            continue;
        buffer_add(out, one.name, one.name_size);
        buffer_add_text(out, ": ");
        buffer_add(out, one.value, one.value_size);
        buffer_add_text(out, "\r\n");
    }
}

static inline void write_line(const char *start, const char *rest, buffer *out)
{
    buffer_add_text(out, start);
    buffer_add_text(out, rest);
    buffer_add_text(out, "\r\n");
}

void forward_write_length(uint64_t length, buffer *out)
{
    buffer_add_text(out, "Content-Length: ");
    buffer_add_number(out, length);
    buffer_add_text(out, "\r\n");
}

static void write_origin_fields(const forwarded_request *from, const char *host, buffer *out)
{
    const fields *all = &from->request->fields;
    buffer_add_text(out, "Via: ");
    write_list(all, FIELD_VIA, out);
    write_line(from->request->is_http_1_0 ? "1.0 " : "1.1 ", OUR_NAME_IN_VIA, out);
    if (*from->client_host) {
        buffer_add_text(out, "X-Forwarded-For: ");
        write_list(all, FIELD_X_FORWARDED_FOR, out);
        write_line("", from->client_host, out);
    }
    if (host && !(all->present & FIELD_X_FORWARDED_HOST))
        write_line("X-Forwarded-Host: ", host, out);
    if (!(all->present & FIELD_X_FORWARDED_PROTO))
        write_line("X-Forwarded-Proto: ", from->came_over_tls ? "https" : "http", out);
}

/* Servers expect a Content-Length with POST, PUT and PATCH, even if it is 0. */
static bool needs_length(const request *asked)
{
    return asked->has_body ||
           (*asked->method == 'P' &&
            (request_is(asked, "POST") || request_is(asked, "PUT") || request_is(asked, "PATCH")));
}

static bool is_on(auto_switch chosen, bool by_default)
{
    return chosen == SWITCH_AUTO ? by_default : chosen == SWITCH_ON;
}

/* Only an upstream of the operator's own is told about the client. One on this machine also gets
 * the client's Host, from which services build their links. Any other may be one of many sites
 * behind an address, and so needs its own name. */
void forward_write_request_head(const forwarded_request *from, const origin *to, const address *at,
                                buffer *out)
{
    const forwarding_rules *rules = from->rules;
    address_reach reach = address_reach_of(at);
    bool is_own = rules && is_on(rules->is_own_upstream, reach != REACH_PUBLIC);
    bool preserves_host =
        rules && is_on(rules->preserve_host, is_own && reach == REACH_LOCAL && !to->is_tls);
    const request *asked = from->request;
    const char *host = fields_get(&asked->fields, FIELD_HOST);
    buffer_add_text(out, asked->method);
    buffer_add_text(out, " ");
    buffer_add_text(out, *asked->target == '/' ? to->base_path : "");
    write_line(asked->target, " HTTP/1.1", out);
    write_line("Host: ", preserves_host && host && *host ? host : to->authority, out);
    if (is_own) {
        write_fields(&asked->fields,
                     REWRITTEN_IN_REQUEST | (*from->client_host ? FIELD_X_FORWARDED_FOR : 0), out);
        write_origin_fields(from, host, out);
    } else {
        write_fields(&asked->fields, REWRITTEN_IN_REQUEST | FORWARDING, out);
    }
    if (asked->is_websocket)
        buffer_add_text(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    if (needs_length(asked))
        forward_write_length(asked->body.size, out);
    buffer_add_text(out, "\r\n");
}

/* The proxy never sets a locale, so the names are the English ones that HTTP needs. */
static const char *current_date(void)
{
    static _Thread_local char text[sizeof "Fri, 01 Jan 2027 09:05:00 GMT"];
    static _Thread_local time_t written_at;
    time_t now = time(NULL);
    struct tm parts;
    if (now != written_at)
        strftime(text, sizeof text, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &parts));
    written_at = now;
    return text;
}

void forward_write_reply_head(const reply *answer, buffer *out)
{
    buffer_add_text(out, "HTTP/1.1 ");
    buffer_add_number(out, (uint64_t)answer->status);
    write_line(" ", status_phrase(answer->status), out);
    if (!(answer->fields.present & FIELD_DATE))
        write_line("Date: ", current_date(), out);
    write_fields(&answer->fields, HOP_BY_HOP, out);
}
