/* Preloaded into a program that has AddressSanitizer, it keeps the size of the live heap in the
 * file that HEAP_GAUGE names. Unlike resident memory, that leaves out the sanitizer's quarantine
 * and the allocator's spare pages, so a small growth shows. */
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

static size_t (*allocated_bytes)(void);
static int file;

static void *report(void *unused)
{
    for (;;) {
        uint64_t bytes = allocated_bytes();
        if (pwrite(file, &bytes, sizeof bytes, 0) < 0)
            return unused;
        poll(NULL, 0, 100);
    }
}

__attribute__((constructor)) static void start(void)
{
    const char *path = getenv("HEAP_GAUGE");
    *(void **)&allocated_bytes =
        dlsym(dlopen(NULL, RTLD_NOW), "__sanitizer_get_current_allocated_bytes");
    file = path ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (!allocated_bytes || file < 0)
        abort();

    /* The thread must not take the program's signals. */
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, report, NULL) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
