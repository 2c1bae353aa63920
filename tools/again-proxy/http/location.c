/* A URL is the service's own if it has an upstream's host and port, or the host that the client
 * asked for. It then loses the base path, and gets the scheme and host by which the client reaches
 * the proxy. A URL outside the base path cannot be reached through the proxy, and stays as it is.
 *
 * A whole URL stays a whole one, because many clients use a 201's Location without resolving it. */
#include "http/location.h"

#include <stdlib.h>
#include <strings.h>

enum { HTTP_PORT = 80, HTTPS_PORT = 443 };

/* This name is in stored replies, so it is part of their format. */
static const char any_proxy[] = "again-proxy.invalid";

/* A URL's scheme and authority. */
typedef struct site {
    bool is_tls;
    span authority; /* empty if there is none */
} site;

typedef struct rewriting {
    const origin_list *upstreams;
    site front; /* where the client sent its request, which may be a proxy before this one */
    site host;  /* the same by the Host header */
    bool is_for_store;
} rewriting;

/* ---- Sites ---- */

static bool is_same_name(span one, span other)
{
    return one.size > 0 && one.size == other.size &&
           strncasecmp(one.data, other.data, one.size) == 0;
}

/* Without an IPv6 address's brackets. */
static span name_of(site place)
{
    span all = place.authority;
    bool has_brackets = all.size > 0 && *all.data == '[';
    span_take(&all, has_brackets);
    const char *end = memchr(all.data, has_brackets ? ']' : ':', all.size);
    return (span){all.data, end ? (size_t)(end - all.data) : all.size};
}

static long port_of(site place)
{
    const char *start = place.authority.data, *end = start + place.authority.size, *digits = end;
    while (digits > start && digits[-1] >= '0' && digits[-1] <= '9')
        digits--;
    if (digits > start && digits < end && digits[-1] == ':')
        return strtol(digits, NULL, 10);
    return place.is_tls ? HTTPS_PORT : HTTP_PORT;
}

/* The first of a header's list, if it is fit to be put into a URL. */
static span authority_in(const char *value)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~:[]";
    size_t size = value ? strspn(value, allowed) : 0;
    return size > 0 && strchr(", \t", value[size]) ? (span){value, size} : span_of("");
}

/* Reads the start of a URL, and returns the rest from its path on. NULL if it is neither an HTTP
 * URL nor a path that begins with a slash. */
static const char *read_site(const char *url, bool is_tls, site *out)
{
    *out = (site){is_tls, span_of("")};
    if (strncasecmp(url, "http://", strlen("http://")) == 0 ||
        strncasecmp(url, "https://", strlen("https://")) == 0) {
        out->is_tls = url[strlen("http")] != ':';
        url = strchr(url, '/');
    }
    if (url[0] != '/' || url[1] != '/')
        return url[0] == '/' ? url : NULL;
    out->authority = (span){url + 2, strcspn(url + 2, "/?#")};
    bool has_user = memchr(out->authority.data, '@', out->authority.size);
    return out->authority.size == 0 || has_user ? NULL : url + 2 + out->authority.size;
}

/* ---- Whose URL it is ---- */

