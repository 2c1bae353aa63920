#include "http/forward.h"

#include "http/message.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

/* Via names the version in which the message was received (RFC 9110, section 7.6.3). */
static const char *const our_via[] = {[VERSION_1_1] = "1.1 again-proxy",
                                      [VERSION_1_0] = "1.0 again-proxy",
                                      [VERSION_2] = "2 again-proxy"};

enum {
    HOP_BY_HOP = FIELD_CONNECTION | FIELD_KEEP_ALIVE | FIELD_PROXY_CONNECTION | FIELD_TE |
                 FIELD_TRANSFER_ENCODING | FIELD_UPGRADE | FIELD_CONTENT_LENGTH,
    REWRITTEN_IN_REQUEST = FIELD_HOST | FIELD_EXPECT | FIELD_VIA,
    FORWARDING = FIELD_X_FORWARDED_FOR | FIELD_X_FORWARDED_HOST | FIELD_X_FORWARDED_PROTO |
                 FIELD_OTHER_FORWARDING
};

typedef struct hop_fields {
    const char *named; /* by Connection, or NULL */
    bool keeps_upgrade;
} hop_fields;

static bool is_hop_by_hop(const field *one, const void *arg)
{
    const hop_fields *hop = arg;
    if (one->id == FIELD_UPGRADE)
        return !hop->keeps_upgrade;
    return (one->id & HOP_BY_HOP) ||
           (hop->named && list_has_word(hop->named, (span){one->name, one->name_size}));
}

static bool connection_names_a_field(const fields *all)
{
    const char *list = fields_get(all, FIELD_CONNECTION);
    return list && ((all->repeated & FIELD_CONNECTION) || strcasecmp(list, "keep-alive") != 0);
}

static void drop_hop_by_hop(fields *all, bool keeps_upgrade)
{
    buffer named = {0};
    if (connection_names_a_field(all)) {
        fields_join(all, FIELD_CONNECTION, &named);
        buffer_add(&named, "", 1);
    }
    all->records.has_failed |= named.has_failed;
    if ((all->present & HOP_BY_HOP) && !named.has_failed)
        fields_remove_if(all, is_hop_by_hop, &(hop_fields){named.data, keeps_upgrade});
    buffer_clear(&named);
}

void forward_prepare_request(request *asked)
{
    drop_hop_by_hop(&asked->fields, asked->is_upgrade);
}

bool forward_count_hop(request *asked)
{
    if (!request_is(asked, "OPTIONS") && !request_is(asked, "TRACE"))
        return true;
    const char *text = fields_find(&asked->fields, "Max-Forwards", 0);
    if (!text || !*text || text[strspn(text, "0123456789")])
        return true;
    unsigned long long left = strtoull(text, NULL, 10);
    if (left == 0)
        return false;
    char lowered[sizeof "18446744073709551615"];
    (void)snprintf(lowered, sizeof lowered, "%llu", left - 1);
    fields_set(&asked->fields, "Max-Forwards", lowered);
    return true;
}

static bool is_not_named(const field *one, const void *names)
{
    return !names || !list_has_word(names, (span){one->name, one->name_size});
}

/* Each trailer is compared with the names, so only a short list counts. */
void forward_keep_announced_trailers(fields *trailers, const fields *head)
{
    enum { LONGEST_LIST = 1024 };
    buffer names = {0};
    for (field one = {0}; fields_next(head, &one);)
        if (field_is(&one, "Trailer") && names.size + one.value_size < LONGEST_LIST)
            buffer_printf(&names, "%s,", one.value);
    fields_remove_if(trailers, is_not_named, names.data);
    trailers->records.has_failed |= names.has_failed;
    buffer_clear(&names);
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
    const char *ours = our_via[answer->version];
    fields *all = &answer->fields;
    drop_hop_by_hop(all, answer->status == STATUS_SWITCHING_PROTOCOLS ||
                             answer->status == STATUS_UPGRADE_REQUIRED);
    if (!(all->present & FIELD_VIA)) {
        fields_add(all, "Via", ours);
        return;
    }
    buffer via = {0};
    fields_join(all, FIELD_VIA, &via);
    buffer_add(&via, ours, strlen(ours) + 1);
    all->records.has_failed |= via.has_failed;
    if (!via.has_failed)
        fields_set(all, "Via", via.data);
    buffer_clear(&via);
}

/* ---- The fields that go out ---- */

static inline void write_field(field_writer out, const char *name, const char *value)
{
    out.add(out.to, span_of(name), span_of(value));
}

