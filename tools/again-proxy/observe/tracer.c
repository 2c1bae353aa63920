#include "observe/tracer.h"

#include "observe/exporter.h"
#include "observe/otlp.h"

#include <stdlib.h>

struct tracer {
    otel_settings settings;
    exporter *exporter;
};

tracer *tracer_open(void)
{
    otel_settings chosen;
    if (!otel_settings_read(&chosen))
        return NULL;
    tracer *self = allocated(malloc(sizeof *self));
    self->settings = chosen;
    self->exporter = exporter_open(&self->settings);
    return self;
}

/* The last 56 bits of a trace's id are the random ones, so proxies with the same share keep the
 * same traces. */
static bool is_sampled(const otel_settings *chosen, const trace_context *trace)
{
    enum { RANDOM_DIGITS = 14 };
    if (chosen->follows_parent && trace->parent_id)
        return trace->flags & TRACE_SAMPLED;
    uint64_t all = UINT64_C(1) << 4 * RANDOM_DIGITS;
    uint64_t drawn = strtoull(trace->trace_id + TRACE_ID_DIGITS - RANDOM_DIGITS, NULL, 16);
    return drawn >= all - (uint64_t)(chosen->sampled_share * (double)all);
}

bool tracer_begin(const tracer *self, const fields *all, trace_context *out)
{
    trace_context_begin(out, all);
    bool is_chosen = is_sampled(&self->settings, out);
    out->flags = (uint8_t)((out->flags & ~TRACE_SAMPLED) | (is_chosen ? TRACE_SAMPLED : 0));
    return is_chosen;
}

void tracer_export(tracer *self, const request_record *ended)
{
    enum { USUAL_SIZE = 2 << 10 };
    buffer spans = {0};
    buffer_reserve(&spans, USUAL_SIZE);
    size_t count = otlp_write_spans(ended, &spans);
    exporter_add(self->exporter, &spans, count);
    buffer_clear(&spans);
}

int64_t tracer_spans_dropped(const tracer *self)
{
    return exporter_dropped(self->exporter);
}

void tracer_close(tracer *self)
{
    exporter_close(self->exporter);
    otel_settings_clear(&self->settings);
    free(self);
}
