#include "tools/runmodel/serve/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define DEEPEST 64
#define MOST_VALUES 2000000 /* a parsed value takes some 40 times the bytes of "0," */
#define QUOTED(number) #number
#define SPELLED(number) QUOTED(number)

enum {
    ESCAPE_LENGTH = 6, /* of \uXXXX */
    /* Stands for a NUL while cJSON holds a string. It is never part of UTF-8. */
    NUL_MARK = 0xff,
};

const char *json_excess(const char *text, size_t length) {
    size_t depth = 0;
    size_t values = 0;
    bool in_string = false;
    for (size_t i = 0; i < length; i++) {
        char letter = text[i];
        if (in_string) {
            i += letter == '\\';
            in_string = letter != '"';
            continue;
        }
        bool opens = letter == '[' || letter == '{';
        in_string = letter == '"';
        depth += opens;
        depth -= depth > 0 && (letter == ']' || letter == '}');
        values += opens || letter == ',';
        if (depth > DEEPEST) {
            return "is nested deeper than the limit of " SPELLED(DEEPEST) " levels";
        }
        if (values > MOST_VALUES) {
            return "holds more than the limit of " SPELLED(MOST_VALUES) " values";
        }
    }
    return NULL;
}

/* The UTF-16 unit of the \uXXXX at `text`, or -1 if there is none. */
static long escaped_unit(const char *text, size_t length) {
    if (length < ESCAPE_LENGTH || text[0] != '\\' || text[1] != 'u') {
        return -1;
    }
    char digits[] = {text[2], text[3], text[4], text[5], '\0'};
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static bool is_surrogate(long unit, long first) {
    return unit >= first && unit < first + 0x400;
}

/* The length of the character at `text`, or 0 if it is not UTF-8. */
static size_t character_length(const char *text, size_t length) {
    utf8proc_int32_t point;
    utf8proc_ssize_t step = utf8proc_iterate((const uint8_t *)text, (ssize_t)length, &point);
    return step > 0 ? (size_t)step : 0;
}

/* Rewrites bad UTF-8, and the escapes that cJSON mishandles. The result ends in a NUL. Only the
 * former can grow, to three times its length. */
static bool mend(const char *text, size_t length, char *mended) {
    static const char replacement[] = "\xef\xbf\xbd";
    for (size_t i = 0; i < length;) {
        long unit = escaped_unit(text + i, length - i);
        size_t step = unit >= 0 ? ESCAPE_LENGTH : 1 + (text[i] == '\\' && i + 1 < length);
        if (unit < 0 && step == 2 && text[i + 1] == 'u') {
            return false; /* cJSON would read its bad digits as a NUL */
        }
        if (is_surrogate(unit, 0xd800) &&
            is_surrogate(escaped_unit(text + i + step, length - i - step), 0xdc00)) {
            step += ESCAPE_LENGTH;
            mended = mempcpy(mended, text + i, step);
        } else if (is_surrogate(unit, 0xd800) || is_surrogate(unit, 0xdc00) ||
                   character_length(text + i, length - i) == 0) {
            mended = stpcpy(mended, replacement);
        } else if (unit == 0) {
            *mended++ = (char)NUL_MARK;
        } else {
            step = step == 1 ? character_length(text + i, length - i) : step;
            mended = mempcpy(mended, text + i, step);
        }
        i += step;
    }
    *mended = '\0';
    return true;
}

cJSON *json_parse_object(const char *text, size_t length) {
    if (length == 0 || memchr(text, '\0', length)) {
        return NULL;
    }
    char *mended = malloc((is_utf8(text, length) ? 1 : 3) * length + 1);
    cJSON *root =
        mended && mend(text, length, mended) ? cJSON_ParseWithOpts(mended, NULL, true) : NULL;
    free(mended);
    if (!cJSON_IsObject(root)) {
        cJSON_Delete(root);
        return NULL;
    }
    return root;
}

const char *json_take_string(cJSON *item, size_t *length) {
    char *text = item->valuestring;
    *length = strlen(text);
    for (char *mark = text; (mark = strchr(mark, NUL_MARK));) {
        *mark++ = '\0';
    }
    return text;
}

bool is_utf8(const char *text, size_t length) {
    for (size_t i = 0, step = 0; i < length; i += step) {
        step = character_length(text + i, length - i);
        if (step == 0) {
            return false;
        }
    }
    return true;
}

void json_write_string(FILE *stream, const char *text, size_t length) {
    fputc('"', stream);
    for (size_t i = 0; i < length;) {
        size_t step = character_length(text + i, length - i);
        if (step == 0) {
            fputs("\\ufffd", stream);
        } else if (text[i] == '"' || text[i] == '\\') {
            fprintf(stream, "\\%c", text[i]);
        } else if (text[i] == '\n') {
            fputs("\\n", stream);
        } else if (iscntrl((unsigned char)text[i])) {
            fprintf(stream, "\\u%04x", (unsigned)text[i]);
        } else {
            fwrite(text + i, 1, step, stream);
        }
        i += step ? step : 1;
    }
    fputc('"', stream);
}
