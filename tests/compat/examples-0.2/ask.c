/* Reads a greeting from a TCP port on loopback, and retries if that fails. Usage: ask PORT */
#include <again/again.h>
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static again_outcome print_greeting(const again_call *call, void *address)
{
    (void)call;
    char greeting[256];
    ssize_t size = -1;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd >= 0 && connect(fd, address, sizeof(struct sockaddr_in)) == 0)
        size = read(fd, greeting, sizeof greeting);
    again_outcome outcome = again_from_errno(size < 0 ? errno : 0);
    close(fd);
    if (size > 0)
        fwrite(greeting, 1, (size_t)size, stdout);
    return outcome;
}

static void log_progress(int event, const again_status *status, void *user)
{
    (void)user;
    char text[200];
    if (event == AGAIN_EVENT_RETRY) {
        again_duration_format(status->wait, text, sizeof text);
        fprintf(stderr, "attempt %" PRId64 ": %s; waiting %s\n", status->attempts,
                strerror(status->last.code), text);
    } else if (event == AGAIN_EVENT_DONE) {
        again_status_format(status, text, sizeof text);
        fprintf(stderr, "%s\n", text);
    }
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: ask PORT\n");
        return 2;
    }
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtol(argv[1], NULL, 10)),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    again_policy policy = {.delay = AGAIN_MS(200)};
    /* A reset may come after the server has acted. Reading a greeting twice does no harm. */
    again_context context = {.flags = AGAIN_IDEMPOTENT, .hook = log_progress};
    return again_run(&policy, &context, print_greeting, &address, NULL) == AGAIN_SUCCEEDED ? 0 : 1;
}
