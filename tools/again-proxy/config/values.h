/* What a setting is, and the kinds of single value that one can have.
 *
 * A parser changes nothing but the settings, and reports a mistake rather than dying. So settings
 * can be read, found wrong and freed while the proxy serves. */
#ifndef PROXY_VALUES_H
#define PROXY_VALUES_H

#include "config/settings.h"

#include <stdio.h>

typedef struct setting setting;

/* A value on its way into the settings. */
typedef struct assignment {
    const setting *row;
    const char *value; /* NULL for a switch's flag, or an empty list */
    const char *file;  /* the path of the file that it is in, or NULL for a flag */
    bool is_first;     /* of its list, so it replaces the list of a lower layer */
    bool is_alone;     /* in its list */
    bool is_hidden;    /* it may be secret, so a message may have it only in quotation marks */
    settings *owner;
    route *rules; /* where a setting for a route goes */
    void *field;
    char *why;
} assignment;

/* A setting's value, and the route that it is part of. */
typedef struct shown {
    FILE *out;
    const void *field;
    const route *rules;
} shown;

/* What the file may give besides text: a list, or a mapping in place of "a=1,b=2". */
typedef enum value_shape { SINGLE, LIST, PAIRS } value_shape;

typedef struct value_kind {
    /* On failure `why`, which has WHY_SIZE bytes, gets a message that begins with the setting's
     * name, and the settings are fit only to be freed. */
    bool (*parse)(const assignment *given);
    void (*show)(const shown *value); /* NULL if another setting shows the value */
    value_shape shape;
} value_kind;

typedef enum setting_level { FOR_PROXY, FOR_ROUTE, FOR_COMMAND_LINE } setting_level;
/* A field that needs a restart is compared and kept byte for byte, or as the text it points to. */
typedef enum setting_reload { RELOADS, NEEDS_RESTART, TEXT_NEEDS_RESTART } setting_reload;

struct setting {
    const char *name;
    const char *argument; /* its name in the help, or NULL for a switch */
    const value_kind *kind;
    size_t offset, size; /* of its field, in the settings or in a route, by its level */
    const char *help;    /* it may have several lines */
    int64_t least, most; /* for a number, a size or a duration */
    setting_level level;
    setting_reload reload;
    char letter; /* or 0 */
    bool needs_store;
    bool is_about_upstream; /* so a service with another does not inherit it. Its default is zero */
    const char *heading;    /* of the part of the help that begins with this row, or NULL */
};

/* Each is listed with the type of its field. */
extern const value_kind switch_kind;             /* bool */
extern const value_kind auto_switch_kind;        /* auto_switch */
extern const value_kind protocol_kind;           /* protocol_choice */
extern const value_kind count_kind;              /* unsigned */
extern const value_kind duration_kind;           /* again_ns */
extern const value_kind duration_with_unit_kind; /* again_ns */
extern const value_kind size_kind;               /* int64_t */
extern const value_kind head_size_kind;          /* size_t */
extern const value_kind text_kind;               /* const char * */
extern const value_kind readable_file_kind;      /* const char * */
extern const value_kind log_path_kind;           /* const char * */
extern const value_kind budget_kind;             /* const char * */
extern const value_kind store_kind;              /* const char * */
extern const value_kind secret_url_kind;         /* const char * */
extern const value_kind address_kind;            /* address */
extern const value_kind origins_kind;            /* origin_list */
extern const value_kind health_path_kind;        /* const char * */
extern const value_kind server_name_kind;        /* const origin * */
extern const value_kind stall_kind;              /* again_ns */
extern const value_kind policy_kind;             /* again_policy */
extern const value_kind policy_field_kind;       /* again_policy */
extern const value_kind budget_policy_kind;      /* budget_choice */
extern const value_kind breaker_policy_kind;     /* again_breaker_settings */
extern const value_kind concurrency_kind;        /* int64_t */
extern const value_kind rate_kind;               /* rate_choice */
extern const value_kind hedge_kind;              /* again_ns */
extern const value_kind queue_timeout_kind;      /* again_ns */

/* A copy of the text that lasts as long as the settings, or NULL after a message. */
char *assignment_keep(const assignment *given, const char *text, size_t size);
/* For a field that points to text. */
void show_text(const shown *value);

static inline void show(const shown *value, const char *text)
{
    (void)fputs(text, value->out);
}

#endif
