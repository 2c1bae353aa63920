#include "scratch.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

static const again_budget_settings small = {.reserve = 200, .refill = AGAIN_UNLIMITED};

static bool granted(again_budget *budget)
{
    again_call call = after_one_attempt(NULL, &(again_context){.budget = budget}, transient, 0);
    return again_status_of(&call)->reason == AGAIN_RUNNING;
}

static int set_up(void **state)
{
    return enter_scratch(state);
}

#define tear_down leave_scratch

TEST(the_file_is_private_and_keeps_its_balance_and_settings)
{
    again_budget *budget;
    struct stat about;
    assert_int_equal(again_budget_map("b", &small, &budget), 0);
    assert_true(granted(budget));
    again_budget_unmap(budget);
    assert_int_equal(stat("b", &about), 0);
    assert_int_equal(about.st_mode & 0777, 0600);

    assert_int_equal(again_budget_map("b", &(again_budget_settings){0}, &budget), -EEXIST);
    assert_int_equal(again_budget_map("b", NULL, &budget), 0);
    assert_between(budget_available(budget, 0), 199, 199);
    again_budget_unmap(budget);
}

TEST(racing_creators_share_one_budget)
{
    enum { PROCESSES = 16 };
    for (int i = 0; i < PROCESSES; i++) {
        if (fork() != 0)
            continue;
        again_budget *budget;
        int retries = 0;
        if (again_budget_map("b", &small, &budget) != 0)
            abort();
        for (int tries = 0; tries < 100; tries++)
            retries += granted(budget);
        _exit(retries);
    }
    int total = 0;
    for (int status; wait(&status) > 0; total += WEXITSTATUS(status))
        assert_true(WIFEXITED(status));
    assert_int_equal(total, 200);
}

TEST(killing_a_process_leaves_the_budget_sound)
{
    again_budget *budget;
    assert_int_equal(again_budget_map("b", &small, &budget), 0);
    for (useconds_t round = 0; round < 50; round++) {
        pid_t child = fork();
        for (int i = 0; child == 0 && i < 10000000; i++)
            PLAY(NULL, &(again_context){.budget = budget}, transient, ok);
        if (child == 0)
            _exit(0);
        usleep(100 * round);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
        for (int i = 0; i < 2; i++)
            PLAY(NULL, &(again_context){.budget = budget}, ok);
        assert_between(budget_available(budget, 0), 1, 200);
        assert_true(granted(budget));
    }
    again_budget_unmap(budget);
}

/* Spelled out, so that a change to the layout cannot go unnoticed. */
static const struct format_1 {
    char magic[16];
    uint64_t format, unused[5], account, down_period;
    double percent;
    int64_t reserve, refill, flags, reserved[4], earning, spare[5];
} sample = {"again budget\n",
            1,
            .account = UINT64_C(720720) * 3 << 24,
            .percent = 20,
            .reserve = 40,
            .refill = AGAIN_SECONDS(5),
            .flags = 1,
            .earning = 180180};

static int map_bytes(const void *bytes, size_t size, again_budget **out)
{
    FILE *file = fopen("b", "w+");
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fflush(file);
    int error = again_budget_map("b", NULL, out);
    char after[sizeof sample + 1];
    assert_int_equal(pread(fileno(file), after, sizeof after, 0), size);
    assert_memory_equal(after, bytes, size);
    fclose(file);
    return error;
}

TEST(format_1_opens_whole)
{
    char text[100];
    again_budget *budget;
    assert_int_equal(map_bytes(&sample, sizeof sample, &budget), 0);
    format_budget(budget, text, sizeof text);
    assert_string_equal(text, "percent=20,reserve=40,refill=5s,hold=off");
    PLAY(NULL, &(again_context){.budget = budget}, ok);
    assert_between(budget_available(budget, 0), 37.25, 37.25);
    again_budget_unmap(budget);
}

TEST(any_other_file_is_refused_and_left_alone)
{
    again_budget *budget = NULL;
    struct format_1 newer = sample, damaged = sample;
    newer.format = 2;
    damaged.refill = -1;
    assert_int_equal(map_bytes("", 0, &budget), -EBADMSG);
    assert_int_equal(map_bytes("my notes\n", 9, &budget), -EBADMSG);
    assert_int_equal(map_bytes(&sample, 100, &budget), -EBADMSG);
    assert_int_equal(map_bytes(&damaged, sizeof damaged, &budget), -EBADMSG);
    assert_int_equal(map_bytes(&newer, sizeof newer, &budget), -EPROTO);
    assert_int_equal(mkfifo("fifo", 0600), 0);
    assert_int_equal(again_budget_map("fifo", NULL, &budget), -EBADMSG);
    assert_int_equal(again_budget_map("missing/b", NULL, &budget), -ENOENT);
    assert_null(budget);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_file_is_private_and_keeps_its_balance_and_settings,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(racing_creators_share_one_budget, set_up, tear_down),
        cmocka_unit_test_setup_teardown(killing_a_process_leaves_the_budget_sound, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(format_1_opens_whole, set_up, tear_down),
        cmocka_unit_test_setup_teardown(any_other_file_is_refused_and_left_alone, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
