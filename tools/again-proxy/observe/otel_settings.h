/* OpenTelemetry's environment variables. As its specification asks, a wrong value gets a warning
 * and never stops the proxy: a platform often sets them for every program in a pod. */
#ifndef PROXY_OTEL_SETTINGS_H
#define PROXY_OTEL_SETTINGS_H

#include "config/address.h"
#include "http/fields.h"

#include <again/core.h>
#include <openssl/ssl.h>

#define TRACES_PATH "/v1/traces"

typedef struct otel_settings {
    origin collector; /* without a base path */
    char path[sizeof((origin *)0)->base_path + sizeof TRACES_PATH];
    SSL_CTX *tls; /* or NULL */
    fields headers;
    fields resource; /* its attributes */
    again_ns timeout, batch_delay;
    bool follows_parent;
    double sampled_share;
} otel_settings;

/* False, with nothing to clear, if no spans are to be exported. */
bool otel_settings_read(otel_settings *out);
void otel_settings_clear(otel_settings *self);

#endif
