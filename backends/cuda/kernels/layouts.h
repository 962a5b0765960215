/* What kernels keep in the workspace. It needs nothing of CUDA's. */
#pragma once

#include "backends/op.h"
#include "base/blocks.h"

enum {
    TILE_TOKENS = 8,    /* that share one reading of a matrix in launch_product */
    PARTIAL_EXTRAS = 2, /* floats beside each partial result of attention */
};

/* Of BLOCK_SIZE activations, each of which is scale * quant. */
typedef struct __attribute__((aligned(8))) GroupFactors {
    float scale;
    float sum; /* of the rounded values */
} GroupFactors;

/* Activations in 8 bits, with no gaps. */
typedef struct QuantizedRows {
    int8_t *quants;
    GroupFactors *factors;
} QuantizedRows;

/* Counts the blocks of a kernel that have finished some piece of work. */
typedef unsigned Ticket;
/* Counts all the blocks of a kernel, and deals out work among the last of them, its crew. */
typedef unsigned long long CrewTicket;

enum {
    TICKET_COUNT = 2048, /* DeepSeek V3's experts take 1,024 for 8 tokens */
    MAX_CREW = 32,
};

/* Rows brought into FP16's range, whatever their own: source[r] = values[r] * scales[r]. */
typedef struct ScaledHalves {
    Tensor values; /* F16, with no gaps */
    float *scales; /* powers of two, so that scaling rounds nothing */
} ScaledHalves;

/* Some pairs that go to one expert. */
typedef struct Tile {
    int expert;
    int count; /* 0 in a tile that was not needed */
    int pairs[TILE_TOKENS];
} Tile;

enum {
    GEMM_TILE_ROWS = 128,     /* of weights */
    NARROWEST_GEMM_TILE = 32, /* in tokens */
    WIDEST_GEMM_TILE = 128,
};

/* Some pairs that go to one expert, and make a tile of the GEMM. */
typedef struct PairRun {
    int expert;
    int first, count; /* in SortedPairs.order; none in a run that was not needed */
} PairRun;

typedef struct SortedPairs {
    int *order; /* the pairs, by expert */
    PairRun *runs;
    int run_count;
} SortedPairs;

enum {
    CHUNK_ROWS = 32,
    MIN_CHUNKED_ROWS = 16,
};

/* Of one row of a chunk. All but the first include what normalises its key or its query. */
typedef struct __attribute__((aligned(16))) RowFactors {
    float decay;      /* from before its sequence's first row in the chunk, to this one */
    float key, query; /* times that decay */
    float
        lasting; /* of the key, times the decay from this row to its sequence's last in the chunk */
} RowFactors;

/* What CHUNK_ROWS rows of a batch mean for one value head, whatever its state. A matrix has entry
 * [i][j] only where j <= i and both rows are of one sequence. */
typedef struct DeltaChunk {
    float changes[CHUNK_ROWS][CHUNK_ROWS]; /* row i's change to the state, from row j's surprise */
    float outputs[CHUNK_ROWS][CHUNK_ROWS]; /* row i's output, from row j's change */
    RowFactors factors[CHUNK_ROWS];
} DeltaChunk;

enum {
    TOP_K_STRETCH = 8192, /* values among which one block chooses */
};

/* The values of each row that may still be among its best, in the order of their ids. */
typedef struct Contenders {
    Tensor values;
    Tensor ids; /* I32 */
} Contenders;
