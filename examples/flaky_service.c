/* A TCP service on loopback that resets two connections out of three and greets the third.
 * It prints its port, and ends by itself after a minute. */
#include <arpa/inet.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, size) != 0 || listen(listener, 512) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) != 0) {
        perror("flaky_service");
        return 1;
    }
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    alarm(60);

    static const char greeting[] = "hello from the flaky service\n";
    static const struct linger reset = {.l_onoff = 1, .l_linger = 0};
    for (int client, count = 1; (client = accept(listener, NULL, NULL)) >= 0; count++) {
        if (count % 3 == 0)
            send(client, greeting, sizeof greeting - 1, MSG_NOSIGNAL);
        else
            setsockopt(client, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
        close(client);
    }
    perror("flaky_service");
    return 1;
}
