/* Prints the CPU nanoseconds of a GET on a warm connection, with again_curl_perform and then with
 * bare curl_easy_perform. They take turns in short bursts. Usage: bench_request URL */
#include "stopwatch.h"

#include <again/curl.h>

enum { BURSTS = 200, BURST = 100 };

static size_t discard(char *data, size_t one, size_t size, void *user)
{
    (void)data, (void)one, (void)user;
    return size;
}

static void with_again(CURL *easy, const char *url)
{
    again_curl_response response;
    again_curl_perform(easy, &(again_curl_request){.url = url}, NULL, NULL, &response);
    require(response.status == 200, "again_curl_perform");
    again_curl_response_clear(&response);
}

static void bare(CURL *easy, const char *url)
{
    curl_easy_setopt(easy, CURLOPT_URL, url);
    require(curl_easy_perform(easy) == CURLE_OK, "curl_easy_perform");
}

static double burst(void (*request)(CURL *, const char *), CURL *easy, const char *url)
{
    double began = cpu_nanoseconds();
    for (int i = 0; i < BURST; i++)
        request(easy, url);
    return (cpu_nanoseconds() - began) / BURST / BURSTS;
}

int main(int argc, char **argv)
{
    require(argc == 2, "a URL");
    CURL *ours = curl_easy_init(), *theirs = curl_easy_init();
    curl_easy_setopt(theirs, CURLOPT_WRITEFUNCTION, discard);
    double our_time = 0, their_time = 0;
    for (int i = 0; i < BURSTS; i++) {
        our_time += burst(with_again, ours, argv[1]);
        their_time += burst(bare, theirs, argv[1]);
    }
    printf("%f %f\n", our_time, their_time);
    return 0;
}
