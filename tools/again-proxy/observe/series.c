#include "observe/series.h"

#include "observe/record.h"

#include <again/again.h>
#include <assert.h>

#define PREFIX "again_proxy_"

static const struct {
    int most_ms;
    const char *label;
} buckets[] = {{1, "0.001"}, {5, "0.005"},  {10, "0.01"},  {25, "0.025"}, {50, "0.05"},
               {100, "0.1"}, {250, "0.25"}, {500, "0.5"},  {1000, "1"},   {2500, "2.5"},
               {5000, "5"},  {10000, "10"}, {30000, "30"}, {60000, "60"}, {0, "+Inf"}};
static_assert(COUNT_OF(buckets) == LATENCY_BUCKETS, "each bucket has a counter");

static void count_latency(request_counts *self, again_ns latency)
{
    size_t bucket = 0;
    while (bucket < LATENCY_BUCKETS - 1 && latency > AGAIN_MS(buckets[bucket].most_ms))
        bucket++;
    counter_add(&self->latencies[bucket], 1);
    if (latency > 0)
        counter_add(&self->latency_sum_us, (uint64_t)latency / 1000);
}

void request_counts_add(request_counts *self, const request_record *ended)
{
    counter_add(&self->statuses[(unsigned)ended->status % STATUS_LIMIT], 1);
    count_latency(self, ended->answered - ended->began);
    if (ended->call) {
        assert((unsigned)ended->call->reason < REASONS);
        counter_add(&self->stops[ended->call->reason], 1);
        counter_add(&self->attempts, (uint64_t)ended->call->attempts);
    }
}

series series_begin(buffer *out, const char *name, const char *type, const char *meaning)
{
    buffer_printf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, meaning, name,
                  type);
    return (series){.out = out, .name = name};
}

static void write_label(buffer *out, const char *before, const char *label, const char *value)
{
    buffer_add_text(out, before);
    buffer_add_text(out, label);
    buffer_add_text(out, "=\"");
    for (const char *at = value; *at; at++) {
        if (strchr("\\\"\n", *at))
            buffer_add_text(out, "\\");
        buffer_add(out, *at == '\n' ? "n" : at, 1);
    }
    buffer_add_text(out, "\"");
}

/* All of a sample that comes before its number. `label` may be NULL. */
static void write_name(series self, const char *suffix, const char *label, const char *value)
{
    buffer_add_text(self.out, PREFIX);
    buffer_add_text(self.out, self.name);
    buffer_add_text(self.out, suffix);
    if (self.label)
        write_label(self.out, "{", self.label, self.value);
    if (label)
        write_label(self.out, self.label ? "," : "{", label, value);
    buffer_add_text(self.out, self.label || label ? "} " : " ");
}

static void write_count(buffer *out, uint64_t count)
{
    buffer_add_number(out, count);
    buffer_add_text(out, "\n");
}

void series_write_value(series self, double value)
{
    write_name(self, "", NULL, NULL);
    buffer_printf(self.out, "%.15g\n", value);
}

void series_write_labelled(series self, const char *label, const char *value, uint64_t count)
{
    write_name(self, "", label, value);
    write_count(self.out, count);
}

void series_write_statuses(series self, const request_counts *counts)
{
    for (int status = 0; status < STATUS_LIMIT; status++)
        if (counts->statuses[status] || status == 200)
            series_write_labelled(self, "status", status_label(status).text,
                                  counts->statuses[status]);
}

void series_write_stops(series self, const request_counts *counts)
{
    for (int reason = 0; reason < REASONS; reason++)
        series_write_labelled(self, "reason", again_reason_name((again_reason)reason),
                              counts->stops[reason]);
}

void series_write_latency(series self, const request_counts *counts)
{
    uint64_t count = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        count += counts->latencies[i];
        write_name(self, "_bucket", "le", buckets[i].label);
        write_count(self.out, count);
    }
    write_name(self, "_sum", NULL, NULL);
    buffer_printf(self.out, "%.6f\n", (double)counts->latency_sum_us / 1e6);
    write_name(self, "_count", NULL, NULL);
    write_count(self.out, count);
}
