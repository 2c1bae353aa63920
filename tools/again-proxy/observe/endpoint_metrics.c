#include "observe/metrics.h"

#include "observe/series.h"

void endpoint_metrics_write(const endpoint_status *endpoints, size_t count, buffer *out)
{
    static const struct {
        const char *name, *type, *meaning;
    } all[] = {
        {"endpoint_in_service", "gauge", "Whether an endpoint is in service."},
        {"endpoint_in_flight", "gauge", "Attempts that wait for an endpoint's answer."},
        {"endpoint_attempts_total", "counter", "Times that an endpoint was chosen."},
        {"endpoint_failures_total", "counter", "Those of them that failed."},
        {"endpoint_ejections_total", "counter", "Times that it was taken out of service."},
    };
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        series to = series_begin(out, all[i].name, all[i].type, all[i].meaning);
        to.label = "upstream";
        for (const endpoint_status *one = endpoints; one < endpoints + count; one++) {
            const int64_t values[COUNT_OF(all)] = {one->is_in_service, one->in_flight,
                                                   one->attempts, one->failures, one->ejections};
            to.value = one->upstream;
            series_write_labelled(to, "endpoint", one->name, (uint64_t)values[i]);
        }
    }
}
