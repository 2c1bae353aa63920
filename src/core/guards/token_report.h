/* What one answer said about the quotas that count a language model's tokens. */
#ifndef AGAIN_TOKEN_REPORT_H
#define AGAIN_TOKEN_REPORT_H

#include <again/core.h>

/* The most that a vendor reports: all tokens, input tokens and output tokens. */
enum { TOKEN_QUOTAS = 3 };

typedef struct again_token_quota {
    int64_t limit; /* 0 if the answer did not describe this quota */
    int64_t remaining;
    again_ns full_after;
} again_token_quota;

typedef struct again_token_report {
    again_token_quota quotas[TOKEN_QUOTAS];
    bool was_throttled;
    again_ns wait; /* that the throttle asked for, or 0 */
} again_token_report;

#endif
