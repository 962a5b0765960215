/* in_locale FILE [STEP ARGUMENT]...: adopts the environment's locale, and writes a line to FILE for
 * each step's result or failure. It prints nothing itself, and sets no log callback. */
#include <locale.h>

#include "tests/embedding/host.h"

static FILE *out;
static tandem_engine *engine;

static tandem_status perform(const char *step, const char *argument, char **result,
                             tandem_error *error) {
    size_t length = 0;
    if (strcmp(step, "open") == 0) {
        tandem_engine_close(engine);
        engine = NULL;
        return try_to_open(argument, NULL, &engine, error);
    }
    if (strcmp(step, "template") == 0) {
        return tandem_apply_template(engine, argument, strlen(argument), result, &length, NULL,
                                     NULL, error);
    }
    if (strcmp(step, "report") == 0) {
        return (strcmp(argument, "plan") == 0 ? tandem_engine_plan
                                              : tandem_engine_stats)(engine, result, error);
    }
    CHECK(strcmp(step, "chat") == 0);
    Answer answer;
    tandem_status status = ask_in_json(engine, argument, &answer, error);
    *result = status == TANDEM_OK ? strdup(answer.text) : NULL;
    return status;
}

static void write_line(const char *text) {
    for (; *text; text++) {
        fputc(*text == '\n' ? ' ' : *text, out);
    }
    fputc('\n', out);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2 && setlocale(LC_ALL, ""));
    out = fopen(argv[1], "w");
    CHECK(out);
    for (int i = 2; i + 1 < argc; i += 2) {
        char *result = NULL;
        tandem_error error = {0};
        perform(argv[i], argv[i + 1], &result, &error);
        write_line(result ? result : error.message);
        free(result);
    }
    tandem_engine_close(engine);
    fprintf(out, "%.1f\n", 0.5); /* the program's own locale is still in force */
    return fclose(out);
}
