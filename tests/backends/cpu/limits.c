/* cpu-limits [THREADS [MIB]]
 * Prints, as JSON, the two rates that bound the CPU's speed: of reading MIB (1024) of memory, and
 * of 8-bit multiply-adds in the instructions of the tier in use. THREADS of 0 is the default. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/buffer.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/frames.h"
#include "backends/cpu/tiers.h"
#include "base/clock.h"
#include "base/json_writer.h"
#include "tests/backends/cpu/int8_peak.h"
#include "tests/backends/cpu/plain_read.h"

enum {
    PARTS = 4, /* each read takes the next, so none is still in a cache */
    PART_MATRICES = 4 * MAX_STREAMS,
    MATRICES = PARTS * PART_MATRICES,
    ROW_BYTES = 4096,
    MOST_MIB = 1 << 20,
    READ_ROUNDS = 7,
    INT8_ROUNDS = 9,
    CHUNKS_PER_THREAD = 64,
    TURNS_PER_CHUNK = 1 << 16, /* a few tenths of a millisecond */
};

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A model's run lasts through good and bad moments, so the best one would overstate its limit. */
static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

/* Untouched pages would all be the one page of zeros. */
static void fill_matrix(const void *context, int64_t matrix, int worker) {
    (void)worker;
    const Tensor *first = context;
    memset(tensor_row(first, matrix * first->rows), (int)matrix + 1, tensor_bytes(first));
}

static tandem_status measure_reading(Device *device, size_t size, JsonWriter *out,
                                     tandem_error *error) {
    Buffer memory;
    TRY(buffer_allocate(device, MEMORY_HOST, size, &memory, error));
    size_t bytes = size / MATRICES;
    Tensor first = tensor_packed(memory.data, TYPE_F32, (int64_t)(bytes / ROW_BYTES),
                                 ROW_BYTES / sizeof(float));
    cpu_device_place(device, &first, MATRICES, bytes);
    pool_run(cpu_of_device(device)->pool, fill_matrix, &first, MATRICES);
    double rates[READING_COUNT][READ_ROUNDS];
    for (int round = 0; round < READ_ROUNDS; round++) {
        for (int i = 0; i < READING_COUNT; i++) {
            const uint8_t *part =
                memory.data + (round * READING_COUNT + i) % PARTS * (size / PARTS);
            double start = clock_seconds();
            plain_read(device, READINGS[i], part, bytes, PART_MATRICES);
            rates[i][round] = (double)size / PARTS / (clock_seconds() - start);
        }
    }
    buffer_free(&memory);
    int best = 0;
    for (int i = 1; i < READING_COUNT; i++) {
        best = median(rates[i], READ_ROUNDS) > median(rates[best], READ_ROUNDS) ? i : best;
    }
    json_add_real(out, out->root, "read_bytes_per_s", median(rates[best], READ_ROUNDS));
    json_add_count(out, out->root, "read_streams", READINGS[best].streams);
    json_add_count(out, out->root, "read_prefetch_bytes", READINGS[best].prefetch);
    return TANDEM_OK;
}

static unsigned tier_features(const char *name) {
    size_t index = 0;
    while (strcmp(tier_at(index)->name, name) != 0) {
        index++;
    }
    return tier_at(index)->features;
}

static void multiply_chunk(const void *context, int64_t chunk, int worker) {
    (void)chunk, (void)worker;
    ((const Int8Loop *)context)->run(TURNS_PER_CHUNK);
}

/* Adds nothing where there is no loop for the tier. */
static void measure_multiplying(Device *device, JsonWriter *out) {
    const CpuReport *report = cpu_device_report(device);
    const Int8Loop *loop = int8_loop_for(tier_features(report->tier));
    if (!loop) {
        return;
    }
    Pool *pool = cpu_of_device(device)->pool;
    int64_t chunks = CHUNKS_PER_THREAD * report->threads;
    double rates[INT8_ROUNDS];
    pool_enter(pool);
    for (int round = 0; round < INT8_ROUNDS; round++) {
        double start = clock_seconds();
        pool_run(pool, multiply_chunk, loop, chunks);
        rates[round] =
            (double)(chunks * TURNS_PER_CHUNK * loop->operations) / (clock_seconds() - start);
    }
    pool_leave(pool);
    json_add_real(out, out->root, "int8_operations_per_s", median(rates, INT8_ROUNDS));
    json_add_string(out, out->root, "int8_instructions", loop->instructions);
}

static tandem_status measure(Device *device, size_t size, char **json, tandem_error *error) {
    TRY(device->backend->start(device, error));
    JsonWriter out = json_writer_new();
    json_add_count(&out, out.root, "threads", cpu_device_report(device)->threads);
    json_add_string(&out, out.root, "kernels", cpu_device_report(device)->tier);
    tandem_status status = measure_reading(device, size, &out, error);
    if (status != TANDEM_OK) {
        cJSON_Delete(out.root);
        return status;
    }
    measure_multiplying(device, &out);
    return json_writer_finish(&out, json, error);
}

static bool parse(const char *word, long least, long most, long *value) {
    char *rest = NULL;
    *value = strtol(word, &rest, 10);
    return rest != word && !*rest && *value >= least && *value <= most;
}

int main(int argc, char **argv) {
    long threads = 0;
    long mebibytes = 1024;
    if (argc > 3 || (argc > 1 && !parse(argv[1], 0, MAX_THREADS, &threads)) ||
        (argc > 2 && !parse(argv[2], 1, MOST_MIB, &mebibytes))) {
        fprintf(stderr, "usage: cpu-limits [THREADS [MIB]], with up to %d threads and %d MiB\n",
                MAX_THREADS, MOST_MIB);
        return 2;
    }
    Device *device = NULL;
    char *json = NULL;
    tandem_error error;
    tandem_status status =
        cpu_device_create(&(CpuSettings){.threads = (int)threads}, &device, &error);
    if (status == TANDEM_OK) {
        status = measure(device, (size_t)mebibytes * MIB, &json, &error);
        device->backend->destroy(device);
    }
    if (status != TANDEM_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    puts(json);
    free(json);
    return 0;
}
