#include "store.h"

#include "say.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool store_is_postgres(const char *place)
{
    return strncmp(place, "postgres://", strlen("postgres://")) == 0 ||
           strncmp(place, "postgresql://", strlen("postgresql://")) == 0;
}

bool store_may_be_in(const char *text)
{
    return strcasestr(text, "postgres://") || strcasestr(text, "postgresql://") ||
           strstr(text, "password=");
}

const char *store_from_environment(void)
{
    const char *place = getenv("AGAIN_STORE");
    return place && *place ? place : NULL;
}

static bool has_stray_space(const char *text)
{
    return isspace((unsigned char)text[0]) || isspace((unsigned char)text[strlen(text) - 1]);
}

const char *store_mistake(const char *place)
{
    /* A mistyped URI must not become a file's name, in a message or on the disk. */
    bool is_odd = strstr(place, ":/") || strstr(place, "password=") || strstr(place, "dbname=") ||
                  strstr(place, "host=") || !*place;
    if (is_odd && !store_is_postgres(place))
        return "the store must be the path of a SQLite file, or a URI that starts with "
               "postgresql://";
    /* It would be a new, empty store, in which every key runs again. */
    if (!store_is_postgres(place) && has_stray_space(place) && access(place, F_OK) != 0)
        return "the store's path begins or ends with a space or a line end; does its file have "
               "CRLF line ends?";
    return NULL;
}

const char *store_place(const char *flag_value)
{
    const char *place = flag_value ? flag_value : store_from_environment();
    const char *mistake = place ? store_mistake(place) : NULL;
    if (mistake)
        die("%s", mistake);
    return place;
}

int store_open(const char *place, const again_keys_settings *settings, again_keys **out)
{
    return (store_is_postgres(place) ? again_keys_open_postgres
                                     : again_keys_open_sqlite)(place, settings, out);
}

void store_warn(const again_keys *keys)
{
    const char *warning = again_keys_warning(keys);
    if (warning)
        say("warning: %s", warning);
}
