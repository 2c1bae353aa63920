#include "chain.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static again_ns unix_now(void)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    return AGAIN_SECONDS(wall.tv_sec) + wall.tv_nsec;
}

void again_chain_obey(const struct curl_slist *headers, again_ns now, again_context *context)
{
    (void)again_http_chain_read(again_look_up_header, headers, now, unix_now(), context);
}

static bool add_line(struct curl_slist **list, const char *line)
{
    struct curl_slist *longer = curl_slist_append(*list, line);
    if (longer)
        *list = longer;
    return longer != NULL;
}

/* Adds the line as it is, unless it is a timeout, which gets the time that is left. */
static bool add_with_time_left(struct curl_slist **list, const char *line,
                               const again_context *attempt, again_ns now)
{
    char name[64], left[AGAIN_HTTP_TIMEOUT_SIZE], made[sizeof name + sizeof ": " + sizeof left];
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(line, ":"), line);
    if (again_http_chain_timeout(name, attempt, now, left, sizeof left) == 0)
        return add_line(list, line);
    (void)snprintf(made, sizeof made, "%s: %s", name, left);
    return add_line(list, made);
}

static const char *baggage_in(const struct curl_slist *header)
{
    return again_header_in(&(struct curl_slist){header->data, NULL}, "baggage");
}

/* Joins the lines of baggage into one, since its limits are on the whole. */
static bool add_baggage(struct curl_slist **list, const struct curl_slist *headers,
                        const again_context *attempt, again_ns now)
{
    enum { ROOM_FOR_OURS = 64 };
    size_t room = ROOM_FOR_OURS;
    for (const struct curl_slist *header = headers; header; header = header->next)
        room += baggage_in(header) ? strlen(header->data) : 0;
    char *came = calloc(2, room + sizeof "baggage: ");
    if (!came)
        return false;
    char *end = came, *line = came + room;
    for (const struct curl_slist *header = headers; header; header = header->next) {
        const char *value = baggage_in(header);
        if (value)
            end = stpcpy(stpcpy(end, value), ",");
    }
    size_t size =
        again_http_chain_baggage(came, attempt, now, unix_now(), stpcpy(line, "baggage: "), room);
    bool is_made = size == 0 || add_line(list, line);
    free(came);
    return is_made;
}

bool again_chain_headers(const struct curl_slist *headers, const again_call *call, again_ns now,
                         struct curl_slist **out)
{
    again_context attempt = again_child(call);
    curl_slist_free_all(*out);
    *out = NULL;
    for (const struct curl_slist *header = headers; header; header = header->next)
        if (!baggage_in(header) && !add_with_time_left(out, header->data, &attempt, now))
            return false;
    return add_baggage(out, headers, &attempt, now);
}
