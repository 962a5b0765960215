/* Scenes for each op, and for the runs of ops that a backend may fuse. */
#pragma once

#include "tests/backends/conformance/scene.h"

/* A builder reads the fields that its ops need. */
typedef struct Case {
    void (*build)(Scene *scene, const struct Case *shape);
    int rows, columns;
    int outputs; /* a weight's rows, or a feed-forward block's hidden size */
    ElementType type;
    Values values;
    bool gaps;
    bool replay; /* the device first runs the same ops on other data */
    bool bias, precise;

    int heads, kv_heads, head_size;
    int pairs;
    RopePairing pairing;
    int sequences; /* that share the rows; 0 is one */
    int history;   /* tokens that the first sequence has cached; each later one has fewer */
    int rewind;    /* the rows' positions start this far back in that history */
    int window;
    int spare_context;
    float sharpness; /* multiplies attention's usual scale; 0 is one */
    bool quantized_cache;
    bool uneven; /* the cache's blocks of 32 differ in size by orders of magnitude */

    int experts, used;
    ElementType up_type, down_type;
    bool normalize;
    bool crowded; /* every row chooses the same experts */
    int absent;   /* this many experts are left to another op */
    bool accumulate;
} Case;

void build_gather(Scene *scene, const Case *shape);
void build_gather_activation(Scene *scene, const Case *shape);
/* Over runs of `head_size`. */
void build_rms_norm(Scene *scene, const Case *shape);
void build_matmul(Scene *scene, const Case *shape);
void build_add(Scene *scene, const Case *shape);
void build_swiglu(Scene *scene, const Case *shape);
void build_sigmoid_gate(Scene *scene, const Case *shape);
void build_rope(Scene *scene, const Case *shape);
void build_attention(Scene *scene, const Case *shape);
void build_route(Scene *scene, const Case *shape);
void build_experts(Scene *scene, const Case *shape);

void build_attention_block(Scene *scene, const Case *shape);
void build_dense_block(Scene *scene, const Case *shape);
void build_expert_block(Scene *scene, const Case *shape);
/* Runs that look like those that backends fuse, but must not be treated alike. */
void build_product_lookalikes(Scene *scene, const Case *shape);
void build_attention_lookalikes(Scene *scene, const Case *shape);
