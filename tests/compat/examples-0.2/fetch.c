/* Downloads a URL, resuming when the connection breaks. The file appears whole or not at all.
 * Usage: fetch URL FILE */
#include <again/curl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static again_cancel *cancel;

static void on_signal(int number)
{
    (void)number;
    again_cancel_trigger(cancel); /* NOLINT(bugprone-signal-handler): it is made for this */
}

static bool save(const void *data, size_t size, void *file)
{
    return fwrite(data, 1, size, file) == size;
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

static bool download(const char *url, FILE *file)
{
    CURL *easy = curl_easy_init();
    /* A timeout would limit the size of the file. Give up on a stalled attempt instead. */
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, 30L);
    again_curl_request request = {.url = url,
                                  .sink = save,
                                  .progress = isatty(STDERR_FILENO) ? draw_progress : NULL,
                                  .user = file,
                                  .flags = AGAIN_CURL_FOLLOW};
    again_curl_response response;
    again_reason reason = again_curl_perform(easy, &request, &(again_policy){.attempts = 10},
                                             &(again_context){.cancel = cancel}, &response);
    char summary[200];
    again_status_format(&response.retry, summary, sizeof summary);
    fprintf(stderr, "%s\n", summary);
    if (response.result != CURLE_OK)
        fprintf(stderr, "%s\n", curl_easy_strerror(response.result));
    bool got_it = reason == AGAIN_SUCCEEDED && response.status == 200;
    again_curl_response_clear(&response);
    curl_easy_cleanup(easy);
    return got_it;
}

int main(int argc, char **argv)
{
    if (argc != 3 || again_cancel_new(&cancel) != 0) {
        fprintf(stderr, "usage: fetch URL FILE\n");
        return 2;
    }
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);

    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.%ld.part", argv[2], (long)getpid());
    FILE *file = fopen(draft, "wx");
    if (!file) {
        perror(draft);
        return 1;
    }
    bool done = download(argv[1], file);
    if (ferror(file) ||
        (done && (fflush(file) != 0 || fsync(fileno(file)) != 0 || rename(draft, argv[2]) != 0))) {
        perror(argv[2]);
        done = false;
    }
    fclose(file);
    if (!done)
        unlink(draft);
    return !done;
}
