/* Random inputs for kernels and ops, in memory that ends at an inaccessible page. */
#pragma once

#include "backends/cpu/kernels.h"
#include "base/random.h"

/* Starts as {.random = {seed}}. */
typedef struct Samples {
    Random random;
    struct Mapping *mappings;
} Samples;

/* Frees all that was made so far. */
void samples_release(Samples *samples);

/* Filled with 0xff, which is NaN in every float format. Exits if there is no memory. */
void *sample_memory(Samples *samples, size_t size);
/* Uniform in [-limit, limit). */
float *sample_floats(Samples *samples, size_t count, float limit);
/* Valid blocks whose quants and group scales are random bits, or all `byte` unless that is -1. */
void *sample_weights(Samples *samples, ElementType type, size_t count, int byte);

/* The tile of `weights` by `x`, [tokens, columns], rounded by `kernels` as the type needs. The rows
 * of its output have a gap of one value. */
Tile sample_tile(Samples *samples, const Kernels *kernels, Tensor weights, const float *x,
                 int tokens);
/* Random queries that see everything, and have seen nothing yet. */
AttentionTile sample_queries(Samples *samples, int count, int head_size);
KvPage sample_page(Samples *samples, ElementType type, int head_size, int position);
