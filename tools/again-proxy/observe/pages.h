/* Joins the metrics of several services into one page. */
#ifndef PROXY_PAGES_H
#define PROXY_PAGES_H

#include "net/buffer.h"

typedef struct service_page {
    const char *service; /* the label's value, which needs no escapes; or NULL for no label */
    buffer text;         /* as metrics.c writes it */
} service_page;

/* It clears the pages. */
void pages_join(service_page *pages, size_t count, buffer *out);

#endif
