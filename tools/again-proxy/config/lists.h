/* The kinds of value that are names from HTTP, or lists of words or statuses. */
#ifndef PROXY_LISTS_H
#define PROXY_LISTS_H

#include "config/values.h"

/* Each is listed with the type of its field. */
extern const value_kind key_header_kind;     /* const char * */
extern const value_kind caller_header_kind;  /* const char * */
extern const value_kind scope_cookie_kind;   /* const char * */
extern const value_kind scope_claim_kind;    /* const char * */
extern const value_kind scope_header_kind;   /* the array scope_headers */
extern const value_kind key_methods_kind;    /* the array key_methods */
extern const value_kind ignore_headers_kind; /* the array ignore_headers */
extern const value_kind networks_kind;       /* network_list */
extern const value_kind cors_origins_kind;   /* the array cors_origins */
extern const value_kind resend_on_kind;      /* status_set */
extern const value_kind release_on_kind;     /* status_set */
extern const value_kind retry_on_kind;       /* retry_choice */

#endif
