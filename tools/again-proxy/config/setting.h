/* One setting: a row of the table, and the parsers that rows share.
 *
 * A parser changes nothing but the settings, and reports a mistake rather than dying. So settings
 * can be read, found wrong and freed while the proxy serves. */
#ifndef PROXY_SETTING_H
#define PROXY_SETTING_H

#include "config/settings.h"

typedef struct setting setting;

/* A value on its way into the settings. */
typedef struct assignment {
    const setting *row;
    const char *value; /* NULL for a switch's flag, or an empty list */
    const char *file;  /* the path of the file that it is in, or NULL for a flag */
    bool is_first;     /* of its list, so it replaces the list of a lower layer */
    bool is_alone;     /* in its list */
    settings *owner;
    route *rules; /* where a setting for a route goes */
    void *field;  /* setting_apply fills this in */
    char *why;
} assignment;

typedef bool setting_parser(const assignment *given);
typedef enum setting_level { FOR_PROXY, FOR_ROUTE, FOR_COMMAND_LINE } setting_level;
/* What the file may give besides text: a list, or a mapping in place of "a=1,b=2". */
typedef enum setting_shape { SINGLE, LIST, PAIRS } setting_shape;
/* A field that needs a restart is compared and kept byte for byte, or as the text it points to. */
typedef enum setting_reload { RELOADS, NEEDS_RESTART, TEXT_NEEDS_RESTART } setting_reload;

struct setting {
    const char *name;
    const char *argument; /* its name in the help, or NULL for a switch */
    setting_parser *parse;
    size_t offset, size; /* of its field, in the settings or in a route, by its level */
    const char *help;    /* it may have several lines */
    int64_t least, most; /* for a number, a size or a duration */
    setting_level level;
    setting_shape shape;
    setting_reload reload;
    char letter; /* or 0 */
    bool needs_store;
    const char *heading; /* of the part of the help that begins with this row, or NULL */
};

/* On failure `why`, which has WHY_SIZE bytes, gets a message that begins with the setting's name,
 * and the settings are fit only to be freed. */
bool setting_apply(assignment *given);

/* For parsers: a copy of the text that lasts as long as the settings, or NULL after a message. */
char *assignment_keep(const assignment *given, const char *text, size_t size);
/* For parsers: reads YAML's words for true and false. For any other word it returns false, and
 * leaves *out as it was. */
bool read_truth(const char *value, bool *out);

/* Each is shown with the type of its field. report.c has a printer for each. */
setting_parser parse_switch;             /* bool */
setting_parser parse_count;              /* unsigned */
setting_parser parse_duration;           /* again_ns */
setting_parser parse_duration_with_unit; /* again_ns */
setting_parser parse_size;               /* int64_t */
setting_parser parse_head_size;          /* size_t */
setting_parser parse_text;               /* const char * */
setting_parser parse_readable_file;      /* const char * */
setting_parser parse_log_path;           /* const char * */
setting_parser parse_secret_url;         /* const char * */
setting_parser parse_store;              /* const char * */
setting_parser parse_budget;             /* const char * */
setting_parser parse_address;            /* address */
setting_parser parse_origins;            /* origin_list */
setting_parser parse_health_path;        /* const char * */
setting_parser parse_auto_switch;        /* auto_switch */
setting_parser parse_networks;           /* network_list */
setting_parser parse_policy;             /* again_policy */
setting_parser parse_policy_field;       /* again_policy */
setting_parser parse_breaker_policy;     /* again_breaker_settings */
setting_parser parse_concurrency;        /* int64_t */
setting_parser parse_rate;               /* rate_choice */
setting_parser parse_hedge;              /* again_ns */
setting_parser parse_queue_timeout;      /* again_ns */
setting_parser parse_budget_policy;      /* budget_choice */
setting_parser parse_scope_header;       /* the array scope_headers */
setting_parser parse_scope_cookie;       /* const char * */
setting_parser parse_scope_claim;        /* const char * */
setting_parser parse_key_header;         /* const char * */
setting_parser parse_key_methods;        /* the array key_methods */
setting_parser parse_ignore_headers;     /* the array ignore_headers */
setting_parser parse_cors_origins;       /* the array cors_origins */
setting_parser parse_release_on;         /* status_set */
setting_parser parse_resend_on;          /* status_set */
setting_parser parse_retry_on;           /* retry_choice */

#endif
