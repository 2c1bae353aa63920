#include "between.h"

#include "process/descriptors.h"
#include "process/signals.h"

#include <again/again.h>
#include <unistd.h>

static void wait_and_reap(child *shell, again_ns until)
{
    struct pollfd watch;
    signals_poll(&watch, 1, until, shell->id);
    child_reap(shell);
}

ending between_run(char *const *command, stop_method stop, again_ns finish_by)
{
    redirection given[] = {
        {open_null(), STDIN_FILENO},
        {was_closed(STDERR_FILENO) ? open_null() : duplicate(STDERR_FILENO), STDOUT_FILENO}};
    child *shell = child_start(command, given, COUNT_OF(given), finish_by != AGAIN_UNLIMITED);
    while (shell->id && again_now() < finish_by)
        wait_and_reap(shell, finish_by);
    if (shell->id || shell->end.status != 0)
        for (child_stop(shell, stop); child_is_dying(shell);)
            wait_and_reap(shell, again_now() + POLL_INTERVAL);
    return child_finish(shell);
}
