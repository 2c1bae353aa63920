/* Sends spans to the collector in batches, from a thread of its own. Its memory is fixed, so a
 * collector that is slow or dead loses spans and holds no request up. */
#ifndef PROXY_EXPORTER_H
#define PROXY_EXPORTER_H

#include "observe/otel_settings.h"

typedef struct exporter exporter;

/* The settings must last until it is closed. Dies on failure, as it is for start-up. */
exporter *exporter_open(const otel_settings *chosen);
/* From any thread. `spans` is from otlp_write_spans. */
void exporter_add(exporter *self, const buffer *spans, size_t count);
int64_t exporter_dropped(const exporter *self);
/* After the last span was added. Sends what is waiting, for up to a second, and frees it. */
void exporter_close(exporter *self);

#endif
