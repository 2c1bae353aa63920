/* No message quotes the endpoint or the headers, since either may hold a credential. */
#include "observe/otel_settings.h"

#include "flags.h"
#include "net/tls.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define NO_EXPORT ", so no spans are exported"
enum { LONGEST_LIST = 16 << 10 };

typedef struct variable {
    char name[sizeof "OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE"];
    span value; /* trimmed. An empty one counts as not set */
} variable;

static variable variable_named(const char *prefix, const char *rest)
{
    variable found;
    (void)snprintf(found.name, sizeof found.name, "%s%s", prefix, rest);
    const char *value = getenv(found.name);
    found.value = span_trimmed(span_of(value ? value : ""));
    return found;
}

static variable general(const char *name)
{
    return variable_named("OTEL_", name);
}

/* The form for traces overrides the one for all signals. */
static variable of_exporter(const char *name)
{
    variable own = variable_named("OTEL_EXPORTER_OTLP_TRACES_", name);
    return own.value.size ? own : variable_named("OTEL_EXPORTER_OTLP_", name);
}

static double read_number_or(variable from, double least, double most, double otherwise)
{
    char *end;
    double number = strtod(from.value.data, &end);
    if (from.value.size == 0)
        return otherwise;
    if (end == from.value.data + from.value.size && number >= least && number <= most)
        return number;
    say("%s needs a number from %.0f to %.0f, so %.0f is used", from.name, least, most, otherwise);
    return otherwise;
}

static again_ns read_milliseconds_or(variable from, double least, double otherwise)
{
    return (again_ns)(read_number_or(from, least, INT32_MAX, otherwise) * AGAIN_MS(1));
}

/* ---- Lists of NAME=VALUE ---- */

/* Adds a NUL too. False if a percent sign begins no escape, or if the text has a control. */
static bool percent_decode(span text, buffer *out)
{
    out->size = 0;
    for (size_t i = 0; i < text.size; i++) {
        char next = text.data[i];
        if (next == '%') {
            if (i + 2 >= text.size || hex_value(text.data[i + 1]) < 0 ||
                hex_value(text.data[i + 2]) < 0)
                return false;
            next = (char)(hex_value(text.data[i + 1]) * 16 + hex_value(text.data[i + 2]));
            i += 2;
        }
        buffer_add(out, &next, 1);
    }
    bool is_text = !has_control_character(buffer_span(out));
    buffer_add(out, "", 1);
    return is_text && !out->has_failed;
}

static bool read_pair(span pair, bool is_header, fields *out)
{
    const char *equals = memchr(pair.data, '=', pair.size);
    if (!equals)
        return false;
    span key = span_trimmed(span_take(&pair, (size_t)(equals - pair.data)));
    span_take(&pair, 1);
    buffer name = {0}, value = {0};
    bool is_valid = key.size > 0 && percent_decode(key, &name) &&
                    percent_decode(span_trimmed(pair), &value) &&
                    (!is_header || is_token(span_of(name.data)));
    if (is_valid)
        fields_set(out, name.data, value.data);
    buffer_clear(&name);
    buffer_clear(&value);
    return is_valid;
}

/* One wrong member discards the whole list. */
static fields read_pairs(variable from, bool are_headers)
{
    fields all = {0};
    bool is_valid = from.value.size <= LONGEST_LIST;
    for (span rest = from.value; is_valid && rest.size > 0;) {
        const char *comma = memchr(rest.data, ',', rest.size);
        span pair = span_trimmed(span_take(&rest, comma ? (size_t)(comma - rest.data) : rest.size));
        span_take(&rest, comma != NULL);
        is_valid = pair.size == 0 || read_pair(pair, are_headers, &all);
    }
    if (!is_valid) {
        say("%s is ignored: it needs NAME=VALUE pairs between commas, percent-encoded, in at most "
            "16 KiB",
            from.name);
        fields_clear(&all);
    }
    return all;
}

static bool is_set_by_exporter(const field *one, const void *unused)
{
    (void)unused;
    return one->id & (FIELD_CONTENT_LENGTH | FIELD_TRANSFER_ENCODING | FIELD_CONNECTION);
}

static fields read_headers(void)
{
    fields all = read_pairs(of_exporter("HEADERS"), true);
    fields_remove_if(&all, is_set_by_exporter, NULL);
    fields_set(&all, "Content-Type", "application/json");
    if (!fields_find(&all, "User-Agent", 0))
        fields_add(&all, "User-Agent", program_name);
    return all;
}

