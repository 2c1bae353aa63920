/* Any error closes the connection, except that of a single script. The next connection looks the
 * name up afresh. */
#include "connection.h"

#include <errno.h>
#include <fcntl.h>
#include <hiredis.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct timeval server_timeout = {.tv_sec = 1};

void again_fleet_disconnect(connection *self)
{
    redisFree(self->context);
    self->context = NULL;
}

static void note_failure(connection *self, const char *step, const char *cause)
{
    (void)snprintf(self->why, sizeof self->why, "%s: %s", step, cause);
    for (char *letter = self->why; *letter; letter++)
        if ((unsigned char)*letter < ' ')
            *letter = ' ';
}

static bool fail(connection *self, const char *step, const char *cause)
{
    note_failure(self, step, cause);
    again_fleet_disconnect(self);
    return false;
}

/* hiredis reports a timeout as EAGAIN's text, which would mislead. */
static bool fail_on_socket(connection *self, const char *step)
{
    if (!self->context)
        return fail(self, step, "out of memory");
    bool is_timeout = strcmp(self->context->errstr, strerror(EAGAIN)) == 0;
    return fail(self, step, is_timeout ? "no answer within a second" : self->context->errstr);
}

static const char *explain_error_code(const char *code)
{
    if (strcmp(code, "NOAUTH") == 0)
        return "NOAUTH; put its password in AGAIN_FLEET_PASSWORD";
    return strcmp(code, "WRONGPASS") == 0 ? "WRONGPASS; check the user and the password" : code;
}

/* Frees the reply. A server may quote a command that it refuses, so only its error's code is kept,
 * and never the rest, which could hold the password. */
static bool was_accepted(connection *self, const char *step, redisReply *reply)
{
    if (!reply)
        return fail_on_socket(self, step);
    bool is_refused = reply->type == REDIS_REPLY_ERROR;
    if (is_refused) {
        reply->str[strcspn(reply->str, " ")] = '\0';
        fail(self, step, explain_error_code(reply->str));
    }
    freeReplyObject(reply);
    return !is_refused;
}

static bool log_in(connection *self)
{
    const server_url *server = &self->server;
    /* Without a login, a long command would get a protocol error in place of NOAUTH. */
    if (!*server->password && !*server->user)
        return was_accepted(self, "the server refused a PING", redisCommand(self->context, "PING"));
    return was_accepted(
        self, "cannot log in",
        *server->user ? redisCommand(self->context, "AUTH %s %s", server->user, server->password)
                      : redisCommand(self->context, "AUTH %s", server->password));
}

bool again_fleet_connect(connection *self)
{
    const server_url *server = &self->server;
    if (self->context)
        return true;
    self->context = redisConnectWithTimeout(server->host, server->port, server_timeout);
    if (!self->context || self->context->err ||
        redisSetTimeout(self->context, server_timeout) != REDIS_OK)
        return fail_on_socket(self, "cannot connect");
    (void)fcntl(self->context->fd, F_SETFD, FD_CLOEXEC);
    return log_in(self) &&
           (server->database == 0 ||
            was_accepted(self, "cannot select the database",
                         redisCommand(self->context, "SELECT %d", server->database)));
}

bool again_fleet_queue_script(connection *self, const char *script, const char *key,
                              const char *host, const int64_t *numbers, size_t count)
{
    enum { FIXED_WORDS = 5, WORDS = FIXED_WORDS + MOST_SENT_NUMBERS };
    while (count > MOST_SENT_NUMBERS || (count > USUAL_NUMBERS && numbers[count - 1] == 0))
        count--;
    const char *words[WORDS] = {"EVAL", script, "1", key, host};
    char digits[MOST_SENT_NUMBERS][sizeof "-9223372036854775808"];
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(digits[i], sizeof digits[i], "%" PRId64, numbers[i]);
        words[FIXED_WORDS + i] = digits[i];
    }
    return redisAppendCommandArgv(self->context, (int)(FIXED_WORDS + count), words, NULL) ==
               REDIS_OK ||
           fail_on_socket(self, "cannot send");
}

static bool read_numbers(const redisReply *reply, int64_t *numbers, size_t most)
{
    /* Lua's numbers are exact up to here. The bound also keeps our arithmetic from overflowing. */
    const int64_t largest = INT64_C(1) << 53;
    memset(numbers, 0, most * sizeof *numbers);
    if (reply->type != REDIS_REPLY_ARRAY || reply->elements > most)
        return false;
    for (size_t i = 0; i < reply->elements; i++) {
        const redisReply *element = reply->element[i];
        if (element->type != REDIS_REPLY_INTEGER || element->integer < 0 ||
            element->integer > largest)
            return false;
        numbers[i] = element->integer;
    }
    return true;
}

bool again_fleet_await_result(connection *self, int64_t *numbers, size_t most)
{
    void *received = NULL;
    if (redisGetReply(self->context, &received) != REDIS_OK)
        return fail_on_socket(self, "the connection failed");
    redisReply *reply = received;
    bool is_read = read_numbers(reply, numbers, most);
    if (!is_read)
        note_failure(self, "the server answered",
                     reply->type == REDIS_REPLY_ERROR ? reply->str : "with something unexpected");
    freeReplyObject(reply);
    return is_read;
}
