/* The two kernels of generation. Each takes a list of jobs for up to TILE_TOKENS tokens, so that a
 * layer is a few launches: one multiplies matrices, and the other does all that lies between. */
#pragma once

#include "backends/cuda/kernels/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MAX_MATVECS = 6,    /* in a launch, whose arguments have 4 KiB */
    MAX_ROW_STEPS = 10, /* likewise */
    MAX_TAIL_STEPS = 6, /* likewise, beside the matvecs */
    STRETCH_ROWS = 128, /* of a matvec's output, which a warp quantizes at once */
};

/* For each token, some runs of 4-byte words: a whole row, or its heads, or one for each of the
 * experts that it chose. A token's elements are numbered through its runs. */
typedef struct TokenView {
    void *data;
    int run_size, runs;
    int run_pitch, token_pitch;
} TokenView;

/* Activations in 8 bits. The factors of the group at word w of the quants are at w / 8. */
typedef struct QuantizedView {
    TokenView quants;
    GroupFactors *factors;
} QuantizedView;

/* row_program.cu */

typedef enum RowStepKind {
    /* An element of the output needs only the same element of the inputs, or its group. */
    ROW_ADD,
    ROW_SCALE,
    ROW_GATING,
    ROW_SIGMOID_GATE,
    ROW_QUANTIZE,
    ROW_SUM_CHOICES,
    ROW_MERGE_SPLITS,
    /* These need more of a token's row: whole heads, or all of it. */
    ROW_NORM,
    ROW_ROPE,
    ROW_KV_WRITE,
    ROW_ROUTE,
} RowStepKind;

/* What each token chose, and which of those experts are there. All are if `gates` is NULL. */
typedef struct Chosen {
    TokenView choices, weights;
    const void *const *gates;
} Chosen;

typedef struct RowStep {
    RowStepKind kind;
    int elements; /* of each token */
    TokenView out, in;
    union {
        struct {
            float factor, cap;
        } scale;
        Gating gating;
        struct {
            GroupFactors *factors;
            Chosen chosen;
        } quantize;
        struct {
            Chosen chosen;
            bool accumulate;
        } sum;
        SplitAttention merge;
        struct {
            const float *weight;
            int length;
            float epsilon;
            int team; /* threads that share a sum; the launchers set it, from the length alone */
        } norm;
        RopeOp rope;
        KvWriteOp kv_write;
        RouteOp route;
    };
} RowStep;

static inline bool step_may_spread(const RowStep *step) {
    return step->kind < ROW_NORM;
}

/* A block takes one token through the steps in turn, so no step may touch what another writes for
 * another token. With `spread` a block takes only some elements, and the same goes for those. */
typedef struct RowProgram {
    int count;
    bool spread;
    Ticket *tickets; /* or NULL; it also sets all TICKET_COUNT of these to 0 */
    RowStep steps[MAX_ROW_STEPS];
} RowProgram;

cudaError_t launch_row_program(const RowProgram *program, int tokens, int most_threads,
                               cudaStream_t stream);

/* matvec.cu */

typedef struct MatvecSide {
    const void *weight;           /* heads' matrices follow each other */
    const void *const *addresses; /* instead, each expert's */
    const float *bias;            /* or NULL; a row for each expert */
    TokenView out;                /* the up product of experts has none */
} MatvecSide;

/* Run n of the output is a matrix times run n of the input: head n's, or that of choice n. */
typedef struct Matvec {
    ElementType type;
    int rows, columns; /* of one matrix */
    MatvecSide sides[2];
    bool gated; /* then the first output is gating(first product, second product) */
    Gating gating;
    TokenView input;             /* floats, or the quants that a quantized weight takes */
    const GroupFactors *factors; /* of those */
    TokenView residual;          /* if it has data, the product is added to it too */
    bool residual_is_gate; /* then it becomes gating(itself, the product), and may be the output */
    TokenView choices;     /* if it has data, the matrices are experts' */
    const void *const *gates; /* an expert is left out if its entry is NULL */
} Matvec;

/* None of them reads or writes what another writes. */
typedef struct MatvecGroup {
    int count;
    Matvec matvecs[MAX_MATVECS];
} MatvecGroup;

/* Part of a matvec's first output, in 8 bits: the start of every `pitch` elements of a token. */
typedef struct QuantizedOutput {
    QuantizedView to; /* without data if there is none */
    int pitch;
    int first_ticket; /* one for each stretch of each matrix */
} QuantizedOutput;

/* Row steps, for which a block takes one part of one token's elements. */
typedef struct Tail {
    int count;
    int parts, part_size; /* with several parts, the rules of a spread program hold */
    RowStep steps[MAX_TAIL_STEPS];
} Tail;

/* What a launch of matvecs does in place of the row program that would follow it. Blocks draw
 * tickets as they finish: the last of a stretch quantizes it, and the last few of all run the
 * tail. */
typedef struct Ending {
    Ticket *tickets; /* 0 before and after; they start with the tail's CrewTicket */
    QuantizedOutput outputs[MAX_MATVECS];
    Tail tail;
} Ending;

typedef struct MatvecSizes {
    int threads;
    int stage_bytes; /* of weights, in a block's shared memory */
    int row_threads; /* as for launch_row_program, whose sums a tail repeats */
} MatvecSizes;

/* Of experts, one for each choice of each token. */
static inline int matvec_matrices(const Matvec *matvec, int tokens) {
    return matvec->sides[0].out.runs * (matvec->choices.data ? tokens : 1);
}

cudaError_t launch_matvecs(const MatvecGroup *group, const Ending *ending, int tokens,
                           MatvecSizes sizes, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
