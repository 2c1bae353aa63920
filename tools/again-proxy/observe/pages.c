/* Prometheus wants all samples of a metric together, under one heading. So each metric is written
 * where it first appears, followed by its samples from the later pages. */
#include "observe/pages.h"

/* One metric on one page. */
typedef struct section {
    const char *service;
    span heading, samples;
    bool is_written;
} section;

static span take_line(span *text)
{
    const char *end = memchr(text->data, '\n', text->size);
    return span_take(text, end ? (size_t)(end + 1 - text->data) : text->size);
}

/* A heading is a HELP line and a TYPE line, and may have no samples. */
static section take_section(span *text, const char *service)
{
    section taken = {.service = service, .heading = take_line(text)};
    taken.heading.size += take_line(text).size;
    taken.samples.data = text->data;
    while (text->size > 0 && *text->data != '#')
        taken.samples.size += take_line(text).size;
    return taken;
}

static void list_sections(const service_page *page, buffer *sections)
{
    sections->has_failed |= page->text.has_failed;
    for (span rest = buffer_span(&page->text); rest.size > 0;) {
        section next = take_section(&rest, page->service);
        buffer_add(sections, &next, sizeof next);
    }
}

static void write_samples(const section *self, buffer *out)
{
    for (span rest = self->samples; rest.size > 0;) {
        span line = take_line(&rest);
        if (self->service) {
            span name = span_take(&line, strcspn(line.data, "{ "));
            bool has_labels = *line.data == '{';
            span_take(&line, has_labels);
            buffer_add(out, name.data, name.size);
            buffer_add_text(out, "{service=\"");
            buffer_add_text(out, self->service);
            buffer_add_text(out, has_labels ? "\"," : "\"}");
        }
        buffer_add(out, line.data, line.size);
    }
}

static void write_metric(section *first, const section *end, buffer *out)
{
    span heading = first->heading;
    buffer_add(out, heading.data, heading.size);
    for (section *one = first; one < end; one++) {
        if (one->heading.size != heading.size ||
            memcmp(one->heading.data, heading.data, heading.size) != 0)
            continue;
        write_samples(one, out);
        one->is_written = true;
    }
}

void pages_join(service_page *pages, size_t count, buffer *out)
{
    buffer list = {0};
    for (size_t i = 0; i < count; i++)
        list_sections(&pages[i], &list);
    out->has_failed |= list.has_failed;
    section *all = (section *)(void *)list.data;
    size_t total = list.has_failed ? 0 : list.size / sizeof *all;
    for (size_t i = 0; i < total; i++)
        if (!all[i].is_written)
            write_metric(&all[i], all + total, out);
    buffer_clear(&list);
    for (size_t i = 0; i < count; i++)
        buffer_clear(&pages[i].text);
}
