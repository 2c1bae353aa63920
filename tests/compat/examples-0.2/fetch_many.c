/* Gets many URLs at once on one multi loop, with one budget. Usage: fetch_many URL... */
#include <again/curl.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct job {
    const char *url;
    CURL *easy;
    again_curl_transfer *transfer;
    again_ns wake; /* AGAIN_UNLIMITED unless it is waiting */
} job;

static int unfinished, failed;

static void advance(CURLM *multi, job *one)
{
    again_ns until;
    again_action action = again_curl_step(one->transfer, again_now(), &until);
    one->wake = action == AGAIN_WAIT ? until : AGAIN_UNLIMITED;
    if (action == AGAIN_GO)
        curl_multi_add_handle(multi, one->easy);
    if (action != AGAIN_STOP)
        return;

    again_curl_response response;
    char summary[200];
    failed += again_curl_finish(one->transfer, again_now(), &response) != AGAIN_SUCCEEDED;
    unfinished--;
    again_status_format(&response.retry, summary, sizeof summary);
    printf("%s: %d, %zu bytes, %s\n", one->url, response.status, response.body_size, summary);
    again_curl_response_clear(&response);
    curl_easy_cleanup(one->easy);
}

static void collect_attempts(CURLM *multi)
{
    int count;
    curl_multi_perform(multi, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(multi, &count));) {
        job *one;
        CURLcode result = message->data.result; /* the message dies when the handle is removed */
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, (char **)&one);
        curl_multi_remove_handle(multi, one->easy);
        again_curl_done(one->transfer, result, again_now());
        advance(multi, one);
    }
}

static void run(CURLM *multi, job *jobs, int count)
{
    while (unfinished > 0) {
        again_ns now = again_now(), wake = now + AGAIN_SECONDS(1);
        for (job *one = jobs; one < jobs + count; one++) {
            if (one->wake <= now)
                advance(multi, one);
            wake = one->wake < wake ? one->wake : wake;
        }
        /* Unlike curl_multi_wait, this sleeps also when every transfer is waiting to retry. */
        if (unfinished > 0)
            curl_multi_poll(multi, NULL, 0, (int)((wake - now) / AGAIN_MS(1)) + 1, NULL);
        collect_attempts(multi);
    }
}

int main(int argc, char **argv)
{
    static again_budget budget;
    again_policy policy = {.delay = AGAIN_MS(200), .timeout = AGAIN_SECONDS(30)};
    job *jobs = calloc((size_t)argc, sizeof *jobs);
    CURLM *multi = curl_multi_init();
    for (int i = 1; jobs && multi && i < argc; i++) {
        job *one = &jobs[unfinished];
        *one = (job){.url = argv[i], .easy = curl_easy_init()};
        if (again_curl_start(one->easy, &(again_curl_request){.url = one->url}, &policy,
                             &(again_context){.budget = &budget}, again_now(), &one->transfer) != 0)
            break;
        curl_easy_setopt(one->easy, CURLOPT_PRIVATE, one);
        unfinished++;
    }
    failed = argc - 1 - unfinished;
    run(multi, jobs, unfinished);
    curl_multi_cleanup(multi);
    free(jobs);
    return failed > 0;
}