static bool write_fields(const fields *all, unsigned left_out, field_writer out)
{
    for (field one = {0}; fields_next(all, &one);)
        if (!(one.id & left_out))
            out.add(out.to, (span){one.name, one.name_size}, (span){one.value, one.value_size});
    return !all->records.has_failed;
}

/* Joins the fields with that id into one, and adds `last` to its list. */
static inline bool write_extended(const fields *all, field_id id, const char *name,
                                  const char *last, field_writer out)
{
    if (!(all->present & id)) {
        write_field(out, name, last);
        return true;
    }
    buffer list = {0};
    fields_join(all, id, &list);
    buffer_add(&list, last, strlen(last) + 1);
    bool is_made = !list.has_failed;
    if (is_made)
        write_field(out, name, list.data);
    buffer_clear(&list);
    return is_made;
}

static bool write_origin_fields(const forwarded_request *from, const char *host, field_writer out)
{
    const fields *all = &from->request->fields;
    if (!write_extended(all, FIELD_VIA, "Via", our_via[from->request->version], out) ||
        (*from->client_host &&
         !write_extended(all, FIELD_X_FORWARDED_FOR, "X-Forwarded-For", from->client_host, out)))
        return false;
    if (host && !(all->present & FIELD_X_FORWARDED_HOST))
        write_field(out, "X-Forwarded-Host", host);
    if (!(all->present & FIELD_X_FORWARDED_PROTO))
        write_field(out, "X-Forwarded-Proto", from->came_over_tls ? "https" : "http");
    return true;
}

static bool is_on(auto_switch chosen, bool by_default)
{
    return chosen == SWITCH_AUTO ? by_default : chosen == SWITCH_ON;
}

/* Only an upstream of the operator's own is told about the client. One on this machine also gets
 * the client's Host, from which services build their links. Any other may be one of many sites
 * behind an address, and so needs its own name. */
bool forward_request_fields(const forwarded_request *from, const origin *to, const address *at,
                            uint64_t span_id, field_writer out)
{
    const forwarding_rules *rules = from->rules;
    address_reach reach = address_reach_of(at);
    bool is_own = rules && is_on(rules->is_own_upstream, reach != REACH_PUBLIC);
    bool preserves_host =
        rules && is_on(rules->preserve_host, is_own && reach == REACH_LOCAL && !to->is_tls);
    const fields *all = &from->request->fields;
    const char *host = fields_get(all, FIELD_HOST);
    write_field(out, "Host", preserves_host && host && *host ? host : origin_host_header(to));
    unsigned signals = chain_rewritten_fields(&from->chain, from->request, is_own);
    unsigned of_client = *from->client_host ? FIELD_X_FORWARDED_FOR : 0;
    unsigned traced = from->trace && is_own ? trace_context_rewritten_fields(from->trace, all) : 0;
    if (traced)
        trace_context_write(from->trace, span_id, out);
    unsigned left_out = REWRITTEN_IN_REQUEST | signals | traced | (is_own ? of_client : FORWARDING);
    return write_fields(all, left_out, out) && (!is_own || write_origin_fields(from, host, out)) &&
           (!signals || chain_write(&from->chain, all, signals, is_own, out));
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

bool forward_reply_fields(const reply *answer, field_writer out)
{
    if (!(answer->fields.present & FIELD_DATE))
        write_field(out, "Date", current_date());
    return write_fields(&answer->fields, HOP_BY_HOP & ~FIELD_UPGRADE, out);
}

/* A browser sends cookies only to a server that names the origin, so "*" never allows them. */
void cors_allow(reply *to, const request *asked, const char *const *allowed)
{
    if (!*allowed || fields_find(&to->fields, "Access-Control-Allow-Origin", 0))
        return;
    const char *page = fields_find(&asked->fields, "Origin", 0);
    bool is_named = false, allows_any = false;
    for (; page && *allowed; allowed++) {
        is_named |= strcasecmp(*allowed, page) == 0 && strcmp(page, "*") != 0;
        allows_any |= strcmp(*allowed, "*") == 0;
    }
    fields_add(&to->fields, "Vary", "Origin");
    if (!is_named && !allows_any)
        return;
    fields_add(&to->fields, "Access-Control-Allow-Origin", is_named ? page : "*");
    if (is_named)
        fields_add(&to->fields, "Access-Control-Allow-Credentials", "true");
    fields_add(&to->fields, "Access-Control-Expose-Headers",
               "Retry-After, X-Should-Retry, Again-Attempts, Idempotent-Replayed, Location");
}
