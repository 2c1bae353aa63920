/* Prints the CPU nanoseconds of a call that succeeds at once under aws-c-io's standard retry
 * strategy: acquire a token, record the success, release the token. Each call starts from the
 * callback of the one before, so no thread has to be woken. That is its cheapest use. */
#include "../stopwatch.h"

#include <aws/io/event_loop.h>
#include <aws/io/retry_strategy.h>
#include <semaphore.h>

enum { CALLS = 300000 };

static struct aws_byte_cursor partition;
static sem_t finished;
static int calls;

static void on_token(struct aws_retry_strategy *strategy, int error, struct aws_retry_token *token,
                     void *user)
{
    require(!error && !aws_retry_token_record_success(token), "record_success");
    aws_retry_token_release(token);
    if (++calls == CALLS)
        sem_post(&finished);
    else
        require(!aws_retry_strategy_acquire_retry_token(strategy, &partition, on_token, user, 0),
                "acquire_retry_token");
}

int main(void)
{
    struct aws_allocator *allocator = aws_default_allocator();
    aws_io_library_init(allocator);
    struct aws_standard_retry_options options = {
        .backoff_retry_options.el_group = aws_event_loop_group_new(
            allocator, &(struct aws_event_loop_group_options){.loop_count = 1})};
    struct aws_retry_strategy *strategy = aws_retry_strategy_new_standard(allocator, &options);
    require(strategy && !sem_init(&finished, 0, 0), "a strategy");
    partition = aws_byte_cursor_from_c_str("service");

    double began = cpu_nanoseconds();
    require(!aws_retry_strategy_acquire_retry_token(strategy, &partition, on_token, NULL, 0),
            "acquire_retry_token");
    sem_wait(&finished);
    printf("%f\n", (cpu_nanoseconds() - began) / CALLS);
    return 0;
}
