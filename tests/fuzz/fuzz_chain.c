/* The input is the value of every header that can carry a deadline or the mark of a retry. */
#include "fuzz.h"

#include <again/http.h>

static const char *in_every_header(const void *value, const char *name, size_t index)
{
    (void)name;
    return index == 0 ? value : NULL;
}

static const char *in_baggage(const void *value, const char *name, size_t index)
{
    return strcmp(name, "baggage") == 0 ? in_every_header(value, name, index) : NULL;
}

static char *baggage_for(const char *came, const again_context *context, again_ns now,
                         again_ns unix_now)
{
    size_t size = again_http_chain_baggage(came, context, now, unix_now, NULL, 0);
    char *made = malloc(size + 1);
    require(again_http_chain_baggage(came, context, now, unix_now, made, size + 1) == size);
    require(strlen(made) == size);
    return made;
}

static void check(const char *text, again_ns now, again_ns unix_now)
{
    again_context asked = {0}, told = {0};
    again_http_chain_read(in_every_header, text, now, unix_now, &asked);
    char *made = baggage_for(text, &asked, now, unix_now);
    char *others = baggage_for(text, NULL, now, unix_now);
    char *others_after = baggage_for(made, NULL, now, unix_now);
    require(strcmp(others, others_after) == 0 && strlen(others) <= strlen(text));
    require(strlen(made) < AGAIN_HTTP_BAGGAGE_SIZE || strcmp(made, others) == 0);
    require(again_http_chain_read(in_baggage, others, now, unix_now, &told) == 0);
    require(told.flags == 0 && told.not_after == 0);
    again_http_chain_read(in_baggage, made, now, unix_now, &told);
    require((told.flags & ~asked.flags) == 0 && (asked.not_after || !told.not_after));
    require(again_http_chain_timeout("grpc-timeout", &asked, now, NULL, 0) <= 9);
    require(again_http_chain_timeout("x-envoy-expected-rq-timeout-ms", &asked, now, NULL, 0) <
            AGAIN_HTTP_TIMEOUT_SIZE);
    free(made);
    free(others);
    free(others_after);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const again_ns clocks[] = {INT64_MIN, 0, AGAIN_SECONDS(1798794000), INT64_MAX};
    enum { CLOCKS = sizeof clocks / sizeof clocks[0] };
    char *text = strndup((const char *)data, size);
    for (size_t i = 0; i < CLOCKS; i++)
        for (size_t j = 0; j < CLOCKS; j++)
            check(text, clocks[i], clocks[j]);
    free(text);
    return 0;
}
