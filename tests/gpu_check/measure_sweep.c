/* Tries each value of each size in backends/tuning.c's table, on the work that reads that size.
 * The sizes take turns, each with the best values of those before it. */
#include <math.h>
#include <stdio.h>

#include "base/arithmetic.h"
#include "tests/gpu_check/measure.h"
#include "tests/gpu_check/workload.h"

/* The usual value stays unless another is faster by more than timings vary. */
#define LEAST_GAIN 1.01

/* Its steps are short enough for a matvec's tail. */
#define NARROW_ATTENTION_BLOCK(tokens)                                                             \
    {                                                                                              \
        "attention block, 2048 wide", OP_ADD, {build_attention_block,                              \
                                               tokens,                                             \
                                               2048,                                               \
                                               0,                                                  \
                                               TYPE_Q4_K,                                          \
                                               .heads = 16,                                        \
                                               .kv_heads = 8,                                      \
                                               .head_size = 128,                                   \
                                               .pairs = 64,                                        \
                                               .history = 256},                                    \
            true                                                                                   \
    }

static const Subject subjects[] = {
    ATTENTION_BLOCK(1, 256),
    ATTENTION_BLOCK(1, 4096),
    NARROW_ATTENTION_BLOCK(1),
    NARROW_ATTENTION_BLOCK(8),
    DENSE_BLOCK(1, 14336, 4096, TYPE_Q4_K),
    DENSE_BLOCK(8, 14336, 4096, TYPE_Q4_K),
    DENSE_BLOCK(1, 8192, 2048, TYPE_Q6_K),
    DENSE_BLOCK(1, 8192, 2048, TYPE_Q8_0),
    EXPERT_BLOCK(1, 32),
    ATTENTION("attention", 1, 16384, HEADS),
    ATTENTION("latent attention", 1, 8192, LATENT),
    DELTA_NET(1, 1, 32),
    DELTA_NET(1, 1, 64),
    PRODUCT(32, 4096, 4096, TYPE_Q4_K),
    PRODUCT(128, 4096, 4096, TYPE_Q4_K),
    PRODUCT(512, 1024, 4096, TYPE_Q4_K),
    PRODUCT(512, 14336, 4096, TYPE_Q4_K),
    ROUTED_EXPERTS(512, 128),
};

enum {
    SUBJECTS = COUNT_OF(subjects),
};

typedef struct Sweep {
    Device *device;
    Workload workloads[SUBJECTS];
    Timing usual[SUBJECTS];
    Tuning best;
} Sweep;

static int count_values(const TunableTraits *traits) {
    int count = 0;
    while (count < MAX_TUNABLE_VALUES && traits->values[count]) {
        count++;
    }
    return count;
}

static void print_heading(const TunableTraits *traits) {
    printf("\n| `%s`, µs | Tokens |", traits->name);
    for (int i = 0; i < count_values(traits); i++) {
        printf(" %d |", traits->values[i]);
    }
    printf("\n| --- | ---: |");
    for (int i = 0; i < count_values(traits); i++) {
        printf(" ---: |");
    }
    putchar('\n');
}

/* Prints a row, and multiplies each value's `gains` by its speed over the usual value's. */
static tandem_status try_values(const Workload *workload, Tuning tuning, Tunable tunable,
                                double *gains, tandem_error *error) {
    const TunableTraits *traits = tunable_traits(tunable);
    Timing timings[MAX_TUNABLE_VALUES];
    printf("| %s | %d |", workload->name, workload->tokens);
    for (int i = 0; i < count_values(traits); i++) {
        tuning.sizes[tunable] = traits->values[i];
        TRY(workload_time(workload, tuning, &timings[i], error));
        print_figure(workload->device, "%.1f", timings[i].seconds * 1e6);
        gains[i] *= timings[0].seconds / timings[i].seconds;
    }
    putchar('\n');
    return TANDEM_OK;
}

static tandem_status sweep_size(Sweep *sweep, Tunable tunable, tandem_error *error) {
    const TunableTraits *traits = tunable_traits(tunable);
    double gains[MAX_TUNABLE_VALUES];
    for (int i = 0; i < MAX_TUNABLE_VALUES; i++) {
        gains[i] = 1;
    }
    int readers = 0;
    for (int i = 0; i < SUBJECTS; i++) {
        if (sweep->usual[i].sizes_read >> tunable & 1) {
            if (readers++ == 0) {
                print_heading(traits);
            }
            TRY(try_values(&sweep->workloads[i], sweep->best, tunable, gains, error));
        }
    }
    if (readers == 0) {
        printf("\nNone of this work reads `%s` on this card.\n", traits->name);
        return TANDEM_OK;
    }
    printf("| Mean speed, over the first's | |");
    double to_beat = LEAST_GAIN;
    for (int i = 0; i < count_values(traits); i++) {
        double gain = pow(gains[i], 1.0 / readers);
        print_figure(sweep->device, "%.3f", gain);
        if (gain > to_beat && has_timings(sweep->device)) {
            to_beat = gain;
            sweep->best.sizes[tunable] = traits->values[i];
        }
    }
    putchar('\n');
    return TANDEM_OK;
}

static tandem_status report_best(const Sweep *sweep, tandem_error *error) {
    puts("\n| All sizes together | Tokens | Usual, µs | Best, µs |\n| --- | ---: | ---: | ---: |");
    for (int i = 0; i < SUBJECTS; i++) {
        const Workload *workload = &sweep->workloads[i];
        Timing timing;
        TRY(workload_time(workload, sweep->best, &timing, error));
        printf("| %s | %d |", workload->name, workload->tokens);
        print_figure(sweep->device, "%.1f", sweep->usual[i].seconds * 1e6);
        print_figure(sweep->device, "%.1f", timing.seconds * 1e6);
        putchar('\n');
    }
    printf("\nBest sizes: ");
    if (!has_timings(sweep->device)) {
        puts("emulated.");
        return TANDEM_OK;
    }
    printf("`\"gpu_tuning\": {");
    for (Tunable tunable = 0; tunable < TUNABLE_COUNT; tunable++) {
        printf("%s\"%s\": %d", tunable ? ", " : "", tunable_traits(tunable)->name,
               tuning_size(&sweep->best, tunable));
    }
    puts("}`");
    return TANDEM_OK;
}

static tandem_status run_sweep(Sweep *sweep, tandem_error *error) {
    size_t room = workload_room(sweep->device, SUBJECTS);
    for (int i = 0; i < SUBJECTS; i++) {
        TRY(workload_open(&sweep->workloads[i], sweep->device, subjects[i], room, error));
    }
    for (int i = 0; i < SUBJECTS; i++) {
        TRY(workload_time(&sweep->workloads[i], sweep->best, &sweep->usual[i], error));
    }
    puts("Each size is tried with the best values of those before it. Means are geometric, and the "
         "first value, which is the usual one, stays unless another gains 1%.");
    for (Tunable tunable = 0; tunable < TUNABLE_COUNT; tunable++) {
        TRY(sweep_size(sweep, tunable, error));
    }
    return report_best(sweep, error);
}

tandem_status measure_sweep(Device *device, tandem_error *error) {
    Sweep sweep = {device, .best = {.products = PRODUCTS_OWN}};
    tandem_status status = run_sweep(&sweep, error);
    for (int i = 0; i < SUBJECTS; i++) {
        workload_close(&sweep.workloads[i]);
    }
    return status;
}
