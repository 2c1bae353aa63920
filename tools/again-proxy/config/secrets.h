/* Keeps passwords out of the messages about settings. */
#ifndef PROXY_SECRETS_H
#define PROXY_SECRETS_H

#include "config/values.h"

/* "a store's URI" or "a fleet's URL", if the text seems to hold one and is not for that setting.
 * Otherwise NULL. Such a value has to be refused, since the setting would print it. */
const char *misplaced_secret(const setting *row, const char *text);
/* Takes out of a parser's message whatever it quotes of the value. */
void hide_quoted_value(char *message, const char *value);

#endif
