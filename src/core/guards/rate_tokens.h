#ifndef AGAIN_RATE_TOKENS_H
#define AGAIN_RATE_TOKENS_H

#include "rate_state.h"
#include "token_report.h"

/* When an attempt is within all the quotas of tokens. */
typedef struct token_turn {
    again_ns at;       /* an instant, which may be in the past */
    again_ns interval; /* between attempts while a quota is nearly spent, and otherwise 0 */
} token_turn;

typedef struct token_attempt {
    uint64_t number;
    again_ns sent_at;
    int64_t sent_since; /* attempts that followed it */
} token_attempt;

void again_tokens_note(known_tokens *tokens, const again_token_report *report,
                       token_attempt answered, again_ns now);
void again_tokens_note_attempt(known_tokens *tokens, again_ns now);
token_turn again_tokens_next_turn(const known_tokens *tokens);
void again_tokens_forget(known_tokens *tokens);

#endif
