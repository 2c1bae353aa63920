#include "http/proxy_status.h"

/* The registered errors that arise before a request is sent. Most errors of TLS may come later. */
static const char never_sent[] =
    "connection_limit_reached,connection_refused,connection_timeout,destination_ip_prohibited,"
    "destination_ip_unroutable,destination_not_found,destination_unavailable,dns_error,dns_timeout,"
    "http_request_denied,http_request_error,proxy_internal_response,proxy_loop_detected,"
    "tls_certificate_error";

/* What follows the next semicolon that is outside quotes, or NULL. */
static const char *next_parameter(const char *at)
{
    for (bool is_quoted = false; *at; at++) {
        if (is_quoted && at[0] == '\\' && at[1])
            at++;
        else if (*at == '"')
            is_quoted = !is_quoted;
        else if (*at == ';' && !is_quoted)
            return at + 1 + strspn(at + 1, " ");
    }
    return NULL;
}

proxy_error proxy_status_read(const fields *all)
{
    static const char name[] = "error=";
    proxy_error found = NO_PROXY_ERROR;
    for (field one = {0}; fields_next(all, &one);) {
        const char *at = field_is(&one, "Proxy-Status") ? one.value : "";
        while ((at = next_parameter(at))) {
            if (strncmp(at, name, strlen(name)) != 0)
                continue;
            const char *type = at + strlen(name);
            if (!list_has_word(never_sent, (span){type, strcspn(type, ";, \t")}))
                return PROXY_MAY_HAVE_SENT;
            found = PROXY_NEVER_SENT;
        }
    }
    return found;
}
