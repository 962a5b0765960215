/* Generation's fused kernels: where they cut their work, and that packing ops into launches changes
 * no bit, however their memory overlaps. */
#include "base/arithmetic.h"
#include "tests/backends/conformance/parts.h"
#include "tests/backends/cuda/rig.h"

static Device *card;

static void start_card(void) {
    rig_discover("256MiB");
    card = rig_start(0);
}

TestSuite(cuda_fusion, .init = start_card, .fini = rig_close);

enum {
    POOL_UNITS = 7, /* for each token; so few that the ops keep meeting */
};

static int unit_of(const Tensor *pool) {
    return (int)pool->columns / POOL_UNITS;
}

/* Some of the pool, as an arena would hand it out, or some columns of a wider activation. */
static Tensor somewhere(Scene *scene, const Tensor *pool, int columns) {
    if (random_below(&scene->random, 2)) {
        uint32_t places = (uint32_t)(pool->columns - columns) / 32 + 1;
        return columns_of(*pool, 32 * (int)random_below(&scene->random, places), columns);
    }
    uint32_t places = (uint32_t)((pool->columns - columns) / unit_of(pool)) + 1;
    float *start =
        (float *)pool->data + pool->rows * unit_of(pool) * random_below(&scene->random, places);
    return tensor_packed(start, TYPE_F32, pool->rows, columns);
}

static bool share_memory(const Tensor *a, const Tensor *b) {
    for (int64_t i = 0; i < a->rows * b->rows; i++) {
        const float *first = tensor_row(a, i / b->rows);
        const float *second = tensor_row(b, i % b->rows);
        if (first < second + b->columns && second < first + a->columns) {
            return true;
        }
    }
    return false;
}

static void add_random_rope(Scene *scene, Tensor target) {
    Random *random = &scene->random;
    int pairs = 4 * (1 + (int)random_below(random, 8));
    RopeOp op = {target,
                 scene_indices(scene, "positions", (int)target.rows, 100),
                 scene_vector(scene, pairs),
                 64,
                 random_below(random, 2) ? ROPE_HALVES : ROPE_NEIGHBOURS,
                 1,
                 random_below(random, 2) ? 64 - 2 * pairs : 0};
    scene_add(scene, (Op){OP_ROPE, .rope = op});
}

static ElementType random_type(Random *random) {
    return random_below(random, 4) ? TYPE_Q8_0 : TYPE_F16;
}

/* An op's input is often the last output, or the last input, as in a model. */
static void add_random_op(Scene *scene, const Tensor *pool, Tensor recent[2], int *products) {
    Random *random = &scene->random;
    uint32_t source = random_below(random, 3);
    Tensor x = source < 2 ? recent[source]
                          : somewhere(scene, pool, unit_of(pool) << random_below(random, 2));
    if (random_below(random, 10) == 0) {
        add_random_rope(scene, x);
        return;
    }
    uint32_t kind = random_below(random, *products < 14 ? 9 : 5);
    int columns = kind < 5 || kind == 8 ? (int)x.columns : unit_of(pool) << random_below(random, 2);
    Tensor out = somewhere(scene, pool, columns);
    if (share_memory(&x, &out)) {
        return;
    }
    ElementType type = random_type(random);
    if (kind == 0) {
        scene_add(scene, (Op){OP_ADD, .add = {out, x}});
    } else if (kind == 1) {
        scene_add(scene, (Op){OP_SIGMOID_GATE, .sigmoid_gate = {out, x}});
    } else if (kind == 2) {
        scene_add(scene, (Op){OP_SCALE, .scale = {out, x, 0.75F, 4}});
    } else if (kind == 3) {
        scene_add(scene, (Op){OP_SWIGLU, .swiglu = {out, x}});
    } else if (kind == 4) {
        Tensor weight = scene_vector(scene, random_below(random, 2) ? 32 : columns);
        scene_add(scene, (Op){OP_RMS_NORM, .rms_norm = {out, x, weight, 1e-5F}});
    } else if (kind == 8 && *products < 2) {
        Tensor choices = scene_indices(scene, "choices", (int)x.rows, 2);
        Tensor weights = scene_input(scene, "weights", VALUES_PLAIN, (int)x.rows, 1);
        Case shape = {NULL,
                      (int)x.rows,
                      columns,
                      64,
                      type,
                      .experts = 2,
                      .up_type = random_type(random),
                      .down_type = TYPE_Q8_0};
        add_experts(scene, &shape, x, choices, weights);
        scene->ops[scene->op_count - 1].experts.out = out;
        ++*products;
    } else {
        Tensor weight = scene_weight(scene, type, columns, (int)x.columns);
        scene_add(scene, (Op){OP_MATMUL, .matmul = {out, x, weight}});
        ++*products;
    }
    recent[0] = out;
    recent[1] = x;
}

/* Activations have `unit` columns, or twice that. */
static void check_random_ops(int unit, uint64_t seeds) {
    Launches launches = {0};
    for (uint64_t seed = 0; seed < seeds; seed++) {
        Scene scene = {.random = {seed}};
        Tensor pool = scene_input(&scene, "pool", VALUES_PLAIN, 1 + seed % 3, POOL_UNITS * unit);
        Tensor recent[2] = {somewhere(&scene, &pool, unit), somewhere(&scene, &pool, unit)};
        for (int products = 0; scene.op_count < 24;) {
            add_random_op(&scene, &pool, recent, &products);
        }
        Launches own = rig_assert_same_one_by_one(card, &scene);
        launches.together += own.together;
        launches.apart += own.apart;
        scene_free(&scene);
    }
    cr_assert_lt(launches.together, launches.apart * 3 / 4);
}

Test(cuda_fusion, random_ops_on_shared_memory_give_the_bits_that_they_give_one_by_one) {
    check_random_ops(64, 150);
}

Test(cuda_fusion, so_do_those_whose_tails_are_long_enough_to_cut) {
    check_random_ops(576, 20);
}

static void check_every_size(void) {
    static const Case shapes[] = {
        {build_matmul, 2, 8448, 5, TYPE_Q6_K, VALUES_EXACT, .bias = true},
        {build_matmul, 1, 96, 301, TYPE_MXFP4, VALUES_EXACT},
        {build_dense_block, 2, 64, 96, TYPE_Q8_0},
        {build_rms_norm, 1, 16400, .head_size = 8200},
    };
    for (Tunable tunable = TUNABLE_MATVEC_THREADS; tunable <= TUNABLE_ROW_THREADS; tunable++) {
        for (const int *size = tunable_traits(tunable)->values; *size; size++) {
            card->tuning = (Tuning){0};
            card->tuning.sizes[tunable] = *size;
            for (size_t i = 0; i < COUNT_OF(shapes); i++) {
                rig_assert_conforms(card, shapes[i]);
            }
        }
    }
}

Test(cuda_fusion, every_size_that_can_be_set_conforms) {
    check_every_size();
}

Test(cuda_fusion_turing, every_size_conforms_with_copies_through_registers, .fini = rig_close) {
    rig_discover("256MiB:turing");
    card = rig_start(0);
    check_every_size();
}
