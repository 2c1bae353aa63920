#include <again/again.h>
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* Makes one attempt, and says how it went. */
static again_outcome try_connect(const again_call *call, void *address)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0)
        return again_from_errno(errno);
    int error = connect(fd, address, sizeof(struct sockaddr_in)) == 0 ? 0 : errno;
    close(fd);
    return again_from_errno(error);
}

int main(void)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(9000), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    again_policy policy = {.attempts = 3, .delay = AGAIN_MS(100)};
    again_status status;
    again_reason reason = again_run(&policy, NULL, try_connect, &address, &status);

    char line[200];
    again_status_format(&status, line, sizeof line);
    puts(line);
    return reason == AGAIN_SUCCEEDED ? 0 : 1;
}
