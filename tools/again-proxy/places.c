#include "places.h"

#include "flags.h"

#include <ctype.h>
#include <curl/curl.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

static char *trimmed_copy(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t size = strlen(text);
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    return allocated(strndup(text, size));
}

address address_from_flag(const char *name, const char *value)
{
    char *copy = trimmed_copy(value), *colon = strrchr(copy, ':');
    const char *host = colon ? copy : "", *port = colon ? colon + 1 : copy;
    bool has_brackets = colon && *copy == '[' && colon[-1] == ']';
    if (colon)
        colon[-has_brackets] = '\0';
    if (!*port || port[strspn(port, "0123456789")] || strtol(port, NULL, 10) > UINT16_MAX ||
        (!has_brackets && strchr(host, ':')))
        die("--%s needs HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080", name);

    /* localhost may resolve to ::1 first, where most clients would not look. */
    host = !*host || is_word(host, "localhost") ? "127.0.0.1" : host + has_brackets;
    struct addrinfo *found;
    int error = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        die("--%s: cannot resolve %s: %s", name, host, gai_strerror(error));
    address result = {.size = found->ai_addrlen};
    memcpy(&result.socket, found->ai_addr, result.size);
    freeaddrinfo(found);
    free(copy);
    return result;
}

static bool part_is(CURLU *url, CURLUPart part, const char *expected)
{
    char *text = NULL;
    curl_url_get(url, part, &text, 0);
    bool is_same = text && expected ? strcmp(text, expected) == 0 : text == expected;
    curl_free(text);
    return is_same;
}

/* No message quotes the URL, which may hold a password. */
char *origin_from_flag(const char *name, const char *value)
{
    char *text = trimmed_copy(value);
    CURLU *url = allocated(curl_url());
    if (curl_url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK ||
        !(part_is(url, CURLUPART_SCHEME, "http") || part_is(url, CURLUPART_SCHEME, "https")))
        die("--%s needs a URL such as http://127.0.0.1:9000 or https://api.example", name);
    if (!part_is(url, CURLUPART_USER, NULL) || !part_is(url, CURLUPART_PASSWORD, NULL))
        die("--%s takes no user or password; clients send their own", name);
    if (!part_is(url, CURLUPART_PATH, "/") || strpbrk(text, "?#"))
        die("--%s takes no path or query, since requests keep their own", name);
    curl_url_cleanup(url);
    return text;
}

address_text host_text(const struct sockaddr *socket)
{
    static const char mapped[] = "::ffff:";
    address_text host = {""};
    uv_ip_name(socket, host.text, sizeof host.text);
    if (strncmp(host.text, mapped, strlen(mapped)) == 0 && strchr(host.text, '.'))
        memmove(host.text, host.text + strlen(mapped), sizeof host.text - strlen(mapped));
    return host;
}

address_text host_and_port_text(const struct sockaddr *socket)
{
    address_text whole;
    bool is_v6 = socket->sa_family == AF_INET6;
    in_port_t port = is_v6 ? ((const struct sockaddr_in6 *)socket)->sin6_port
                           : ((const struct sockaddr_in *)socket)->sin_port;
    snprintf(whole.text, sizeof whole.text, is_v6 ? "[%.45s]:%d" : "%.45s:%d",
             host_text(socket).text, ntohs(port));
    return whole;
}
