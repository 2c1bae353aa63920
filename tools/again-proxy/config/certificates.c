#include "config/certificates.h"

#include "flags.h"
#include "net/tls.h"

bool settings_open_tls(const settings *self, SSL_CTX **clients, SSL_CTX **upstream, char *why)
{
    *clients = *upstream = NULL;
    if (self->tls_cert) {
        *clients = tls_context_for_clients(self->tls_cert, self->tls_key, why, WHY_SIZE);
        if (!*clients)
            return false;
    }
    if (!origin_list_has_tls(&self->upstreams))
        return true;
    *upstream = tls_context_for_upstream(self->cacert, why, WHY_SIZE);
    return *upstream != NULL;
}
