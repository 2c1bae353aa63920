#include "net/tls.h"

#include "say.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

/* In ALPN each name follows its length. */
#define HTTP_2 "\x02h2"
#define HTTP_1_1 "\x08http/1.1"
#define HTTP_1_0 "\x08http/1.0"

/* The oldest error in the queue is the cause, and the later ones are its effects. */
static const char *cause_of_failure(const char *if_nothing_found)
{
    unsigned long error = ERR_peek_error();
    int library = ERR_GET_LIB(error), reason = ERR_GET_REASON(error);
    if (ERR_SYSTEM_ERROR(error))
        return strerror(reason);
    if ((library == ERR_LIB_PEM && reason == PEM_R_NO_START_LINE) ||
        (library == ERR_LIB_X509 && reason == X509_R_NO_CERTIFICATE_OR_CRL_FOUND) ||
        library == ERR_LIB_OSSL_DECODER)
        return if_nothing_found;
    const char *text = ERR_reason_error_string(error);
    return text ? text : if_nothing_found;
}

static SSL_CTX *discard_context(SSL_CTX *context)
{
    SSL_CTX_free(context);
    ERR_clear_error();
    return NULL;
}

static SSL_CTX *new_context(const SSL_METHOD *method, char *why, size_t why_size)
{
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(method);
    /* The system's configuration may ask for a later version still. */
    if (!context || (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION &&
                     !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION))) {
        snprintf(why, why_size, "cannot set up TLS: %s", cause_of_failure("out of memory"));
        return discard_context(context);
    }
    /* Many peers close without a close_notify. That does no harm to a message with a length or
     * chunks. For a reply with neither, socket_lacks_close_notify tells. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

/* OpenSSL's own callback would prompt on the terminal. */
static int refuse_passphrase(char *passphrase, int size, int is_writing, void *was_asked)
{
    (void)passphrase, (void)size, (void)is_writing;
    if (was_asked)
        *(bool *)was_asked = true;
    return -1;
}

/* Returns NULL, or why it could not. */
static const char *use_key(SSL_CTX *context, const char *path, const char *mismatch)
{
    bool is_encrypted = false;
    BIO *file = BIO_new_file(path, "r");
    EVP_PKEY *key =
        file ? PEM_read_bio_PrivateKey(file, NULL, refuse_passphrase, &is_encrypted) : NULL;
    const char *cause = NULL;
    if (is_encrypted)
        cause = "it is encrypted; decrypt it with `openssl pkey`";
    else if (key && !X509_check_private_key(SSL_CTX_get0_certificate(context), key))
        cause = mismatch;
    else if (!key || !SSL_CTX_use_PrivateKey(context, key))
        cause = cause_of_failure("it holds no private key in PEM format");
    EVP_PKEY_free(key);
    BIO_free(file);
    return cause;
}

/* `side` begins the names of the two settings. */
static bool use_certificate(SSL_CTX *context, const char *side, const char *certificate,
                            const char *key, char *why, size_t why_size)
{
    SSL_CTX_set_default_passwd_cb(context, refuse_passphrase);
    if (!SSL_CTX_use_certificate_chain_file(context, certificate)) {
        snprintf(why, why_size, "cannot use --%s-cert %s: %s", side, certificate,
                 cause_of_failure("it holds no certificate in PEM format"));
        return false;
    }
    char mismatch[sizeof "it is not the key of the first certificate in --upstream-cert"];
    snprintf(mismatch, sizeof mismatch, "it is not the key of the first certificate in --%s-cert",
             side);
    const char *cause = use_key(context, key, mismatch);
    if (cause)
        snprintf(why, why_size, "cannot use --%s-key %s: %s", side, key, cause);
    return !cause;
}

