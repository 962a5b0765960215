/* cpu-experts-bench [THREADS]
 * Compares the rate at which one token's routed experts read their weights with the fastest plain
 * read of the same memory on the same threads. The two take turns, so that whatever else the
 * machine is doing weighs on both. One thread is timed by its own CPU time. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "backends/buffer.h"
#include "backends/cpu/cpu.h"
#include "tests/backends/cpu/plain_read.h"
#include "tests/backends/cpu/samples.h"

/* The shape of Qwen3-30B-A3B. */
enum {
    WIDTH = 2048,
    HIDDEN = 768,
    EXPERTS = 128,
    USED = 8,
    LAYERS = 4, /* 1.4 GB or more */
    MATRICES = 3,
};

enum {
    ROUNDS = 41,
    OPS_PER_ROUND = 8,
};

typedef struct Bench {
    Device *device;
    Samples samples;
    Buffer weights, workspace;
    const void *addresses[LAYERS][MATRICES][EXPERTS];
    Op ops[LAYERS];
    size_t expert_bytes;
    int next_stack; /* of a layer's matrices of one kind, for the plain read */
} Bench;

static void check(tandem_status status, const tandem_error *error) {
    if (status != TANDEM_OK) {
        fprintf(stderr, "%s\n", error->message);
        exit(1);
    }
}

