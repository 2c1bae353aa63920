#include "audit.h"

#include "json.h"
#include "moment.h"
#include "show.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void put_operator(FILE *out)
{
    const struct passwd *user = getpwuid(getuid());
    fprintf(out, ",\"uid\":%ju", (uintmax_t)getuid());
    show_json_member(out, "user", user ? user->pw_name : NULL);
    show_json_member(out, "sudo_user", getenv("SUDO_USER"));
}

void audit_settlement(const again_key_info *former, const int32_t *code)
{
    char *line = NULL;
    size_t size = 0;
    FILE *out = allocated(open_memstream(&line, &size));
    fprintf(out, "{\"time\":\"%s\"", timestamp_text(wall_clock()).text);
    put_operator(out);
    show_json_member(out, "action", code ? "complete" : "release");
    if (code)
        fprintf(out, ",\"code\":%" PRId32, *code);
    show_json_member(out, "scope", former->scope);
    show_json_member(out, "key", former->key);
    fprintf(out, ",\"fence\":%" PRIu64, former->fence);
    show_json_member(out, "former_state", show_state_name(former->state));
    show_json_member(out, "cause", former->cause);
    show_json_member(out, "claimed_at", timestamp_text(former->claimed_at).text);
    show_note_as_json(out, former->note);
    fprintf(out, "}\n");
    if (fclose(out) != 0)
        die("out of memory");
    /* One write keeps the line whole in a shared log. Whoever closed stderr wants no line. */
    if (fwrite(line, 1, size, stderr) != size && errno != EBADF)
        die("the key is settled, but its audit line could not be written: %s", strerror(errno));
    free(line);
}
