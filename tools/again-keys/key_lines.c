#include "key_lines.h"

#include "flags.h"
#include "show.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

key_lines key_lines_read(void)
{
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    key_lines lines = {0};
    size_t room = 0;
    ssize_t size = getdelim(&lines.text, &room, '\0', stdin);
    if (size < 0 && !feof(stdin))
        die("cannot read standard input: %s", strerror(errno));
    if (size <= 0)
        return lines;
    if (lines.text[size - 1] == '\0')
        die("standard input has a NUL byte, as UTF-16 does; give the keys as UTF-8 text");
    lines.rest = lines.text;
    if (strncmp(lines.rest, byte_order_mark, strlen(byte_order_mark)) == 0)
        lines.rest += strlen(byte_order_mark);
    return lines;
}

/* Undoes put_plain_text in place, and returns a mistake or NULL. */
static const char *unescape(char *text)
{
    char *to = text;
    for (const char *at = text; *at; to++) {
        if (*at != '\\') {
            *to = *at++;
            continue;
        }
        if (at[1] != 'x' || !isxdigit((unsigned char)at[2]) || !isxdigit((unsigned char)at[3]))
            return "a backslash must begin \\xNN; write \\x5c for a backslash itself";
        *to = (char)strtol((const char[]){at[2], at[3], '\0'}, NULL, 16);
        if (*to == '\0')
            return "no scope or key has the byte \\x00";
        at += strlen("\\xNN");
    }
    *to = '\0';
    return to == text || to - text > AGAIN_KEY_MAX ? "a scope or key has 1 to 255 bytes" : NULL;
}

static char *after_label(char *column, const char *label)
{
    return strncmp(column, label, strlen(label)) == 0 ? column + strlen(label) : NULL;
}

/* A note or a request's id may look like a detail too, but the true fence comes after them, and
 * the true cause after that. */
static const char *read_details(char *columns, key_line *line)
{
    char *fence = NULL, *cause = NULL, why[WHY_SIZE];
    for (char *column; (column = strsep(&columns, "\t"));) {
        if (after_label(column, ROW_FENCE_LABEL)) {
            fence = after_label(column, ROW_FENCE_LABEL);
            cause = NULL;
        } else if (fence && after_label(column, ROW_CAUSE_LABEL)) {
            cause = after_label(column, ROW_CAUSE_LABEL);
        }
    }
    if (fence && !read_number("fence", fence, 1, INT64_MAX, &line->choice.fence, why))
        return "the fence in this row of `list` is not a number from 1 up";
    line->cause = cause;
    return cause && unescape(cause) ? "the cause in this row of `list` is damaged" : NULL;
}

static key_line parse(char *line)
{
    size_t prefix = show_row_prefix_size(line);
    char *rest = line + prefix;
    char *scope = strsep(&rest, "\t"), *key = strsep(&rest, "\t");
    if (!key && prefix)
        return (key_line){.mistake = "this row of `list` has lost the tab before its key"};
    if (!key)
        return (key_line){.mistake = unescape(scope), .choice.key = scope};
    if (!prefix && rest && rest[strspn(rest, " \t")])
        return (key_line){.mistake = "expected a row of `list`, a scope and a key, or a key"};
    key_line parsed = {unescape(scope), {scope, key, 0}, prefix ? line : NULL, NULL};
    if (!parsed.mistake)
        parsed.mistake = unescape(key);
    if (!parsed.mistake)
        parsed.mistake = read_details(rest, &parsed);
    return parsed;
}

/* A carriage return ends a line too. One in a key is written as \x0d. */
static char *take_line(key_lines *lines)
{
    char *line = lines->rest, *end = line + strcspn(line, "\r\n");
    lines->rest = *end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
    lines->number++;
    *end = '\0';
    return line;
}

bool key_lines_next(key_lines *lines, key_line *out)
{
    while (lines->rest) {
        char *line = take_line(lines);
        if (line[strspn(line, " \t")] && !show_is_heading(line)) {
            *out = parse(line);
            return true;
        }
    }
    return false;
}

bool key_line_fits(const key_line *line, const again_key_info *info)
{
    return (!line->row || show_row_prefix_fits(line->row, info)) &&
           (!line->cause || strcmp(line->cause, info->cause) == 0);
}

void key_lines_free(key_lines *lines)
{
    free(lines->text);
}
