/* Every setting, in the order of the help, and what is printed from that table. */
#ifndef PROXY_TABLE_H
#define PROXY_TABLE_H

#include "config/values.h"

/* It ends with a NULL name. */
extern const setting setting_table[];
/* The row with exactly that name, or NULL. */
const setting *setting_find(const char *name);
/* Whether all services have to share it, so that none can set it. */
bool setting_is_for_process(const setting *row);

/* What --help prints. The caller frees it. Dies if memory runs out. */
char *settings_help(void);
/* What --check prints: the proxy's settings, and then every route's, with the defaults filled in
 * and no password. */
void settings_report(FILE *out, const settings *self);

#endif
