/* JSON from and for clients. cJSON alone cuts a string at \u0000 and refuses a lone surrogate. */
#pragma once

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <stdio.h>

/* How a text is too deep or has too many values to be given to a parser, or NULL if it is not. */
const char *json_excess(const char *text, size_t length);

/* NULL unless the text is one JSON object. A lone surrogate, or bytes that are not UTF-8, become
 * U+FFFD. Read its strings with json_take_string(). */
cJSON *json_parse_object(const char *text, size_t length);
/* The bytes of a string, NULs included, which last as long as the item. Once for each item. */
const char *json_take_string(cJSON *item, size_t *length);

bool is_utf8(const char *text, size_t length);
/* With its quotes. Bytes that are not UTF-8 become U+FFFD. */
void json_write_string(FILE *stream, const char *text, size_t length);
