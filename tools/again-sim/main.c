/* again-sim runs the real library against a simulated server, and prints what happened.
 *
 * One invocation is a study: one scenario, and the variants that are compared in it. A variant is a
 * policy with its guards. options.c and variants.c set the study up, model/ runs it, and render/
 * prints its results and which variant did best. */
#include "model/simulate.h"
#include "options.h"
#include "render/progress.h"
#include "say.h"

const char program_name[] = "again-sim";
const int program_failure = 2;

static void show_progress(void *bar, double share_done)
{
    progress_show(bar, share_done);
}

int main(int argc, char **argv)
{
    static study work;
    print_function *print = read_options(&work, argc, argv);
    progress bar = progress_begin();
    const variant *too_large = simulate(&work, show_progress, &bar);
    progress_erase(&bar);
    if (too_large)
        die("\"%s\" passes the limit of %d attempts, %d waits for a rate guard or %d calls in "
            "flight, in one run; give it "
            "fewer attempts or layers, a deadline or smaller sizes",
            too_large->label, MOST_ATTEMPTS, MOST_WAITS, MOST_IN_FLIGHT);
    print(&work);
    exit_after_output();
}
