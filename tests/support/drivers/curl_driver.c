/* Makes requests with libagain-curl, all on one easy handle. */
#include "order.h"

#include <again/curl.h>
#include <again/guards.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

typedef struct job {
    int source, sink;
    uint64_t done, total;
    int turns; /* of the multi loop */
    char events[64];
    again_status at_end; /* as the hook saw it */
} job;

static CURL *easy;
static CURLM *multi;
static again_cancel *cancel;
static again_budget budget;
static again_breaker breaker;
static again_rate rate;

static atomic_int next_leap, seconds_leapt;

/* Replaces libc's, so that a test need not sit through a long silence. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock != CLOCK_REALTIME)
        time->tv_sec += seconds_leapt;
    return result;
}

static int64_t read_source(void *buffer, size_t size, uint64_t offset, void *work)
{
    return pread(((job *)work)->source, buffer, size > 50000 ? 50000 : size, (off_t)offset);
}

static bool write_sink(const void *data, size_t size, void *work)
{
    return write(((job *)work)->sink, data, size) == (ssize_t)size;
}

static void note_progress(uint64_t done, uint64_t total, void *work)
{
    ((job *)work)->done = done;
    ((job *)work)->total = total;
}

static void note_event(int event, const again_status *status, void *work)
{
    ((job *)work)->at_end = *status;
    char *events = ((job *)work)->events;
    if (strlen(events) + 1 < sizeof((job *)work)->events)
        events[strlen(events)] = " ARHD"[event];
}

static again_outcome judge(const again_curl_response *response, again_outcome proposed, void *work)
{
    (void)work;
    if (again_curl_header(response, "x-verdict"))
        proposed.verdict =
            (again_verdict)strtol(again_curl_header(response, "x-verdict"), NULL, 10);
    return proposed;
}

static bool commit(const again_curl_response *so_far, void *work)
{
    (void)work;
    return so_far->body_size >= number("commit");
}

static void on_alarm(int signal)
{
    (void)signal;
    seconds_leapt += next_leap;
    if (!next_leap)
        again_cancel_trigger(cancel); /* NOLINT(bugprone-signal-handler): it is made for this */
}

static bool attempt_in_multi(again_curl_transfer *transfer, job *work)
{
    int count;
    CURLMsg *message = NULL;
    curl_multi_add_handle(multi, easy);
    for (; !again_cancel_triggered(cancel); work->turns++) {
        curl_multi_perform(multi, &count);
        if ((message = curl_multi_info_read(multi, &count)))
            break;
        curl_multi_poll(multi, NULL, 0, 100, NULL);
    }
    CURLcode result = message ? message->data.result : CURLE_OK;
    curl_multi_remove_handle(multi, easy);
    if (message)
        again_curl_done(transfer, result, again_now());
    return message != NULL;
}

static void perform_in_multi(const again_curl_request *request, const again_policy *policy,
                             const again_context *context, again_curl_response *response)
{
    again_curl_transfer *transfer;
    if (again_curl_start(easy, request, policy, context, again_now(), &transfer) != 0) {
        *response = (again_curl_response){.retry.reason = AGAIN_STOP_INVALID};
        again_curl_request_check(request, response->error, sizeof response->error);
        return;
    }
    again_ns until;
    for (again_action action; !again_cancel_triggered(cancel) &&
                              (action = again_curl_step(transfer, again_now(), &until));) {
        ((job *)request->user)->turns++;
        if (action == AGAIN_WAIT)
            curl_multi_poll(multi,
                            &(struct curl_waitfd){again_cancel_fd(cancel), CURL_WAIT_POLLIN, 0}, 1,
                            (int)((until - again_now()) / AGAIN_MS(1) + 1), NULL);
        else if (!attempt_in_multi(transfer, request->user))
            break;
    }
    again_curl_finish(transfer, again_now(), response);
}