static double now(const Bench *bench) {
    bool alone = cpu_device_report(bench->device)->threads == 1;
    struct timespec time;
    clock_gettime(alone ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static ExpertMatrices *matrices_of(Op *op, int index) {
    ExpertMatrices *all[MATRICES] = {&op->experts.gate, &op->experts.up, &op->experts.down};
    return all[index];
}

/* Lays the stack out as a loaded model's is. Returns its end. */
static uint8_t *fill_stack(Bench *bench, const Tensor *shape, uint8_t *data, const void **table) {
    size_t bytes = tensor_bytes(shape);
    Tensor first = tensor_packed(data, shape->type, shape->rows, shape->columns);
    cpu_device_place(bench->device, &first, EXPERTS, bytes);
    const void *sample = sample_weights(&bench->samples, shape->type, WIDTH * HIDDEN, -1);
    for (int expert = 0; expert < EXPERTS; expert++, data += bytes) {
        table[expert] = memcpy(data, sample, bytes);
    }
    return data;
}

static Tensor one_row(Bench *bench, ElementType type, int columns) {
    return tensor_packed(sample_floats(&bench->samples, columns, 1), type, 1, columns);
}

static void make_layers(Bench *bench, ElementType down_type) {
    ExpertMatrices gate = {.shape = tensor_packed(NULL, TYPE_Q4_K, HIDDEN, WIDTH)};
    ExpertMatrices down = {.shape = tensor_packed(NULL, down_type, WIDTH, HIDDEN)};
    Op op = {OP_EXPERTS,
             .experts = {one_row(bench, TYPE_F32, WIDTH), one_row(bench, TYPE_F32, WIDTH),
                         one_row(bench, TYPE_I32, USED), one_row(bench, TYPE_F32, USED), gate, gate,
                         down, EXPERTS}};
    bench->expert_bytes = 2 * tensor_bytes(&gate.shape) + tensor_bytes(&down.shape);
    Device *device = bench->device;
    tandem_error error;
    check(buffer_allocate(device, MEMORY_HOST, bench->expert_bytes * LAYERS * EXPERTS,
                          &bench->weights, &error),
          &error);
    check(buffer_allocate(device, MEMORY_HOST, device->backend->workspace_size(device, &op, 1),
                          &bench->workspace, &error),
          &error);
    uint8_t *next = bench->weights.data;
    for (int layer = 0; layer < LAYERS; layer++) {
        bench->ops[layer] = op;
        for (int i = 0; i < MATRICES; i++) {
            ExpertMatrices *matrices = matrices_of(&bench->ops[layer], i);
            matrices->addresses = bench->addresses[layer][i];
            next = fill_stack(bench, &matrices->shape, next, bench->addresses[layer][i]);
        }
    }
}

/* Draws from one half of the experts, and next time from the other, so that none is still cached.
 */
static void choose_experts(Bench *bench, int32_t *choices, int half) {
    enum {
        GROUP = EXPERTS / USED / 2
    };
    for (int i = 0; i < USED; i++) {
        choices[i] = (2 * i + half) * GROUP + (int)random_below(&bench->samples.random, GROUP);
    }
}

/* In bytes a second. */
static double time_experts(Bench *bench) {
    Span workspace = {bench->workspace.data, bench->workspace.size};
    tandem_error error;
    double start = now(bench);
    for (int i = 0; i < OPS_PER_ROUND; i++) {
        const Op *op = &bench->ops[i % LAYERS];
        choose_experts(bench, op->experts.choices.data, i / LAYERS % 2);
        check(bench->device->backend->run(bench->device, op, 1, workspace, &error), &error);
    }
    return (double)bench->expert_bytes * USED * OPS_PER_ROUND / (now(bench) - start);
}

static double time_reading(Bench *bench, Reading reading) {
    int stack = bench->next_stack++ % (LAYERS * MATRICES);
    const ExpertMatrices *matrices = matrices_of(&bench->ops[stack / MATRICES], stack % MATRICES);
    size_t bytes = tensor_bytes(&matrices->shape);
    double start = now(bench);
    plain_read(bench->device, reading, matrices->addresses[0], bytes, EXPERTS);
    return (double)bytes * EXPERTS / (now(bench) - start);
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double quartile(const double values[ROUNDS], int which) {
    double sorted[ROUNDS];
    memcpy(sorted, values, sizeof sorted);
    qsort(sorted, ROUNDS, sizeof *sorted, compare_doubles);
    return sorted[(ROUNDS - 1) * which / 4];
}

static void print_spread(const char *name, const double values[ROUNDS], double scale,
                         const char *unit) {
    printf("  %-11s %6.1f %-4s (quartiles %.1f to %.1f)\n", name, scale * quartile(values, 2), unit,
           scale * quartile(values, 1), scale * quartile(values, 3));
}

static void compare(Device *device, ElementType down_type) {
    Bench bench = {.device = device, .samples.random = {1}};
    make_layers(&bench, down_type);
    double reads[READING_COUNT][ROUNDS];
    double experts[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < READING_COUNT; i++) {
            reads[i][round] = time_reading(&bench, READINGS[i]);
        }
        experts[round] = time_experts(&bench);
    }
    size_t best = 0;
    for (size_t i = 1; i < READING_COUNT; i++) {
        best = quartile(reads[i], 2) > quartile(reads[best], 2) ? i : best;
    }
    double shares[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        shares[round] = experts[round] / reads[best][round];
    }
    printf("Q4_K gate and up, %s down, over %.2f GB; the best read has %d streams, %s prefetch\n",
           type_traits(down_type)->name, 1e-9 * (double)bench.weights.size, READINGS[best].streams,
           READINGS[best].prefetch ? "with" : "without");
    print_spread("experts", experts, 1e-9, "GB/s");
    print_spread("plain read", reads[best], 1e-9, "GB/s");
    print_spread("share", shares, 100, "%");
    buffer_free(&bench.weights);
    buffer_free(&bench.workspace);
    samples_release(&bench.samples);
}

int main(int argc, char **argv) {
    char *rest = "";
    long threads = argc > 1 ? strtol(argv[1], &rest, 10) : 0;
    if (argc > 2 || *rest || threads < 0 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: cpu-experts-bench [THREADS]\n");
        return 2;
    }
    Device *device = NULL;
    tandem_error error;
    check(cpu_device_create(&(CpuSettings){.threads = (int)threads}, &device, &error), &error);
    check(device->backend->start(device, &error), &error);
    const CpuReport *report = cpu_device_report(device);
    printf("%s, %s kernels; threads: %d; NUMA nodes: %d; medians of %d rounds\n",
           device->description, report->tier, report->threads, report->numa_nodes_used, ROUNDS);
    compare(device, TYPE_Q4_K);
    compare(device, TYPE_Q6_K);
    device->backend->destroy(device);
    return 0;
}
