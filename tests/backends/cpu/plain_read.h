/* Plain reads, which load one word of each cache line, so that nothing but memory holds them back.
 * Which kind is the fastest depends on the CPU. */
#pragma once

#include "backends/backend.h"

enum {
    READING_COUNT = 9,
    MAX_STREAMS = 16,
};

typedef struct Reading {
    int streams;     /* read side by side */
    size_t prefetch; /* bytes ahead, or 0 */
} Reading;

extern const Reading READINGS[READING_COUNT];

/* Reads `count` adjacent matrices of `bytes` each, on the threads of a CPU device that has started.
 * `count` is a multiple of MAX_STREAMS. */
void plain_read(Device *device, Reading reading, const void *first, size_t bytes, int count);
