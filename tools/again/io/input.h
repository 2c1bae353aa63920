/* Giving every attempt the same bytes on one descriptor. */
#ifndef TOOL_INPUT_H
#define TOOL_INPUT_H

#include "spool.h"

#include <poll.h>

typedef enum input_kind {
    INPUT_INHERITED,
    INPUT_NULL,
    INPUT_REWOUND,  /* a file */
    INPUT_REPLAYED, /* a pipe or socket that reaches the child through us */
    INPUT_CHECKED   /* one that cannot, so that we only look whether it has been read */
} input_kind;

typedef struct input {
    input_kind kind;
    int fd; /* ours, and the child's too */
    char name[32];
    off_t start; /* of a file */
    off_t size;  /* of a file, or of what waited in a checked input, at the start */
    spool seen;  /* all that was taken from a pipe or socket */
    bool ended;

    /* For the current attempt: */
    int feed;      /* our end of its pipe, or its own opening of the file, or -1 */
    off_t fed;     /* of `seen` */
    bool narrow;   /* bytes are only shown to the child, and taken once it has read them */
    size_t shown;  /* in the feed, and still in `fd` too */
    bool has_room; /* the feed was writable and we have not written since */
} input;

/* The struct must not move afterwards. */
void input_open(input *in, int fd, input_kind kind);
/* Returns the child's descriptor for the caller to close, or -1 if it inherits ours. */
int input_begin(input *in);
struct pollfd input_watch(const input *in);
void input_advance(input *in, short events);
/* If a daemon still has the pipe, leaves a process behind that goes on feeding it. Without one,
 * the daemon would see a false end. */
void input_hand_over(input *in);
void input_end(input *in);
/* Whether bytes were read from it that no later attempt can have. */
bool input_is_spent(const input *in);

#endif
