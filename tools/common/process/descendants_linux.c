/* Finding an attempt's descendants. A process group for each attempt would be simpler, but it
 * breaks Ctrl-C, prompts, or a pager later in the pipeline. So we become the subreaper instead,
 * which keeps every descendant below us in the process tree, and read that tree from /proc. */
#include "descendants.h"
#include "say.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Numbered as in proc(5). */
enum { STAT_STATE = 3, STAT_PARENT = 4, STAT_THREADS = 20, STAT_START = 22 };

typedef struct process {
    pid_t id, parent;
    unsigned long long start; /* tells it from a later process with the same id */
    bool alive;
} process;

typedef struct process_list {
    process *all;
    size_t count, room;
} process_list;

/* What --between has started, and what we inherited, as after `helper & exec again ...`. */
static process_list spared;

static bool has_children(void)
{
    siginfo_t unused;
    return waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* A /proc from another PID namespace would name the wrong processes. */
static bool proc_is_ours(void)
{
    char self[32] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

static bool read_process(pid_t id, process *out)
{
    char path[32], stat[1024] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", id);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, stat, sizeof stat - 1);
    close(fd);

    const char *fields[STAT_START + 1];
    const char *at = size > 0 ? strrchr(stat, ')') : NULL; /* the name before it can be anything */
    for (int field = STAT_STATE; field <= STAT_START; field++) {
        if (!at || !(at = strchr(at, ' ')))
            return false;
        fields[field] = ++at;
    }
    *out = (process){id, (pid_t)strtol(fields[STAT_PARENT], NULL, 10),
                     strtoull(fields[STAT_START], NULL, 10),
                     *fields[STAT_STATE] != 'Z' || strtol(fields[STAT_THREADS], NULL, 10) > 1};
    return true;
}

static bool is_spared(const process *one)
{
    for (size_t i = 0; i < spared.count; i++)
        if (spared.all[i].id == one->id && spared.all[i].start == one->start)
            return true;
    return false;
}

static process_list list_processes(void)
{
    process_list list = {0};
    DIR *proc = proc_is_ours() ? opendir("/proc") : NULL;
    if (!proc)
        return list;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        process found;
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id <= 0 || !read_process(id, &found) || is_spared(&found))
            continue;
        if (list.count == list.room) {
            list.room = 2 * list.room + 256;
            list.all = allocated(realloc(list.all, list.room * sizeof(process)));
        }
        list.all[list.count++] = found;
    }
    closedir(proc);
    return list;
}

/* Parents come before their children. */
static process_list list_descendants(void)
{
    process_list list = has_children() ? list_processes() : (process_list){0};
    size_t found = 0;
    for (size_t next = 0; next <= found; next++) {
        pid_t parent = next == 0 ? getpid() : list.all[next - 1].id;
        for (size_t i = found; i < list.count; i++) {
            process one = list.all[i];
            if (one.parent == parent) {
                list.all[i] = list.all[found];
                list.all[found++] = one;
            }
        }
    }
    list.count = found;
    return list;
}

void descendants_adopt(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void descendants_spare_present(void)
{
    free(spared.all);
    spared = (process_list){0};
    spared = list_descendants();
}

void descendants_tie_to_parent(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

delivery descendants_signal(pid_t child, int signal)
{
    process_list descendants = list_descendants();
    delivery sent = {0};
    if (child)
        deliver(&sent, child, signal);
    for (size_t i = 0; i < descendants.count; i++)
        if (descendants.all[i].id != child && descendants.all[i].alive)
            deliver(&sent, descendants.all[i].id, signal);
    free(descendants.all);
    return sent;
}
