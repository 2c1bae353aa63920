/* glibc's regexec tries each starting point in turn, so "error.*timeout" takes quadratic time on a
 * long line with many errors. "^.*(error.*timeout)" has one starting point and reads the line once.
 * It is used only for long lines, since the plain form skips faster to a possible start. */
#include "pattern.h"

#include "say.h"
#include "shorthands.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONG_LINE = 256 };

/* With ".+", a '^' of the user's cannot match in a piece that does not begin its line. The piece
 * before has covered the byte that this skips. */
static bool compile_single_pass(pattern *one, const char *text, int flags)
{
    size_t size = strlen(text) + sizeof "^.*()";
    char *wrapped = allocated(malloc(size));
    bool compiled = true;
    for (size_t i = 0; compiled && i < COUNT_OF(one->single_pass); i++) {
        snprintf(wrapped, size, "^.%c(%s)", i == 0 ? '*' : '+', text);
        compiled = regcomp(&one->single_pass[i], wrapped, flags | REG_NOSUB) == 0;
    }
    free(wrapped);
    return compiled;
}

static void check_escapes(const posix_pattern *posix, const char *flag_name)
{
    if (posix->misplaced)
        die("--%s cannot have \\%c in brackets; write [^\\%c] or use it outside them", flag_name,
            posix->misplaced, tolower((unsigned char)posix->misplaced));
    if (posix->unknown)
        say("--%s does not know \\%c, so it matches the letter %c", flag_name, posix->unknown,
            posix->unknown);
}

void pattern_add(pattern **patterns, pattern_use use, const char *flag_name, const char *text)
{
    if (!*text)
        die("--%s is empty; is a variable unset? To match any line, write ^", flag_name);
    pattern *added = allocated(malloc(sizeof *added));
    *added = (pattern){.next = *patterns, .use = use};
    *patterns = added;
    posix_pattern posix = expand_shorthands(text);
    check_escapes(&posix, flag_name);
    int flags = REG_EXTENDED | (posix.ignores_case ? REG_ICASE : 0);
    int error = regcomp(&added->plain, posix.text, flags | (use == RETRY_AFTER ? 0 : REG_NOSUB));
    if (!error && posix.has_open_repeat && !posix.must_stand_alone)
        added->has_single_pass = compile_single_pass(added, posix.text, flags);
    free(posix.text);
    if (error) {
        char why[200];
        regerror(error, &added->plain, why, sizeof why);
        die("--%s needs a POSIX extended regular expression: %s", flag_name, why);
    }
    if (use == RETRY_AFTER && added->plain.re_nsub == 0)
        die("--%s needs a group around the value, as in 'Retry-After: (.*)'", flag_name);
}

bool patterns_have(const pattern *patterns, pattern_use use)
{
    while (patterns && patterns->use != use)
        patterns = patterns->next;
    return patterns != NULL;
}

static int flags_for(line_piece piece)
{
    return (piece.begins_line ? 0 : REG_NOTBOL) | (piece.ends_line ? 0 : REG_NOTEOL);
}

bool pattern_matches(const pattern *one, line_piece piece)
{
    if (!one->has_single_pass || piece.length < LONG_LINE)
        return regexec(&one->plain, piece.text, 0, NULL, flags_for(piece)) == 0;
    const regex_t *form = &one->single_pass[piece.begins_line ? 0 : 1];
    return regexec(form, piece.text, 0, NULL, flags_for(piece) & ~REG_NOTBOL) == 0;
}

bool pattern_captures(const pattern *one, line_piece piece, regmatch_t *group)
{
    regmatch_t groups[2];
    if (!pattern_matches(one, piece) ||
        regexec(&one->plain, piece.text, COUNT_OF(groups), groups, flags_for(piece)) != 0)
        return false;
    *group = groups[1];
    return group->rm_so >= 0;
}
