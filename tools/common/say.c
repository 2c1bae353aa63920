#include "say.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_MESSAGE = 1024, ESCAPE_SIZE = 4 };

static const char *label;
static int chosen_failure;

void say_set_label(const char *text)
{
    label = text;
}

void die_set_status(int status)
{
    chosen_failure = status;
}

static void say_list(const char *format, va_list arguments)
{
    char message[LONGEST_MESSAGE];
    char line[LONGEST_MESSAGE * ESCAPE_SIZE];
    (void)vsnprintf(message, sizeof message, format, arguments);
    size_t length = 0;
    for (const unsigned char *at = (unsigned char *)message; *at; at++) {
        bool control = *at < ' ' || *at == 0x7F;
        length += (size_t)sprintf(line + length, control ? "\\x%02X" : "%c", *at);
    }
    if (label)
        (void)fprintf(stderr, "%s: [%s] %.*s\n", program_name, label, (int)length, line);
    else
        (void)fprintf(stderr, "%s: %.*s\n", program_name, (int)length, line);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
    exit(chosen_failure ? chosen_failure : program_failure);
}

void exit_after_output(void)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        die("cannot write to stdout: %s", strerror(errno));
    exit(EXIT_SUCCESS);
}

void *allocated(void *memory)
{
    if (!memory)
        die("out of memory");
    return memory;
}

short_text duration_text(again_ns duration)
{
    short_text result;
    again_duration_format(duration, result.text, sizeof result.text);
    return result;
}

void reserve_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/", O_RDONLY | O_CLOEXEC) != fd)
            die("cannot reserve descriptor %d: %s", fd, strerror(errno));
}
