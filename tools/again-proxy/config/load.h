/* Makes settings from the flags and the file, at the start and for a reload. */
#ifndef PROXY_LOAD_H
#define PROXY_LOAD_H

#include "config/file.h"

/* Dies if the flags or the file are wrong. It also raises the process's limit on open files, and
 * fits max_connections to that. */
settings *settings_read(int argc, char **argv);
/* Reads the flags and the file anew, while `running` serves. A setting that needs a restart keeps
 * its running value, and is named on stderr. NULL, with a message in `why`, if they are wrong. */
settings *settings_reread(const settings *running, char *why);
/* The part of those two that follows reading: applies the file and self->flags, and finishes the
 * settings. `running` is NULL at the start. On failure `why`, of WHY_SIZE bytes, gets a message. */
bool settings_apply(settings *self, const config_file *file, const settings *running, char *why);

#endif
