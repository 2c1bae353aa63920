/* OpenSSL contexts for both sides. On failure each returns NULL, and a sentence in `why`. */
#ifndef PROXY_TLS_H
#define PROXY_TLS_H

#include <openssl/ssl.h>
#include <stdbool.h>

SSL_CTX *tls_context_for_clients(const char *certificate, const char *key, char *why,
                                 size_t why_size);
/* Verifies the chain against `cacert` alone or, if that is NULL, against the system's CAs. */
SSL_CTX *tls_context_for_upstream(const char *cacert, char *why, size_t why_size);

/* A connection to `host`, which verifies that name or IP address, and sends a name as SNI. It
 * resumes *session if there is one, and puts each new session there for as long as it lives. NULL
 * if memory runs out. The connection's app data is taken: it points to the slot. */
SSL *tls_connect_to(SSL_CTX *context, const char *host, bool offers_http2, SSL_SESSION **session);
/* After the handshake. */
bool tls_has_chosen_http2(const SSL *connection);

#endif
