#include "json.h"

#include <time.h>

/* The length of the UTF-8 character at `at`, or 0 if it is malformed or below a space. */
static size_t printable_length(const unsigned char *at, size_t left, uint32_t *character)
{
    static const uint32_t least[] = {0, ' ', 0x80, 0x800, 0x10000};
    size_t length = at[0] < 0x80 ? 1 : at[0] < 0xC0 ? 0 : at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : 4;
    *character = at[0];
    if (length == 0 || length > left || at[0] > 0xF4)
        return 0;
    uint32_t code = length == 1 ? at[0] : at[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3FU);
    }
    if (code < least[length] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
        return 0;
    *character = code;
    return length;
}

static bool is_control(uint32_t character)
{
    return character >= 0x7F && character < 0xA0;
}

bool is_utf8(const void *bytes, size_t size)
{
    for (size_t at = 0, length; at < size; at += length ? length : 1) {
        uint32_t character;
        length = printable_length((const unsigned char *)bytes + at, size - at, &character);
        if (length == 0 && character >= ' ')
            return false;
    }
    return true;
}

void put_json_text(FILE *out, const void *bytes, size_t size)
{
    fputc('"', out);
    for (size_t at = 0, length; at < size; at += length ? length : 1) {
        uint32_t character;
        length = printable_length((const unsigned char *)bytes + at, size - at, &character);
        if (character == '"' || character == '\\')
            fprintf(out, "\\%c", (char)character);
        else if (length == 0 || is_control(character))
            fprintf(out, "\\u%04x", (unsigned)character);
        else
            fwrite((const char *)bytes + at, 1, length, out);
    }
    fputc('"', out);
}

void put_plain_text(FILE *out, const void *bytes, size_t size)
{
    const unsigned char *text = bytes;
    for (size_t at = 0; at < size;) {
        uint32_t character;
        size_t length = printable_length(text + at, size - at, &character);
        bool is_shown = length > 0 && !is_control(character) && character != '\\';
        if (is_shown)
            fwrite(text + at, 1, length, out);
        else
            fprintf(out, "\\x%02x", text[at]);
        at += is_shown ? length : 1;
    }
}

short_text timestamp_text(again_ns since_1970)
{
    short_text result;
    struct tm parts;
    time_t seconds = (time_t)(since_1970 / AGAIN_SECONDS(1));
    size_t length =
        strftime(result.text, sizeof result.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    snprintf(result.text + length, sizeof result.text - length, ".%03dZ",
             (int)(since_1970 % AGAIN_SECONDS(1) / AGAIN_MS(1)));
    return result;
}
