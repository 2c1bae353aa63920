/* --store PATH|URI, or AGAIN_STORE. */
#ifndef TOOLS_STORE_H
#define TOOLS_STORE_H

#include <again/keys.h>

/* The flag's value if it has one, or else the environment's, or NULL. Dies if it is neither a path
 * nor a PostgreSQL URI. */
const char *store_place(const char *flag_value);
/* AGAIN_STORE, or NULL if it is unset or empty. */
const char *store_from_environment(void);
/* Why `place` cannot name a store, or NULL. It touches no file. */
const char *store_mistake(const char *place);
bool store_is_postgres(const char *place);
/* Whether a URI or a password seems to be somewhere in the text, which must then not be quoted. */
bool store_may_be_in(const char *text);
int store_open(const char *place, const again_keys_settings *settings, again_keys **out);
/* Says what advice the library has about a store that was just opened, if any. */
void store_warn(const again_keys *keys);

#endif
