/* The ops along the rows of a few tokens, as steps of row programs. */
#include "backends/cuda/attention.h"
#include "backends/cuda/fusion.h"

enum {
    MAX_HEADS_ELEMENTS = 1 << 16, /* of a token, in a view whose rows are heads */
};

/* A step's `out`, its `in` if it has one, and what else it touches. */
typedef struct Job {
    RowStep step;
    Footprint footprint;
} Job;

static Job job_of(RowStepKind kind, const Tensor *out, const Tensor *in, int64_t tokens) {
    Job job = {{kind}, {(int)tokens}};
    job.step.out = out ? token_view(out, tokens) : (TokenView){0};
    job.step.in = in ? token_view(in, tokens) : (TokenView){0};
    const TokenView *view = out ? &job.step.out : &job.step.in;
    job.step.elements = view->run_size * view->runs;
    return job;
}

/* A copy of some columns of each head has a row for each head, and belongs with the jobs before. */
static Job scale_job(const Fusion *fusion, const ScaleOp *op) {
    int64_t tokens = op->x.rows;
    if (fusion->tokens > 0 && tokens % fusion->tokens == 0 &&
        tokens / fusion->tokens * op->x.columns <= MAX_HEADS_ELEMENTS) {
        tokens = fusion->tokens;
    }
    Job job = job_of(ROW_SCALE, &op->out, &op->x, tokens);
    job.step.scale.factor = op->factor;
    job.step.scale.cap = op->cap;
    return job;
}

static Job norm_job(const RmsNormOp *op) {
    Job job = job_of(ROW_NORM, &op->out, &op->x, op->x.rows);
    job.step.norm.weight = op->weight.data;
    job.step.norm.length = (int)op->weight.columns;
    job.step.norm.epsilon = op->epsilon;
    return job;
}

/* Its elements are the turned ones, with a run for each head. */
static Job rope_job(const RopeOp *op) {
    Job job = job_of(ROW_ROPE, &op->target, NULL, op->target.rows);
    TokenView *turned = &job.step.out;
    turned->data = (float *)turned->data + op->first;
    turned->run_size = 2 * (int)op->frequencies.columns;
    turned->runs = (int)op->target.columns / op->head_size;
    turned->run_pitch = turned->runs > 1 ? op->head_size : 0;
    job.step.elements = turned->run_size * turned->runs;
    job.step.rope = *op;
    return job;
}

/* Only the card knows where in the cache the rows go, so its first word stands for all of it. */
static Job kv_write_job(const KvWriteOp *op) {
    int64_t tokens = op->keys.rows;
    Job job = job_of(ROW_KV_WRITE, NULL, &op->keys, tokens);
    job.step.kv_write = *op;
    footprint_add(&job.footprint, token_view(&op->values, tokens), false);
    footprint_add(&job.footprint, (TokenView){op->cache.keys, 1, 1}, true);
    return job;
}

static Job route_job(const RouteOp *op) {
    Job job = job_of(ROW_ROUTE, &op->choices, &op->logits, op->logits.rows);
    job.step.route = *op;
    footprint_add(&job.footprint, token_view(&op->weights, op->logits.rows), true);
    return job;
}

/* It has no tokens if the op is of another kind. */
static Job job_for(const Fusion *fusion, const Op *op) {
    Job job = {0};
    switch (op->kind) {
    case OP_RMS_NORM:
        return norm_job(&op->rms_norm);
    case OP_ADD:
        return job_of(ROW_ADD, &op->add.target, &op->add.x, op->add.x.rows);
    case OP_SCALE:
        return scale_job(fusion, &op->scale);
    case OP_SWIGLU:
        job = job_of(ROW_GATING, &op->swiglu.gate, &op->swiglu.up, op->swiglu.up.rows);
        job.step.gating = op->swiglu.gating;
        return job;
    case OP_SIGMOID_GATE:
        return job_of(ROW_SIGMOID_GATE, &op->sigmoid_gate.target, &op->sigmoid_gate.gate,
                      op->sigmoid_gate.gate.rows);
    case OP_ROPE:
        return rope_job(&op->rope);
    case OP_KV_WRITE:
        return kv_write_job(&op->kv_write);
    case OP_ROUTE:
        return route_job(&op->route);
    default:
        return job;
    }
}

static bool may_fuse(Fusion *fusion, int64_t tokens) {
    if (tokens > TILE_TOKENS) {
        fusion->tokens = 0;
    }
    return tokens > 0 && tokens <= TILE_TOKENS &&
           fusion_may_use(fusion, KERNEL_ROW_PROGRAM, TYPE_F32);
}

/* Attention is a kernel of its own. The merging of its splits opens the next program. */
static tandem_status fuse_attention(Fusion *fusion, const AttentionOp *op) {
    Job job = job_of(ROW_MERGE_SPLITS, &op->out, NULL, op->out.rows);
    TRY(fusion_flush(fusion));
    fusion->schedule.segment->input_form = INPUT_NONE;
    TRY(attention_start(fusion->schedule.segment, op, &job.step.merge));
    if (job.step.merge.splits == 1) {
        return TANDEM_OK;
    }
    size_t size = attention_partial_bytes(op);
    Carver partials = fusion_scratch(fusion, size);
    footprint_add(&job.footprint, (TokenView){partials.base, (int)(size / sizeof(float)), 1},
                  false);
    return fusion_add_step(fusion, &job.step, job.footprint);
}

tandem_status fuse_row_op(Fusion *fusion, const Op *op, size_t *taken) {
    if (op->kind == OP_ATTENTION) {
        *taken = may_fuse(fusion, op->attention.out.rows);
        return *taken ? fuse_attention(fusion, &op->attention) : TANDEM_OK;
    }
    Job job = job_for(fusion, op);
    *taken = may_fuse(fusion, job.footprint.tokens);
    return *taken ? fusion_add_step(fusion, &job.step, job.footprint) : TANDEM_OK;
}
