#include "base/plain_locale.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>

/* Never fails and needs no freeing: glibc and musl both give a static object for "C". */
static locale_t plain_locale(void) {
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

int plain_vsnprintf(char *text, size_t size, const char *format, va_list arguments) {
    locale_t previous = uselocale(plain_locale());
    int length = vsnprintf(text, size, format, arguments);
    uselocale(previous);
    return length;
}

int plain_snprintf(char *text, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = plain_vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return length;
}

bool plain_same_letters(const char *a, const char *b, size_t at_most) {
    return strncasecmp_l(a, b, at_most, plain_locale()) == 0;
}

const char *plain_strerror(int code) {
    return strerror_l(code, plain_locale());
}
