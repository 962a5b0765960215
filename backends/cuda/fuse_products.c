/* The products of a few tokens as matvecs, with the gating or the residual that follows them. */
#include "backends/cuda/fusion.h"
#include "backends/views.h"

/* Floats are read eight at a time. */
static bool matvec_takes(const Tensor *weight, const TokenView *x, int64_t tokens) {
    bool aligned = weight->columns % 8 == 0 && (uintptr_t)x->data % 16 == 0 &&
                   x->run_pitch % 4 == 0 && x->token_pitch % 4 == 0;
    return tokens <= TILE_TOKENS && (type_is_quantized(weight->type) || aligned);
}

static Matvec matvec_of(const Tensor *weight) {
    return (Matvec){weight->type, (int)weight->rows, (int)weight->columns};
}

static void use_quantized(Matvec *matvec, const QuantizedView *quantized) {
    matvec->input = quantized->quants;
    matvec->factors = quantized->factors;
}

/* Takes new scratch memory unless it is given some `room`. */
static tandem_status connect_input(Fusion *fusion, Matvec *matvec, TokenView x, int tokens,
                                   const QuantizedRows *room) {
    matvec->input = x;
    if (!type_is_quantized(matvec->type)) {
        return TANDEM_OK;
    }
    const QuantizedView *kept = fusion_find_input(fusion, &x, tokens);
    if (kept) {
        use_quantized(matvec, kept);
        return TANDEM_OK;
    }
    Carver carver = {0};
    if (!room) {
        carve_quantized(&carver, (int64_t)tokens * x.runs, x.run_size);
        carver = fusion_scratch(fusion, carver.used);
    }
    QuantizedView quantized;
    TRY(fusion_quantize(
        fusion, x, tokens, NULL,
        room ? *room : carve_quantized(&carver, (int64_t)tokens * x.runs, x.run_size), &quantized));
    use_quantized(matvec, &quantized);
    return TANDEM_OK;
}

/* ---- Plain matrices ---- */

static bool is_gated_pair(const Op *ops, size_t count) {
    if (count < 3 || ops[1].kind != OP_MATMUL || ops[2].kind != OP_SWIGLU) {
        return false;
    }
    const MatmulOp *gate = &ops[0].matmul;
    const MatmulOp *up = &ops[1].matmul;
    return gate->weight.type == up->weight.type && same_view(&gate->x, &up->x) &&
           same_view(&gate->out, &ops[2].swiglu.gate) && same_view(&up->out, &ops[2].swiglu.up);
}

static bool adds_to_residual(const Op *ops, size_t count) {
    return count >= 2 && ops[1].kind == OP_ADD && same_view(&ops[0].matmul.out, &ops[1].add.x) &&
           !spans_meet(tensor_span(&ops[0].matmul.x), tensor_span(&ops[1].add.target));
}

static MatvecSide side_of(const MatmulOp *op) {
    return (MatvecSide){op->weight.data, NULL, floats_if_any(&op->bias),
                        token_view(&op->out, op->out.rows)};
}

static tandem_status fuse_matmul(Fusion *fusion, const Op *ops, size_t count, size_t *taken) {
    const MatmulOp *op = &ops[0].matmul;
    int tokens = (int)op->x.rows;
    TokenView x = token_view(&op->x, tokens);
    if (!matvec_takes(&op->weight, &x, tokens) ||
        !fusion_may_use(fusion, KERNEL_MATVEC, op->weight.type)) {
        return TANDEM_OK;
    }
    Matvec matvec = matvec_of(&op->weight);
    matvec.sides[0] = side_of(op);
    *taken = 1;
    if (is_gated_pair(ops, count)) {
        matvec.gated = true;
        matvec.gating = ops[2].swiglu.gating;
        matvec.sides[1] = side_of(&ops[1].matmul);
        *taken = 3;
    } else if (adds_to_residual(ops, count)) {
        matvec.residual = token_view(&ops[1].add.target, tokens);
        *taken = 2;
    }
    TRY(connect_input(fusion, &matvec, x, tokens, NULL));
    return fusion_add_matvec(fusion, &matvec, tokens);
}

/* ---- A matrix for each head ---- */

static TokenView heads_view(const Tensor *tensor, int heads, int64_t run_size) {
    TokenView view = token_view(tensor, tensor->rows);
    view.run_pitch = heads > 1 ? view.run_size / heads : 0;
    view.run_size = (int)run_size;
    view.runs = heads;
    return view;
}

