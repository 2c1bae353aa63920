/* Which database errors are worth redoing the transaction. This table is part of the interface. */
#include "sqlstate.h"

#include "arithmetic.h"

#include <string.h>

enum { STATE_LENGTH = 5, STATE_BASE = 36 };
/* A verdict that depends on whether COMMIT was sent. If not, the server has rolled back. */
#define CONNECTION_LOST ((again_verdict)0)

static const char state_digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";

static const struct state_rule {
    const char *state;
    again_verdict verdict;
    uint16_t flags;
} state_rules[] = {
    {"00000", AGAIN_OK, 0},
    /* A conflict between transactions shows a database that works. */
    {"40001", AGAIN_TRANSIENT, AGAIN_HEALTHY},                    /* serialization failure */
    {"40P01", AGAIN_TRANSIENT, AGAIN_HEALTHY},                    /* deadlock */
    {"55P03", AGAIN_TRANSIENT, AGAIN_HEALTHY},                    /* lock not available */
    {"08001", AGAIN_TRANSIENT, AGAIN_RECONNECT},                  /* cannot connect */
    {"57P03", AGAIN_TRANSIENT, AGAIN_RECONNECT},                  /* starting or stopping */
    {"53300", AGAIN_TRANSIENT, AGAIN_RECONNECT | AGAIN_OVERLOAD}, /* too many connections */
    {"25006", AGAIN_TRANSIENT, AGAIN_RECONNECT},                  /* read-only, after a failover */
    {"08000", CONNECTION_LOST, AGAIN_RECONNECT},
    {"08003", CONNECTION_LOST, AGAIN_RECONNECT},
    {"08006", CONNECTION_LOST, AGAIN_RECONNECT},
    {"57P01", CONNECTION_LOST, AGAIN_RECONNECT}, /* ended by an administrator */
    {"57P02", CONNECTION_LOST, AGAIN_RECONNECT}, /* the server crashed */
    {"08007", AGAIN_UNSURE, AGAIN_RECONNECT},    /* transaction resolution unknown */
    {"40003", AGAIN_UNSURE, 0},                  /* statement completion unknown */
};

/* -1 if the text is no SQLSTATE. */
static int32_t code_of_state(const char *state)
{
    int32_t code = 0;
    for (int i = 0; i < STATE_LENGTH; i++) {
        int letter = state[i] >= 'a' && state[i] <= 'z' ? state[i] - 'a' + 'A' : state[i];
        const char *digit = memchr(state_digits, letter, STATE_BASE);
        if (!digit)
            return -1;
        code = code * STATE_BASE + (int32_t)(digit - state_digits);
    }
    return state[STATE_LENGTH] == '\0' ? code : -1;
}

again_outcome again_from_sqlstate(const char *sqlstate, bool committing)
{
    int32_t code = code_of_state(sqlstate && *sqlstate ? sqlstate : "08006");
    again_outcome outcome = {AGAIN_PERMANENT, code < 0 ? 0 : AGAIN_SQLSTATE, code, 0};
    for (size_t i = 0; i < COUNT_OF(state_rules); i++) {
        if (code == code_of_state(state_rules[i].state)) {
            outcome.verdict = state_rules[i].verdict;
            outcome.flags |= state_rules[i].flags;
            break;
        }
    }
    if (outcome.verdict == CONNECTION_LOST)
        outcome.verdict = committing ? AGAIN_UNSURE : AGAIN_TRANSIENT;
    return outcome;
}

void again_write_sqlstate(again_writer *writer, int32_t code)
{
    char state[STATE_LENGTH + 1] = "";
    uint32_t rest = (uint32_t)code;
    for (int i = STATE_LENGTH - 1; i >= 0; i--, rest /= STATE_BASE)
        state[i] = state_digits[rest % STATE_BASE];
    again_write(writer, "%s", state);
}