static int choose_protocol(SSL *connection, const unsigned char **chosen, unsigned char *size,
                           const unsigned char *offered, unsigned offered_size, void *unused)
{
    (void)connection, (void)unused;
    static const unsigned char ours[] = HTTP_2 HTTP_1_1 HTTP_1_0;
    int result = SSL_select_next_proto((unsigned char **)chosen, size, ours, sizeof ours - 1,
                                       offered, offered_size);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX *tls_context_for_clients(const char *certificate, const char *key, char *why,
                                 size_t why_size)
{
    SSL_CTX *context = new_context(TLS_server_method(), why, why_size);
    if (!context)
        return NULL;
    if (!use_certificate(context, "tls", certificate, key, why, why_size))
        return discard_context(context);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    /* Clients may be many and idle. The upstream's connections are busy, and keep their buffers. */
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    /* Clients resume with tickets, for which the proxy keeps nothing. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    ERR_clear_error();
    return context;
}

/* The slot gets a copy of the session, and so does each connection that resumes it. OpenSSL marks a
 * connection's own session as unusable once it has been resumed, or if the connection is freed
 * without a shutdown. A connection from before a reload may still get a session, which stands for
 * the old certificates. */
static int keep_session(SSL *connection, SSL_SESSION *session)
{
    tls_client *slot = SSL_get_app_data(connection);
    bool is_current = slot && slot->context == SSL_get_SSL_CTX(connection);
    SSL_SESSION *copy = is_current ? SSL_SESSION_dup(session) : NULL;
    if (copy) {
        SSL_SESSION_free(slot->session);
        slot->session = copy;
    }
    return 0; /* the original is not kept */
}

static void resume(SSL *connection, const SSL_SESSION *session)
{
    SSL_SESSION *copy = SSL_SESSION_dup(session);
    if (copy)
        SSL_set_session(connection, copy);
    SSL_SESSION_free(copy);
}

SSL_CTX *tls_context_for_upstream(const char *cacert, const char *certificate, const char *key,
                                  char *why, size_t why_size)
{
    SSL_CTX *context = new_context(TLS_client_method(), why, why_size);
    if (!context)
        return NULL;
    if (cacert ? !SSL_CTX_load_verify_file(context, cacert)
               : !SSL_CTX_set_default_verify_paths(context)) {
        snprintf(why, why_size, "cannot use %s%s: %s", cacert ? "--cacert " : "the system's CAs",
                 cacert ? cacert : "", cause_of_failure("it holds no certificate in PEM format"));
        return discard_context(context);
    }
    if (certificate && !use_certificate(context, "upstream", certificate, key, why, why_size))
        return discard_context(context);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    /* As in curl, a certificate that is trusted need not be a root. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, keep_session);
    ERR_clear_error();
    return context;
}

static bool is_same_list(const STACK_OF(X509) * one, const STACK_OF(X509) * other)
{
    bool is_same = sk_X509_num(one) == sk_X509_num(other);
    for (int i = 0; is_same && i < sk_X509_num(one); i++)
        is_same = X509_cmp(sk_X509_value(one, i), sk_X509_value(other, i)) == 0;
    return is_same;
}

static bool trusts_the_same(const SSL_CTX *one, const SSL_CTX *other)
{
    STACK_OF(X509) *first = X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(one));
    STACK_OF(X509) *second = X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(other));
    bool is_same = first && second && is_same_list(first, second);
    sk_X509_pop_free(first, X509_free);
    sk_X509_pop_free(second, X509_free);
    ERR_clear_error();
    return is_same;
}

bool tls_has_same_certificates(SSL_CTX *one, SSL_CTX *other)
{
    const X509 *first = SSL_CTX_get0_certificate(one), *second = SSL_CTX_get0_certificate(other);
    STACK_OF(X509) *first_chain = NULL, *second_chain = NULL;
    SSL_CTX_get0_chain_certs(one, &first_chain);
    SSL_CTX_get0_chain_certs(other, &second_chain);
    return (first && second ? X509_cmp(first, second) == 0 : first == second) &&
           is_same_list(first_chain, second_chain) && trusts_the_same(one, other);
}

void tls_client_use(tls_client *self, SSL_CTX *context)
{
    if (context)
        SSL_CTX_up_ref(context);
    SSL_CTX_free(self->context);
    SSL_SESSION_free(self->session);
    *self = (tls_client){context, NULL};
}

static bool expect_host(SSL *connection, const char *host)
{
    /* Certificates and SNI have neither an address's zone nor a name's final dot. */
    char name[NI_MAXHOST];
    size_t size = strcspn(host, "%");
    if (size > 0 && host[size - 1] == '.')
        size--;
    if (size == 0 || size >= sizeof name)
        return false;
    memcpy(name, host, size);
    name[size] = '\0';

    struct in6_addr unused;
    if (inet_pton(AF_INET, name, &unused) == 1 || inet_pton(AF_INET6, name, &unused) == 1)
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(connection), name);
    SSL_set_hostflags(connection, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(connection, name) && SSL_set_tlsext_host_name(connection, name);
}

bool tls_has_chosen_http2(const SSL *connection)
{
    const unsigned char *name;
    unsigned size;
    SSL_get0_alpn_selected(connection, &name, &size);
    return size == strlen("h2") && memcmp(name, "h2", size) == 0;
}

SSL *tls_connect_to(tls_client *from, const char *host, bool offers_http2)
{
    const char *protocols = offers_http2 ? HTTP_2 HTTP_1_1 : HTTP_1_1;
    SSL *connection = SSL_new(from->context);
    if (connection && expect_host(connection, host) && SSL_set_app_data(connection, from) &&
        SSL_set_alpn_protos(connection, (const unsigned char *)protocols,
                            (unsigned)strlen(protocols)) == 0) {
        if (from->session)
            resume(connection, from->session);
        SSL_set_connect_state(connection);
    } else {
        SSL_free(connection);
        connection = NULL;
    }
    ERR_clear_error();
    return connection;
}
