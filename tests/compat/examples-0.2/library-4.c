#include <again/http.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

/* Stands in for your client's way to find a header. */
static const char *look_up(const void *headers, const char *name, size_t index)
{
    return index == 0 && strcasecmp(name, "RateLimit") == 0 ? headers : NULL;
}

int main(void)
{
    again_http_request request = {.method = "GET"};
    again_context context = {.flags = again_http_can_repeat(&request) ? AGAIN_IDEMPOTENT : 0};
    again_call call;
    again_init(&call, NULL, &context, 0);
    again_step(&call, 0, NULL);

    again_http_result result = {.stage = AGAIN_HTTP_ANSWERED, .status = 429,
        .unix_now = AGAIN_SECONDS(time(NULL)), .lookup = look_up, .headers = "api;r=0;t=2"};
    again_report(&call, again_http_judge(&request, &result, again_status_of(&call)), 0);
    char line[200];
    again_status_format(again_status_of(&call), line, sizeof line);
    puts(line); /* attempt 1 failed (code 429); retrying in 2.41s */
}
