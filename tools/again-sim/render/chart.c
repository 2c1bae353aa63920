#include "chart.h"

#include "say.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { FEWEST_SLOTS = 10 };

double round_up_nicely(double value)
{
    static const double leads[] = {1, 2, 3, 4, 5, 6, 8};
    double magnitude = pow(10, floor(log10(value)));
    for (size_t i = 0; i < COUNT_OF(leads); i++)
        if (leads[i] * magnitude >= value)
            return leads[i] * magnitude;
    return 10 * magnitude;
}

int take_line(const char **text, int width)
{
    const char *line = *text;
    int length = (int)strcspn(line, "\n");
    if (length > width) {
        length = width;
        while (length > 0 && line[length] != ' ' && line[length - 1] != ',')
            length--;
        length = length ? length : width;
    }
    *text += length + (line[length] == ' ' || line[length] == '\n');
    return length;
}

static size_t slots_in_use(const study *work)
{
    if (work->scene.rate)
        return (size_t)(arrivals_end(&work->scene) / slot_length(&work->scene));
    size_t used = FEWEST_SLOTS;
    for (size_t i = 0; i < work->count; i++)
        for (size_t slot = used; slot < LOAD_SLOTS; slot++)
            if (work->variants[i].sums->load[slot])
                used = slot + 1;
    return (used + FEWEST_SLOTS - 1) / FEWEST_SLOTS * FEWEST_SLOTS;
}

static void describe_sizes(const scenario *scene, char *text)
{
    text += sprintf(text, "%" PRId64 " client%s", scene->clients, plural(scene->clients));
    if (is_chain(scene))
        text += sprintf(text, ", %" PRId64 " layers", scene->layers);
    if (is_batch(scene))
        text += sprintf(text, ", %" PRId64 " call%s", scene->calls, plural(scene->calls));
    if (scene->rate)
        text += sprintf(text, ", %" PRId64 " calls/s", scene->rate);
    if (scene->fault_rate)
        text += sprintf(text, " then %" PRId64, scene->fault_rate);
    if (has_workers(scene))
        text += sprintf(text, ", %" PRId64 " worker%s", scene->workers, plural(scene->workers));
    if (is_service(scene))
        text += sprintf(text, ", %s a request", duration_text(scene->time).text);
    if (is_service(scene) && scene->fault_time != scene->time)
        text += sprintf(text, " then %s", duration_text(scene->fault_time).text);
    if (is_service(scene))
        text += sprintf(text, ", patience %s", duration_text(scene->patience).text);
    else if (scene->capacity)
        text += sprintf(text, ", capacity %" PRId64 "/s", scene->capacity);
    if (scene->is_custom && scene->errors > 0)
        text += sprintf(text, ", %.6g%% fail in the fault", 100 * scene->errors);
    if (scene->tail > 0)
        text += sprintf(text, ", %.6g%% take %s in the fault", 100 * scene->tail,
                        duration_text(scene->tail_time).text);
    if (scene->change > 0)
        text += sprintf(text, " then %.6g/s", capacity_at(scene, LIMIT_CHANGES));
    if (scene->window)
        text += sprintf(text, " in windows of %s", duration_text(scene->window).text);
    if (scene->burst > 0)
        text += sprintf(text, " in bursts of %.8g", scene->burst);
    if (scene->retry_after)
        text += sprintf(text, ", Retry-After %s", duration_text(scene->retry_after).text);
    if (scene->fault)
        text += sprintf(text, ", fault from %s to %s", duration_text(FAULT_BEGINS).text,
                        duration_text(fault_period(scene).to).text);
    if (scene->runs > 1)
        sprintf(text, ", mean of %" PRId64 " runs", scene->runs);
}

chart chart_of(const study *work)
{
    const scenario *scene = &work->scene;
    chart frame = {.slots = slots_in_use(work), .top = fmax((double)scene->capacity, 1)};
    frame.seconds = (double)frame.slots * in_seconds(slot_length(scene));
    for (size_t i = 0; i < work->count; i++)
        frame.top = fmax(frame.top, peak_load(work->variants[i].sums));
    frame.top = round_up_nicely(fmax(frame.top, highest_capacity(scene)));
    frame.unit = charts_retries_only(scene) ? "retries per second" : "attempts per second";
    describe_sizes(scene, frame.sizes);
    return frame;
}

double load_in_part(const chart *frame, const variant *row, size_t part, size_t parts)
{
    size_t slot = part * frame->slots / parts;
    double load = load_in_slot(row->sums, slot);
    while (++slot < (part + 1) * frame->slots / parts)
        load = fmax(load, load_in_slot(row->sums, slot));
    return load;
}

again_ns time_of_part(const chart *frame, size_t part, size_t parts)
{
    return (again_ns)(((double)part + 0.5) / (double)parts * frame->seconds * 1e9);
}
