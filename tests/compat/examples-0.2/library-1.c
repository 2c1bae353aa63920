#include <again/again.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>

static again_outcome await_input(const again_call *call, void *fd)
{
    again_ns left = again_status_of(call)->finish_by - again_now();
    struct pollfd watch = {.fd = *(int *)fd, .events = POLLIN};
    int ready = poll(&watch, 1, left > 0 ? (int)(left / AGAIN_MS(1)) : 0);
    return again_from_errno(ready > 0 ? 0 : ready == 0 ? ETIMEDOUT : errno);
}

int main(void)
{
    again_policy policy = {.attempts = 3, .timeout = AGAIN_SECONDS(2)};
    again_context context = {.flags = AGAIN_IDEMPOTENT};
    again_status status;
    char line[200];
    int input = 0;
    again_run(&policy, &context, await_input, &input, &status);
    again_status_format(&status, line, sizeof line);
    puts(line);
    return status.reason != AGAIN_SUCCEEDED;
}
