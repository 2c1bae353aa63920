/* A file that is being downloaded, and that outlives the process. */
#ifndef AGAIN_CURL_PARTIAL_FILE_H
#define AGAIN_CURL_PARTIAL_FILE_H

#include "digest.h"

#include <stdbool.h>

typedef struct again_partial_file again_partial_file;

/* What is stored with the bytes. The pointers must outlive the file. */
typedef struct again_partial_state {
    uint64_t source;       /* names where the bytes come from */
    again_digest *content; /* of the bytes so far */
    void *notes;           /* the owner's, which are stored as they are */
    size_t notes_size;
} again_partial_state;

/* Those that return an int return 0 or a negative errno. */

/* Takes the partial file for `path`. If an earlier run left one from the same source, it fills in
 * the content and the notes, and otherwise it zeroes them. -EBUSY means that another download has
 * the file, and -ESPIPE that a name is taken by something other than a regular file. */
int again_partial_open(const char *path, again_partial_state state, again_partial_file **out);
/* Writes after the content. The bytes count once they are added to it and saved. */
int again_partial_append(again_partial_file *file, const void *data, size_t size);
int again_partial_save(again_partial_file *file);
int again_partial_empty(again_partial_file *file);
/* Gives the file its final name, durably. */
int again_partial_publish(again_partial_file *file);
/* Leaves files behind only if a later run can use them. NULL is allowed. */
void again_partial_close(again_partial_file *file);

#endif