static tandem_status fuse_head_matmul(Fusion *fusion, const HeadMatmulOp *op, size_t *taken) {
    int tokens = (int)op->x.rows;
    TokenView x = heads_view(&op->x, op->heads, op->weight.columns);
    if (!matvec_takes(&op->weight, &x, tokens) ||
        !fusion_may_use(fusion, KERNEL_MATVEC, op->weight.type)) {
        return TANDEM_OK;
    }
    Matvec matvec = matvec_of(&op->weight);
    matvec.rows /= op->heads;
    matvec.sides[0] =
        (MatvecSide){op->weight.data, .out = heads_view(&op->out, op->heads, matvec.rows)};
    *taken = 1;
    TRY(connect_input(fusion, &matvec, x, tokens, NULL));
    return fusion_add_matvec(fusion, &matvec, tokens);
}

/* ---- Experts ---- */

static Matvec expert_matvec(const ExpertMatrices *matrices, const Chosen *chosen, TokenView out) {
    Matvec matvec = matvec_of(&matrices->shape);
    matvec.sides[0] =
        (MatvecSide){NULL, matrices->addresses, floats_if_any(&matrices->biases), out};
    matvec.choices = chosen->choices;
    matvec.gates = chosen->gates;
    return matvec;
}

/* A block unpacks one format, so a gate and an up that differ in it take turns. */
static tandem_status add_gate_and_up(Fusion *fusion, const ExpertsOp *op, const Chosen *chosen,
                                     const FewExperts *scratch) {
    int tokens = (int)op->x.rows;
    TokenView x = token_view(&op->x, tokens);
    TokenView hidden = token_view(&scratch->hidden, tokens);
    Matvec gate = expert_matvec(&op->gate, chosen, hidden);
    Matvec up = expert_matvec(&op->up, chosen, hidden);
    gate.gating = up.gating = op->gating;
    gate.gated = gate.type == up.type;
    if (gate.gated) {
        gate.sides[1] = (MatvecSide){NULL, up.sides[0].addresses, up.sides[0].bias};
    }
    TRY(connect_input(fusion, &gate, x, tokens, &scratch->quantized_x));
    TRY(fusion_add_matvec(fusion, &gate, tokens));
    if (gate.gated) {
        return TANDEM_OK;
    }
    up.residual = hidden;
    up.residual_is_gate = true;
    TRY(connect_input(fusion, &up, x, tokens, &scratch->quantized_x));
    return fusion_add_matvec(fusion, &up, tokens);
}

static tandem_status add_experts(Fusion *fusion, const ExpertsOp *op) {
    int tokens = (int)op->x.rows;
    Carver carver = {0};
    carve_few_experts(&carver, op, tokens);
    carver = fusion_scratch(fusion, carver.used);
    FewExperts scratch = carve_few_experts(&carver, op, tokens);
    Chosen chosen = {token_view(&op->choices, tokens), token_view(&op->weights, tokens),
                     op->gate.addresses};
    TokenView hidden = token_view(&scratch.hidden, tokens);
    TokenView results = token_view(&scratch.results, tokens);
    TRY(add_gate_and_up(fusion, op, &chosen, &scratch));

    Matvec narrow = expert_matvec(&op->down, &chosen, results);
    narrow.input = hidden;
    if (type_is_quantized(narrow.type)) {
        QuantizedView quantized;
        TRY(fusion_quantize(fusion, hidden, tokens, &chosen, scratch.quantized_hidden, &quantized));
        use_quantized(&narrow, &quantized);
    }
    TRY(fusion_add_matvec(fusion, &narrow, tokens));

    RowStep sum = {ROW_SUM_CHOICES, narrow.rows, token_view(&op->out, tokens), results,
                   .sum = {chosen, op->accumulate}};
    Footprint footprint = {tokens};
    footprint_add(&footprint, chosen.choices, false);
    footprint_add(&footprint, chosen.weights, false);
    return fusion_add_step(fusion, &sum, footprint);
}

static tandem_status fuse_experts(Fusion *fusion, const ExpertsOp *op, size_t *taken) {
    TokenView x = token_view(&op->x, op->x.rows);
    if (!matvec_takes(&op->gate.shape, &x, op->x.rows) ||
        !matvec_takes(&op->up.shape, &x, op->x.rows) ||
        !matvec_takes(&op->down.shape, &(TokenView){0}, op->x.rows) ||
        !fusion_may_use(fusion, KERNEL_MATVEC, op->gate.shape.type) ||
        !fusion_may_use(fusion, KERNEL_MATVEC, op->up.shape.type) ||
        !fusion_may_use(fusion, KERNEL_MATVEC, op->down.shape.type)) {
        return TANDEM_OK;
    }
    *taken = 1;
    return add_experts(fusion, op);
}

tandem_status fuse_products(Fusion *fusion, const Op *ops, size_t count, size_t *taken) {
    switch (ops->kind) {
    case OP_MATMUL:
        return fuse_matmul(fusion, ops, count, taken);
    case OP_HEAD_MATMUL:
        return fuse_head_matmul(fusion, &ops->head_matmul, taken);
    case OP_EXPERTS:
        return fuse_experts(fusion, &ops->experts, taken);
    default:
        return TANDEM_OK;
    }
}