static bool is_loopback_name(span name)
{
    static const char *const names[] = {"localhost", "127.0.0.1", "::1", "0.0.0.0"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (is_same_name(name, span_of(names[i])))
            return true;
    return false;
}

/* A service on this machine has several names. nginx also joins the client's Host to its own port.
 */
static bool names_upstream(const rewriting *self, site named, const origin *upstream)
{
    site own = {upstream->is_tls, span_of(upstream->authority)};
    site alias = {upstream->is_tls, span_of(origin_host_header(upstream))};
    span name = name_of(named);
    if (port_of(named) != port_of(own))
        return port_of(named) == port_of(alias) && is_same_name(name, name_of(alias));
    return is_same_name(name, name_of(own)) || is_same_name(name, name_of(alias)) ||
           (is_loopback_name(name_of(own)) &&
            (is_loopback_name(name) || is_same_name(name, name_of(self->host))));
}

static bool names_front(const rewriting *self, site named)
{
    return is_same_name(named.authority, self->front.authority) ||
           is_same_name(named.authority, self->host.authority);
}

/* What follows the base path, or NULL if the path is outside it. */
static const char *within_base(const char *path, const origin *upstream)
{
    size_t size = strlen(upstream->base_path);
    return strncmp(path, upstream->base_path, size) == 0 && strchr("/?#", path[size]) ? path + size
                                                                                      : NULL;
}

/* ---- Rewriting ---- */

static void write_url(site place, const char *rest, buffer *out)
{
    if (place.authority.size > 0) {
        buffer_add_text(out, place.is_tls ? "https://" : "http://");
        buffer_add(out, place.authority.data, place.authority.size);
    } else if (rest[0] == '/' && (rest[1] == '/' || rest[1] == '\\')) {
        buffer_add_text(out, "/."); /* or its first segment would be taken for a host */
    }
    buffer_add_text(out, *rest == '/' ? "" : "/");
    buffer_add_text(out, rest);
}

/* It writes nothing if the URL stays as it is. */
static void rewrite_url(const rewriting *self, const char *url, buffer *out)
{
    site named, proxy = self->is_for_store ? (site){false, span_of(any_proxy)} : self->front;
    const char *path = read_site(url, self->front.is_tls, &named);
    if (path && is_same_name(named.authority, span_of(any_proxy))) {
        write_url(proxy, path, out);
        return;
    }
    for (size_t i = 0; path && i < self->upstreams->count; i++) {
        const origin *upstream = self->upstreams->items[i];
        const char *rest = within_base(path, upstream);
        if (!rest)
            continue;
        /* A redirect from http to https would be a loop if it lost its scheme. */
        bool is_front = names_front(self, named);
        bool keeps_site =
            named.authority.size == 0 || (is_front && named.is_tls && !self->front.is_tls);
        if (keeps_site) {
            if (!self->is_for_store)
                write_url(named, rest, out);
            return;
        }
        if (is_front || names_upstream(self, named, upstream)) {
            write_url(proxy, rest, out);
            return;
        }
    }
}

static rewriting rewriting_for(const forwarded_request *asked, const origin_list *upstreams)
{
    const fields *all = &asked->request->fields;
    const char *scheme = fields_get(all, FIELD_X_FORWARDED_PROTO);
    bool is_tls =
        scheme ? strncasecmp(scheme, "https", strlen("https")) == 0 : asked->came_over_tls;
    site host = {is_tls, authority_in(fields_get(all, FIELD_HOST))};
    site front = {is_tls, authority_in(fields_get(all, FIELD_X_FORWARDED_HOST))};
    /* nginx's $host leaves out the port, which Host may still have. */
    size_t size = front.authority.size;
    bool lacks_port = host.authority.size > size && host.authority.data[size] == ':' &&
                      is_same_name((span){host.authority.data, size}, front.authority);
    return (rewriting){
        .upstreams = upstreams, .front = size > 0 && !lacks_port ? front : host, .host = host};
}

static fields rewrite_fields(const rewriting *self, const fields *all)
{
    fields rewritten = {.records.has_failed = all->records.has_failed};
    for (field one = {0}; fields_next(all, &one);) {
        buffer url = {0};
        if (one.id == FIELD_LOCATION)
            rewrite_url(self, one.value, &url);
        rewritten.records.has_failed |= url.has_failed;
        fields_add_spans(&rewritten, (span){one.name, one.name_size},
                         url.size ? buffer_span(&url) : (span){one.value, one.value_size});
        buffer_clear(&url);
    }
    return rewritten;
}

fields location_rewrite(const fields *all, const forwarded_request *asked,
                        const origin_list *upstreams)
{
    rewriting how = rewriting_for(asked, upstreams);
    return rewrite_fields(&how, all);
}

void location_make_portable(fields *all, const forwarded_request *asked,
                            const origin_list *upstreams)
{
    if (!(all->present & FIELD_LOCATION))
        return;
    rewriting how = rewriting_for(asked, upstreams);
    how.is_for_store = true;
    fields portable = rewrite_fields(&how, all);
    fields_clear(all);
    *all = portable;
}
