/* OpenSSL contexts for both sides. On failure each returns NULL, and a sentence in `why`. */
#ifndef PROXY_TLS_H
#define PROXY_TLS_H

#include <openssl/ssl.h>
#include <stdbool.h>

SSL_CTX *tls_context_for_clients(const char *certificate, const char *key, char *why,
                                 size_t why_size);
/* Verifies the chain against `cacert` alone or, if that is NULL, against the system's CAs. It shows
 * `certificate`, unless that is NULL, to a server that asks for one. */
SSL_CTX *tls_context_for_upstream(const char *cacert, const char *certificate, const char *key,
                                  char *why, size_t why_size);
/* Whether both show the same certificates and trust the same. */
bool tls_has_same_certificates(SSL_CTX *one, SSL_CTX *other);

/* What new connections to one server begin from. */
typedef struct tls_client {
    SSL_CTX *context;     /* or NULL */
    SSL_SESSION *session; /* the latest that was made with that context, or NULL */
} tls_client;

/* Holds the context, which may be NULL, in place of the last. It drops the session, since resuming
 * that would skip the new certificates. */
void tls_client_use(tls_client *self, SSL_CTX *context);

/* A connection to `host`, which verifies that name or IP address, and sends a name as SNI. NULL if
 * memory runs out. `from` must outlive it, and is its app data. */
SSL *tls_connect_to(tls_client *from, const char *host, bool offers_http2);
/* After the handshake. */
bool tls_has_chosen_http2(const SSL *connection);

#endif
