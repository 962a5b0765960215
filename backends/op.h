/* The operations that every backend computes. An op is plain data: views and a few numbers.
 *
 * Unless noted, a tensor is F32 with one row per token, and all of an op's tensors are on the
 * device that runs it. Activations may have gaps between rows; rows are 4-byte aligned. Weights
 * have no gaps. They start 256-byte aligned on a GPU, but only at their type's alignment on the
 * CPU, which reads them from the mapped file and must not read past their end. No op has zero rows,
 * and an output overlaps no input. Sums are FP32 or exact integers, and split at fixed sizes, so
 * the same ops on the same device give the same bits with any number of threads. NaN and infinity
 * in an input reach the output as NaN or infinity, and never cause an access out of bounds.
 *
 * Whatever changes between passes of one shape (tokens, positions, pages) is read from I32 tensors
 * of one column while the op runs, so a list of ops can be kept and run again. */
#pragma once

#include "base/tensor.h"

enum {
    KV_PAGE_TOKENS = 32,
    MAX_HEAD_SIZE = 256,   /* and a multiple of 8 */
    MAX_EXPERTS = 1024,    /* in a layer */
    MAX_EXPERTS_USED = 32, /* by a token */
};

typedef enum OpKind {
    OP_GATHER,
    OP_RMS_NORM,
    OP_MATMUL,
    OP_ADD,
    OP_SWIGLU,
    OP_SIGMOID_GATE,
    OP_ROPE,
    OP_KV_WRITE,
    OP_ATTENTION,
    OP_ROUTE,
    OP_EXPERTS,
    OP_KIND_COUNT,
} OpKind;

/* out[r] = table[indices[r]] */
typedef struct GatherOp {
    Tensor out;
    Tensor table;   /* any weight type, or an activation */
    Tensor indices; /* I32 [rows, 1], each within the table */
} GatherOp;

/* Over each run of weight.columns values (a whole row, or one head):
 * out = x / sqrt(mean(x^2) + epsilon) * weight */
typedef struct RmsNormOp {
    Tensor out, x;
    Tensor weight; /* F32, one row */
    float epsilon;
} RmsNormOp;

/* out[r, n] = dot(x[r], weight[n]) + bias[n]. With a quantized weight, x may be rounded to 8 bits
 * in blocks; with Q8_0, so may the sums of neighbours be kept within them. On a GPU, batches may
 * round to FP16, after scaling each row of x into its range. */
typedef struct MatmulOp {
    Tensor out, x;
    Tensor weight; /* any weight type, [out.columns, x.columns] */
    Tensor bias;   /* F32, one row; no rows if there is none */
    bool precise;  /* a float weight's products stay FP32: a router's rounding changes experts */
} MatmulOp;

/* target += x */
typedef struct AddOp {
    Tensor target, x;
} AddOp;

/* gate = silu(gate) * up */
typedef struct SwigluOp {
    Tensor gate, up;
} SwigluOp;

/* target[r, :] *= sigmoid(gate[r, 0]) */
typedef struct SigmoidGateOp {
    Tensor target, gate;
} SigmoidGateOp;

typedef enum RopePairing {
    ROPE_HALVES,     /* pair i is values i and i + pairs */
    ROPE_NEIGHBOURS, /* pair i is values 2i and 2i + 1 */
} RopePairing;

/* In each head, turns pair i by the FP32 angle positions[r] * frequencies[i], and scales it by
 * `magnitude`. Values past the last pair stay as they are. */
typedef struct RopeOp {
    Tensor target;
    Tensor positions;   /* I32 [rows, 1] */
    Tensor frequencies; /* F32 [1, pairs] */
    int head_size;
    RopePairing pairing;
    float magnitude;
} RopeOp;

/* One layer's keys and values. Each has pages of type_bytes(type, KV_PAGE_TOKENS * heads *
 * head_size) bytes, without gaps; the order within a page is the backend's own. A slot that was
 * never written may hold any bits, and must not affect a result.
 *
 * With Q8_0, head_size is a multiple of 32, and each 32 consecutive values of a token's head are
 * rounded as a GGUF block is: d = largest magnitude / 127, and quant = value / d, rounded to the
 * nearest with ties either way. d is stored as F16. A NaN or infinity spoils its whole block.
 * Queries and softmax weights stay FP32 with either type. */
typedef struct KvCache {
    void *keys, *values; /* 256-byte aligned */
    ElementType type;    /* F16 or Q8_0 */
    int pages, heads, head_size;
} KvCache;

/* Which tokens a row sees. The token at position p of row r's sequence is in page
 * pages[page_starts[r] + p / KV_PAGE_TOKENS]. Rows of one sequence have the same page_start, lie
 * together, and have consecutive positions. */
typedef struct KvAddresses {
    Tensor positions;   /* I32 [rows, 1] */
    Tensor page_starts; /* I32 [rows, 1] */
    Tensor pages;       /* I32, one column */
    int context;        /* every position is below this */
} KvAddresses;

/* Stores each row's key and value at its position. */
typedef struct KvWriteOp {
    KvCache cache;
    KvAddresses at;
    Tensor keys, values; /* [rows, cache.heads * head_size] */
} KvWriteOp;

/* Causal attention over the cache, which already holds these rows. Query head h reads KV head
 * h / (query heads / cache.heads): out = softmax(scale * q K^T) V
 * A softmax weight below e^-80 may count as zero. */
typedef struct AttentionOp {
    Tensor out, queries; /* [rows, query heads * head_size] */
    KvCache cache;
    KvAddresses at;
    float scale;
    int window; /* a row sees only its last `window` positions, its own included; 0 is all */
} AttentionOp;

/* p = softmax(logits[r]). Picks the largest, in descending order, the lower index first on a tie.
 * Their weights are their p, divided by their sum if `normalize`. A row's choices are always valid
 * and distinct, whatever its logits. */
typedef struct RouteOp {
    Tensor choices; /* I32 [rows, used] */
    Tensor weights; /* [rows, used] */
    Tensor logits;  /* [rows, experts] */
    bool normalize;
} RouteOp;

/* One matrix for each expert. They need not be adjacent. */
typedef struct ExpertMatrices {
    Tensor shape;                 /* of each one; its data is NULL */
    const void *const *addresses; /* [experts], in the device's memory */
} ExpertMatrices;

/* With e = choices[r, i], summed in the order of i:
 * out[r] = sum of weights[r, i] * down[e](silu(gate[e] x[r]) * up[e] x[r])
 * An expert whose gate address is NULL is left to another op: it adds nothing and costs little. */
typedef struct ExpertsOp {
    Tensor out, x;
    Tensor choices, weights;
    ExpertMatrices gate, up, down; /* their types may differ */
    int expert_count;
    bool accumulate; /* the sum is added to what `out` holds */
} ExpertsOp;

typedef struct Op {
    OpKind kind;
    union {
        GatherOp gather;
        RmsNormOp rms_norm;
        MatmulOp matmul;
        AddOp add;
        SwigluOp swiglu;
        SigmoidGateOp sigmoid_gate;
        RopeOp rope;
        KvWriteOp kv_write;
        AttentionOp attention;
        RouteOp route;
        ExpertsOp experts;
    };
} Op;
