#include <again/curl.h>
#include <stdio.h>
#include <string.h>

/* Usage: request URL [BODY]. With a body it sends a POST. */
int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    CURL *easy = curl_easy_init();
    again_curl_request request = {.method = "GET", .url = argv[1]};
    if (argc > 2) {
        request.method = "POST";
        request.body = argv[2];
        request.body_size = strlen(argv[2]);
    }
    again_policy policy = {.delay = AGAIN_MS(100), .timeout = AGAIN_SECONDS(10)};
    again_curl_response response;
    again_reason reason = again_curl_perform(easy, &request, &policy, NULL, &response);

    printf("%s, attempts: %d, status: %d\n", again_reason_name(reason),
           (int)response.retry.attempts, response.status);
    again_curl_response_clear(&response);
    curl_easy_cleanup(easy);
    return 0;
}
