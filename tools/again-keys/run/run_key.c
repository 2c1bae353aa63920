#include "run_key.h"

#include "output_record.h"
#include "say.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_SCOPE "run"
#define NOTE_START "again-keys run, "

/* Each word keeps its NUL, so `a b` differs from `"a b"`. The store keeps only a hash of this. */
static again_bytes join_words(char *const *command, char **joined)
{
    size_t size = 0;
    FILE *out = allocated(open_memstream(joined, &size));
    for (char *const *word = command; *word; word++)
        fwrite(*word, 1, strlen(*word) + 1, out);
    if (ferror(out) || fclose(out) != 0)
        die("out of memory");
    return (again_bytes){*joined, size};
}

/* The note has nothing of the command line, where any word may be a secret. */
void run_key_make(run_key *out, const char *scope, const char *key, char *const *command)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    snprintf(out->note, sizeof out->note, NOTE_START "process %d on %s", (int)getpid(), host);
    out->details = (again_key_details){.note = out->note};
    if (getentropy(&out->details.token, sizeof out->details.token) != 0)
        die("cannot get random bytes: %s", strerror(errno));
    out->key = (again_key){scope ? scope : DEFAULT_SCOPE, key, join_words(command, &out->request),
                           &out->details};
}

bool is_run_key(const again_key_info *info)
{
    return strncmp(info->note, NOTE_START, strlen(NOTE_START)) == 0;
}

again_keys_settings run_key_settings(again_keys_settings given)
{
    given.keep_keys = given.keep_keys ? given.keep_keys : AGAIN_UNLIMITED;
    given.retention = given.retention ? given.retention : given.keep_keys;
    given.max_result_size = LARGEST_OUTPUT_RECORD;
    return again_keys_settings_resolve(&given);
}
