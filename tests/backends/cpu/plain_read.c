#include "tests/backends/cpu/plain_read.h"

#include "backends/cpu/frames.h"

enum {
    LINE = 64,
};

const Reading READINGS[READING_COUNT] = {{1, 0},    {2, 0},    {4, 0},   {8, 0},   {16, 0},
                                         {1, 2048}, {4, 1024}, {8, 512}, {16, 512}};

typedef struct Sweep {
    Reading reading;
    const uint8_t *first;
    size_t bytes;
    int groups, threads; /* a group has a matrix for each stream */
} Sweep;

/* A worker's chunks are its part of each matrix, which lies on its node. Streams are a little under
 * a matrix apart, so that they fall in different sets of the cache. */
static void read_shares(const void *context, int64_t chunk, int worker) {
    (void)worker;
    const Sweep *sweep = context;
    Reading reading = sweep->reading;
    int owner = (int)(chunk / sweep->groups);
    size_t bytes = sweep->bytes;
    const volatile uint8_t *data = sweep->first + chunk % sweep->groups * reading.streams * bytes;
    size_t end = bytes / LINE * (owner + 1) / sweep->threads * LINE;
    for (size_t offset = bytes / LINE * owner / sweep->threads * LINE; offset < end;
         offset += LINE) {
        for (int stream = 0; stream < reading.streams; stream++) {
            const volatile uint8_t *line = data + stream * (bytes - 3 * LINE) + offset;
            if (reading.prefetch) {
                __builtin_prefetch((const void *)(line + reading.prefetch), 0, 2);
            }
            (void)*line;
        }
    }
}

void plain_read(Device *device, Reading reading, const void *first, size_t bytes, int count) {
    Cpu *cpu = cpu_of_device(device);
    Sweep sweep = {reading, first, bytes, count / reading.streams, cpu->team.threads};
    pool_enter(cpu->pool);
    pool_run(cpu->pool, read_shares, &sweep, sweep.groups * sweep.threads);
    pool_leave(cpu->pool);
}
