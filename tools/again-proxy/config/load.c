/* Reading the settings at the start, and again for a reload. Both take the same steps. */
#include "config/certificates.h"
#include "config/command_line.h"
#include "config/layers.h"
#include "config/report.h"
#include "config/table.h"
#include "flags.h"

#include <string.h>
#include <sys/resource.h>

/* For each client this plans for its own connection, one to the upstream, a spool file, and an idle
 * connection in a pool. A hedge or a second spool file is rare, and borrows from the rest. */
static void fit_descriptor_limit(settings *self, const settings *running)
{
    enum { EACH_CONNECTION = 4, EACH_WORKER = 16, OTHERS = 400 };
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t fixed = OTHERS + (rlim_t)EACH_WORKER * self->workers;
    rlim_t spare = limit.rlim_cur > 2 * fixed ? limit.rlim_cur - fixed : limit.rlim_cur / 2;
    if (spare / EACH_CONNECTION >= self->limits.max_connections)
        return;
    self->limits.max_connections = (unsigned)(spare / EACH_CONNECTION);
    if (!running || running->limits.max_connections != self->limits.max_connections)
        say("the limit on open files allows only %u connections; raise it for more",
            self->limits.max_connections);
}

/* ---- Settings that need a restart ---- */

static const void *field_of(const settings *self, const setting *row)
{
    return (const char *)self + row->offset;
}

static bool differs(const settings *self, const settings *running, const setting *row)
{
    const void *wanted = field_of(self, row), *current = field_of(running, row);
    if (row->reload != TEXT_NEEDS_RESTART)
        return memcmp(wanted, current, row->size) != 0;
    const char *a = *(const char *const *)wanted, *b = *(const char *const *)current;
    return a && b ? strcmp(a, b) != 0 : a != b;
}

static bool copy_field(settings *self, const settings *running, const setting *row)
{
    void *field = (char *)self + row->offset;
    memcpy(field, field_of(running, row), row->size);
    const char **text = field;
    if (row->reload != TEXT_NEEDS_RESTART || !*text)
        return true;
    *text = settings_keep(self, *text, strlen(*text));
    return *text != NULL;
}

/* `kept` has WHY_SIZE bytes, and gets the names of those that were to change. */
static bool keep_running_values(settings *self, const settings *running, char *kept, char *why)
{
    if (!settings_fill_in(self, why))
        return false;
    for (const setting *row = setting_table; row->name; row++) {
        if (row->reload == RELOADS || !differs(self, running, row))
            continue;
        size_t size = strlen(kept);
        (void)snprintf(kept + size, WHY_SIZE - size, "%s%s", size ? ", " : "", row->name);
        if (!copy_field(self, running, row))
            return refuse_value(why, "out of memory");
    }
    return true;
}

/* ---- Loading ---- */

/* `running` is NULL at the start. */
static bool load(settings *self, const settings *running, char *why)
{
    config_file file = {0};
    const entry *config = entry_find(self->flags, "config");
    if (config && !config_file_read(config->value, self, &file, why))
        return false;
    self->config = config ? config->value : NULL;
    char kept[WHY_SIZE] = "", cause[WHY_SIZE];
    if (!layers_apply(self, &file, why) ||
        (running && !keep_running_values(self, running, kept, why)))
        return false;
    if (!layers_finish(self, &file, cause))
        return refuse_value(why, "%s%s%s", cause, *kept ? "; a restart is needed to change " : "",
                            kept);
    if (*kept)
        say("a restart is needed to change %s", kept);
    return true;
}

static void check_tls(const settings *self)
{
    char why[WHY_SIZE];
    SSL_CTX *clients, *upstream;
    if (!settings_open_tls(self, &clients, &upstream, why))
        die("%s", why);
    SSL_CTX_free(clients);
    SSL_CTX_free(upstream);
}

settings *settings_read(int argc, char **argv)
{
    char why[WHY_SIZE];
    settings *self = allocated(settings_new());
    self->flags = command_line_read(argc, argv, self);
    if (!load(self, NULL, why))
        die("%s", why);
    fit_descriptor_limit(self, NULL);
    if (self->only_checks) {
        check_tls(self);
        report_settings(stdout, self);
        settings_free(self);
        exit_after_output();
    }
    return self;
}

/* Their values are in argv, which outlives all settings. */
static bool copy_flags(settings *self, const settings *running)
{
    entry_list flags = {0};
    for (const entry *one = running->flags; one; one = one->next)
        if (!entry_add(&flags, self, *one))
            return false;
    self->flags = flags.first;
    return true;
}

settings *settings_reread(const settings *running, char *why)
{
    settings *self = settings_new();
    if (!self || !copy_flags(self, running)) {
        refuse_value(why, "out of memory");
    } else if (load(self, running, why)) {
        fit_descriptor_limit(self, running);
        return self;
    }
    settings_free(self);
    return NULL;
}