static void print_response(const again_curl_response *response, const job *work)
{
    long version;
    curl_easy_getinfo(easy, CURLINFO_HTTP_VERSION, &version);
    printf("{\"reason\":\"%s\",\"attempts\":%lld,\"maybe_applied\":%u,\"result\":%d,\"status\":%d,"
           "\"wait\":%f,\"retry_after\":%f,\"progress\":[%llu,%llu],\"turns\":%d,\"events\":\"%s\","
           "\"http2\":%d,\"code\":%d,",
           again_reason_name(response->retry.reason), (long long)response->retry.attempts,
           response->retry.flags, response->result, response->status,
           (double)response->retry.wait / 1e9, (double)response->retry.last.retry_after / 1e9,
           (unsigned long long)work->done, (unsigned long long)work->total, work->turns,
           work->events, version == CURL_HTTP_VERSION_2_0, response->retry.last.code);
    printf("\"hook_reason\":\"%s\",\"hook_maybe_applied\":%u,\"headers\":[",
           again_reason_name(work->at_end.reason), work->at_end.flags);
    for (const struct curl_slist *header = response->headers; header; header = header->next) {
        print_json_text(header->data, strlen(header->data));
        printf(header->next ? "," : "");
    }
    printf("],\"error\":");
    print_json_text(response->error, strlen(response->error));
    printf(",\"body\":");
    print_json_text(response->body, response->body_size);
    printf("}\n");
}

static again_curl_request request_from_order(job *work)
{
    struct curl_slist *headers = NULL;
    for (int i = 0; nth_item("header", i); i++)
        headers = curl_slist_append(headers, nth_item("header", i));
    work->source = item("source") ? open(item("source"), O_RDONLY) : -1;
    work->sink = item("sink") ? open(item("sink"), O_WRONLY | O_CREAT | O_TRUNC, 0600) : -1;
    return (again_curl_request){.method = item("method"),
                                .url = item("url"),
                                .headers = headers,
                                .idempotency_key = item("key"),
                                .body = item("body"),
                                .source = item("source") ? read_source : NULL,
                                .body_size = item("body") ? strlen(item("body")) : number("size"),
                                .sink = item("sink") ? write_sink : NULL,
                                .save_to = item("save_to"),
                                .progress = note_progress,
                                .judge = item("judge") ? judge : NULL,
                                .commit = item("commit") ? commit : NULL,
                                .user = work,
                                .max_response_size = number("max_size"),
                                .flags = number("flags"),
                                .no_resume = number("no_resume"),
                                .key_untrusted = number("key_untrusted")};
}

static void obey(void)
{
    job work = {0};
    again_curl_request request = request_from_order(&work);
    again_policy policy = {.delay = AGAIN_ZERO};
    if (again_policy_parse(&policy, item("policy") ? item("policy") : "", NULL, 0) != 0 ||
        again_cancel_new(&cancel) != 0)
        abort();
    if (item("raw_timeout"))
        policy.timeout = (again_ns)number("raw_timeout");
    again_context context = {.flags = number("context_flags"),
                             .budget = item("guarded") ? &budget : NULL,
                             .breaker = item("guarded") ? &breaker : NULL,
                             .rate = item("paced") ? &rate : NULL,
                             .cancel = cancel,
                             .clock = item("fake_clock") ? &(again_fake_clock){0} : NULL,
                             .hook = note_event,
                             .user = &work};
    if (item("cacert"))
        curl_easy_setopt(easy, CURLOPT_CAINFO, item("cacert"));
    if (item("decodes"))
        curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "");
    if (item("tunnel"))
        curl_easy_setopt(easy, CURLOPT_PROXY, item("tunnel"));
    if (item("login")) {
        curl_easy_setopt(easy, CURLOPT_USERPWD, item("login"));
        curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_ANY);
    }
    next_leap = (int)number("leap");
    if (item("cancel") || next_leap)
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300000}, NULL);

    again_curl_response response;
    if (number("multi"))
        perform_in_multi(&request, &policy, &context, &response);
    else
        again_curl_perform(easy, &request, &policy, &context, &response);
    print_response(&response, &work);
    again_curl_response_clear(&response);
    again_cancel_free(cancel);
    curl_slist_free_all((struct curl_slist *)request.headers);
    close(work.source);
    close(work.sink);
}

/* The handle as its owner would use it afterwards, with nothing but a URL. */
static void perform_plainly(void)
{
    void *private = NULL;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, (char **)&private);
    curl_easy_setopt(easy, CURLOPT_URL, item("plain"));
    if (private != &easy || curl_easy_perform(easy) != CURLE_OK)
        abort();
}

int main(void)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    again_budget_init(&budget, &(again_budget_settings){.reserve = 2});
    easy = curl_easy_init();
    multi = curl_multi_init();
    curl_easy_setopt(easy, CURLOPT_PRIVATE, &easy);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "driver");
    while (read_order())
        (item("plain") ? perform_plainly : obey)();
    curl_easy_cleanup(easy);
    curl_multi_cleanup(multi);
    return 0;
}