static fields read_resource(void)
{
    fields all = read_pairs(general("RESOURCE_ATTRIBUTES"), false);
    span service = general("SERVICE_NAME").value;
    if (service.size > 0)
        fields_set(&all, "service.name", service.data);
    else if (!fields_find(&all, "service.name", 0))
        fields_add(&all, "service.name", program_name);
    return all;
}

/* ---- The rest ---- */

static void read_sampler(otel_settings *out)
{
    static const char prefix[] = "parentbased_";
    span name = general("TRACES_SAMPLER").value;
    bool is_set = name.size > 0;
    out->follows_parent = strncasecmp(name.data, prefix, strlen(prefix)) == 0;
    span_take(&name, out->follows_parent ? strlen(prefix) : 0);
    out->sampled_share = span_is(name, "always_off") ? 0 : 1;
    if (span_is(name, "traceidratio")) {
        out->sampled_share = read_number_or(general("TRACES_SAMPLER_ARG"), 0, 1, 1);
    } else if (!span_is(name, "always_on") && !span_is(name, "always_off")) {
        out->follows_parent = true;
        if (is_set)
            say("OTEL_TRACES_SAMPLER needs always_on, always_off or traceidratio, perhaps after "
                "parentbased_, so parentbased_always_on is used");
    }
}

static bool is_wanted(void)
{
    span disabled = general("SDK_DISABLED").value, exporters = general("TRACES_EXPORTER").value;
    if (span_is(disabled, "true") || span_is(exporters, "none"))
        return false;
    if (disabled.size > 0 && !span_is(disabled, "false"))
        say("OTEL_SDK_DISABLED needs true or false, so false is used");
    if (exporters.size > 0 && !list_has_word(exporters.data, span_of("otlp"))) {
        say("OTEL_TRACES_EXPORTER does not name otlp" NO_EXPORT);
        return false;
    }
    variable protocol = of_exporter("PROTOCOL");
    if (span_is(protocol.value, "grpc")) {
        say("%s is grpc" NO_EXPORT
            "; use http/json or http/protobuf, and the collector's HTTP port",
            protocol.name);
        return false;
    }
    return true;
}

static bool read_endpoint(variable from, otel_settings *out)
{
    char why[WHY_SIZE];
    origin *to = &out->collector;
    if (!read_origin(from.name, from.value.data, to, why)) {
        say("%s needs an http or https URL with no user or query" NO_EXPORT, from.name);
        return false;
    }
    bool is_whole = strstr(from.name, "_TRACES_") && to->fixed.any.sa_family != AF_UNIX;
    bool ends_in_slash = !*to->base_path || from.value.data[from.value.size - 1] == '/';
    const char *ending = ends_in_slash ? "/" : "";
    (void)snprintf(out->path, sizeof out->path, "%s%s", to->base_path,
                   is_whole ? ending : TRACES_PATH);
    memset(to->base_path, 0, sizeof to->base_path);
    return true;
}

static const char *file_of(const char *name)
{
    span path = of_exporter(name).value;
    return path.size > 0 ? path.data : NULL;
}

static bool open_tls(otel_settings *out)
{
    char why[WHY_SIZE];
    const char *own = file_of("CLIENT_CERTIFICATE"), *key = file_of("CLIENT_KEY");
    out->tls =
        tls_context_for_upstream(file_of("CERTIFICATE"), own, key ? key : own, why, sizeof why);
    if (!out->tls)
        say("a certificate or key in OTEL_EXPORTER_OTLP_* is wrong" NO_EXPORT ": %s", why);
    return out->tls != NULL;
}

bool otel_settings_read(otel_settings *out)
{
    *out = (otel_settings){0};
    variable endpoint = of_exporter("ENDPOINT");
    if (endpoint.value.size == 0 || !is_wanted() || !read_endpoint(endpoint, out) ||
        (out->collector.is_tls && !open_tls(out)))
        return false;
    out->headers = read_headers();
    out->resource = read_resource();
    if (out->headers.records.has_failed || out->resource.records.has_failed)
        allocated(NULL);
    again_ns timeout = read_milliseconds_or(of_exporter("TIMEOUT"), 0, 10000);
    out->timeout = timeout > 0 ? timeout : AGAIN_UNLIMITED;
    out->batch_delay = read_milliseconds_or(general("BSP_SCHEDULE_DELAY"), 1, 5000);
    read_sampler(out);
    return true;
}

void otel_settings_clear(otel_settings *self)
{
    SSL_CTX_free(self->tls);
    fields_clear(&self->headers);
    fields_clear(&self->resource);
}
