#include "tools/runmodel/profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A line of the table. A count of 0 is left blank. */
typedef struct Line {
    const char *name;
    double seconds, calls, bytes, operations;
} Line;

static const cJSON *member(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static double number(const cJSON *object, const char *key) {
    const cJSON *value = member(object, key);
    return value ? cJSON_GetNumberValue(value) : 0;
}

Exit profile_restart(tandem_engine *engine) {
    char *json = NULL;
    tandem_error error;
    CHECK(outcome(tandem_engine_profile(engine, &json, &error), &error));
    tandem_free(json);
    return EXIT_OK;
}

Exit profile_take(tandem_engine *engine, double seconds, cJSON **profile) {
    char *json = NULL;
    tandem_error error;
    CHECK(outcome(tandem_engine_profile(engine, &json, &error), &error));
    *profile = cJSON_Parse(json);
    tandem_free(json);
    double outside = seconds - number(*profile, "gpu_wait_seconds");
    const cJSON *op = NULL;
    cJSON_ArrayForEach(op, member(*profile, "ops")) {
        outside -= number(op, "seconds");
    }
    bool whole = *profile && cJSON_AddNumberToObject(*profile, "seconds", seconds) &&
                 cJSON_AddNumberToObject(*profile, "outside_ops_seconds", outside);
    return whole ? EXIT_OK : FAILED("out of memory");
}

static Line line_of(const char *name, const cJSON *sums) {
    return (Line){name, number(sums, "seconds"), number(sums, "calls"), number(sums, "bytes"),
                  number(sums, "operations")};
}

static void print_line(Line line, int width, double total_seconds) {
    printf("  %-*s", width, line.name);
    if (line.calls > 0) {
        printf(" %8.0f", line.calls);
    } else {
        printf(" %8s", "");
    }
    printf(" %10.2f %6.1f%%", 1e3 * line.seconds, 100 * line.seconds / total_seconds);
    if (line.bytes > 0 && line.seconds > 0) {
        printf(" %7.1f %8.1f", 1e-9 * line.bytes / line.seconds,
               1e-9 * line.operations / line.seconds);
    }
    putchar('\n');
}

static void print_table(const char *phase, const cJSON *profile) {
    const char *waiting = "waiting for a GPU";
    const cJSON *op = NULL;
    int width = (int)strlen(waiting);
    cJSON_ArrayForEach(op, member(profile, "ops")) {
        width = (int)fmax(width, (double)strlen(cJSON_GetStringValue(member(op, "name"))));
    }
    double seconds = number(profile, "seconds");
    printf("\n%s: %.0f tokens in %.0f passes\n", phase, number(profile, "tokens"),
           number(profile, "passes"));
    printf("  %-*s %8s %10s %7s %7s %8s\n", width, "op", "calls", "ms", "share", "GB/s", "GOP/s");
    cJSON_ArrayForEach(op, member(profile, "ops")) {
        print_line(line_of(cJSON_GetStringValue(member(op, "name")), op), width, seconds);
    }
    bool with_gpu = member(profile, "gpu_wait_seconds");
    if (with_gpu) {
        print_line((Line){waiting, number(profile, "gpu_wait_seconds")}, width, seconds);
    }
    print_line((Line){"outside ops", number(profile, "outside_ops_seconds")}, width, seconds);
    print_line(line_of("total", profile), width, seconds);
    if (with_gpu) {
        puts("  Only the CPU's ops are timed and counted. All GPU time is the one row of waiting,\n"
             "  less what overlaps the CPU's work; --trace gives the GPUs' own timeline.");
    }
}

Exit profile_print(const char *phase, const cJSON *profile, bool json) {
    if (profile && json) {
        char *text = cJSON_PrintUnformatted(profile);
        if (!text) {
            return FAILED("out of memory");
        }
        printf("  \"%s_profile\": %s,\n", phase, text);
        cJSON_free(text);
    } else if (profile) {
        print_table(phase, profile);
    }
    return EXIT_OK;
}
