/* Downloads a URL, resuming when the connection breaks. The file appears whole or not at all, and
 * a run that was stopped is continued by the next. Usage: fetch URL FILE */
#include <again/curl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static again_cancel *cancel;

static void on_signal(int number)
{
    (void)number;
    again_cancel_trigger(cancel); /* NOLINT(bugprone-signal-handler): it is made for this */
}

static void draw_progress(uint64_t done, uint64_t total, void *user)
{
    (void)user;
    static again_ns next_drawing;
    if (done != total && again_now() < next_drawing)
        return;
    next_drawing = again_now() + AGAIN_MS(100);
    int filled = total ? (int)(30 * (double)done / (double)total) : 0;
    fprintf(stderr, "\r[%-30.*s] %.1f MB ", filled, "##############################",
            (double)done / 1e6);
}

int main(int argc, char **argv)
{
    if (argc != 3 || again_cancel_new(&cancel) != 0) {
        fprintf(stderr, "usage: fetch URL FILE\n");
        return 2;
    }
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);

    CURL *easy = curl_easy_init();
    again_curl_request request = {.url = argv[1],
                                  .save_to = argv[2],
                                  .progress = isatty(STDERR_FILENO) ? draw_progress : NULL};
    again_curl_response response;
    again_reason reason =
        again_curl_perform(easy, &request, NULL, &(again_context){.cancel = cancel}, &response);
    char summary[200];
    again_status_format(&response.retry, summary, sizeof summary);
    fprintf(stderr, "%s\n", summary);
    if (response.error[0])
        fprintf(stderr, "%s\n", response.error);
    again_curl_response_clear(&response);
    curl_easy_cleanup(easy);
    return reason != AGAIN_SUCCEEDED;
}
