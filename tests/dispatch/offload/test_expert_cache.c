#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "dispatch/offload/expert_cache.h"
#include "tests/dispatch/offload/routing.h"

enum {
    LAYERS = 4,
    EXPERTS = 37,
    USED = 4,
    TOTAL = LAYERS * EXPERTS,
    MOST = 16,
    TOPIC_TOKENS = 8192, /* a seed gives the same popular experts only in traces of one length */
};

static const int ONE_CLASS[TOTAL] = {0};

static ExpertCache *create(int slot_count, const int *layer_classes, const int *slot_classes) {
    CacheLayout layout = {LAYERS, EXPERTS, layer_classes, slot_count, slot_classes};
    ExpertCache *cache = NULL;
    cr_assert_eq(expert_cache_create(&layout, &cache, NULL), TANDEM_OK);
    return cache;
}

static Routing generate(int tokens, Popularity popularity) {
    Routing routing = {LAYERS, EXPERTS, USED, tokens};
    cr_assert_eq(routing_generate(&routing, popularity, NULL), TANDEM_OK);
    return routing;
}

static int slot_of(const ExpertCache *cache, int expert) {
    return expert_cache_slot(cache, (ExpertId){expert / EXPERTS, expert % EXPERTS});
}

typedef void Note(ExpertCache *cache, int layer, const int32_t *token_counts, int rows);

static void note_rows(Note *note, ExpertCache *cache, const Routing *routing, int first, int rows) {
    for (int layer = 0; layer < LAYERS; layer++) {
        int32_t token_counts[EXPERTS];
        routing_count(routing, layer, first % (TOPIC_TOKENS - rows), rows, token_counts);
        note(cache, layer, token_counts, rows);
    }
}

/* One kind of row in each pass. */
typedef struct Traffic {
    int rows;
    Popularity popularity;
} Traffic;

/* Returns the number of uploads. */
static int run_mixed_passes(ExpertCache *cache, int passes, Traffic answers, Traffic prompts) {
    Routing routing = generate(TOPIC_TOKENS, answers.popularity);
    Routing prompt = generate(TOPIC_TOKENS, prompts.popularity);
    int uploads = 0;
    for (int pass = 0; pass < passes; pass++) {
        Admission admissions[MOST];
        note_rows(expert_cache_note, cache, &routing, pass * answers.rows, answers.rows);
        note_rows(expert_cache_note_prompt, cache, &prompt, pass * prompts.rows, prompts.rows);
        uploads += expert_cache_admit(cache, admissions, MOST);
        expert_cache_publish(cache);
    }
    free(routing.choices);
    free(prompt.choices);
    return uploads;
}

static int run_passes(ExpertCache *cache, int passes, int rows, Popularity popularity) {
    return run_mixed_passes(cache, passes, (Traffic){rows, popularity}, (Traffic){0});
}

/* The share of a topic's choices that are cached, over the most that as many slots could give. */
static double share_of_best_hits(const ExpertCache *cache, int slots, Popularity topic) {
    Routing routing = generate(TOPIC_TOKENS, topic);
    int32_t uses[TOTAL];
    for (int layer = 0; layer < LAYERS; layer++) {
        routing_count(&routing, layer, 0, routing.token_count, uses + layer * EXPERTS);
    }
    free(routing.choices);
    double hits = 0;
    double best = 0;
    for (int expert = 0; expert < TOTAL; expert++) {
        int rank = 0;
        for (int other = 0; other < TOTAL; other++) {
            rank += uses[other] > uses[expert] || (uses[other] == uses[expert] && other < expert);
        }
        hits += slot_of(cache, expert) != NOT_CACHED ? uses[expert] : 0;
        best += rank < slots ? uses[expert] : 0;
    }
    return hits / best;
}

/* What the GPU's memory would hold if it did as the cache says. */
typedef struct Mirror {
    ExpertCache *cache;
    int layer_classes[LAYERS], slot_classes[TOTAL];
    int slot_count, usable;
    int contents[TOTAL]; /* by slot: an expert, or NOT_CACHED */
    bool pending[TOTAL];
    int answers[TOTAL]; /* by expert, at the last check */
    uint64_t versions[LAYERS];
} Mirror;

static bool agrees(Mirror *mirror) {
    int expected[TOTAL];
    memset(expected, -1, sizeof expected);
    bool right = true;
    for (int slot = 0; slot < mirror->slot_count; slot++) {
        int expert = mirror->contents[slot];
        if (expert != NOT_CACHED) {
            right &= expected[expert] == NOT_CACHED && slot < mirror->usable &&
                     mirror->slot_classes[slot] == mirror->layer_classes[expert / EXPERTS];
            expected[expert] = slot;
        }
    }
    for (int expert = 0; expert < TOTAL; expert++) {
        int slot = expected[expert];
        int answer = slot == NOT_CACHED || mirror->pending[slot] ? NOT_CACHED : slot;
        int layer = expert / EXPERTS;
        right &= slot_of(mirror->cache, expert) == answer;
        right &= answer == mirror->answers[expert] ||
                 expert_cache_version(mirror->cache, layer) > mirror->versions[layer];
        mirror->answers[expert] = answer;
    }
    for (int layer = 0; layer < LAYERS; layer++) {
        mirror->versions[layer] = expert_cache_version(mirror->cache, layer);
    }
    return right;
}

static bool admit(Mirror *mirror, int most) {
    Admission admissions[MOST];
    int count = expert_cache_admit(mirror->cache, admissions, most);
    bool right = count <= most;
    for (int i = 0; i < count; i++) {
        int slot = admissions[i].slot;
        right &= !mirror->pending[slot];
        mirror->pending[slot] = true;
        mirror->contents[slot] = admissions[i].id.layer * EXPERTS + admissions[i].id.expert;
    }
    return right;
}

static void publish(Mirror *mirror) {
    expert_cache_publish(mirror->cache);
    memset(mirror->pending, 0, sizeof mirror->pending);
}

static void limit(Mirror *mirror, int usable) {
    Relocation relocations[TOTAL];
    int count = expert_cache_limit(mirror->cache, usable, relocations);
    for (int i = 0; i < count; i++) {
        mirror->contents[relocations[i].to_slot] = mirror->contents[relocations[i].from_slot];
    }
    for (int slot = usable; slot < TOTAL; slot++) {
        mirror->contents[slot] = NOT_CACHED;
    }
    mirror->usable = usable;
}

static bool take_random_step(Mirror *mirror, Random *random, const Routing *routing, int step) {
    int answers = random_below(random, 8) ? 1 : (int)random_below(random, 70);
    int prompts = random_below(random, 8) ? 0 : (int)random_below(random, 70);
    note_rows(expert_cache_note, mirror->cache, routing, step, answers);
    note_rows(expert_cache_note_prompt, mirror->cache, routing, step, prompts);
    bool right = agrees(mirror);
    right &= admit(mirror, random_below(random, MOST + 1));
    right &= agrees(mirror);
    if (random_below(random, 3) == 0) {
        publish(mirror);
        right &= agrees(mirror);
        if (random_below(random, 8) == 0) {
            limit(mirror, random_below(random, mirror->slot_count + 1));
            right &= agrees(mirror);
        }
    }
    return right;
}

Test(expert_cache, its_answers_are_what_the_slots_hold_after_any_sequence_of_calls) {
    for (int seed = 0; seed < 60; seed++) {
        Random random = {seed};
        int slot_count = seed < 3 ? seed : (int)random_below(&random, TOTAL + 1);
        Mirror mirror = {.slot_count = slot_count, .usable = slot_count};
        for (int i = 0; i < TOTAL; i++) {
            mirror.layer_classes[i % LAYERS] = (int)random_below(&random, 3) - 1;
            mirror.slot_classes[i] = random_below(&random, 2);
            mirror.contents[i] = mirror.answers[i] = NOT_CACHED;
        }
        mirror.cache = create(slot_count, mirror.layer_classes, mirror.slot_classes);
        Routing routing = generate(400, (Popularity){1.5, 40, seed});
        bool right = true;
        for (int step = 0; step < routing.token_count; step++) {
            right &= take_random_step(&mirror, &random, &routing, step);
        }
        cr_assert(right, "seed %d", seed);
        free(routing.choices);
        expert_cache_free(mirror.cache);
    }
}

Test(expert_cache, one_pass_of_a_prompt_puts_its_busiest_experts_in_the_free_slots) {
    ExpertCache *cache = create(3, ONE_CLASS, ONE_CLASS);
    expert_cache_note_prompt(cache, 0, (int32_t[EXPERTS]){[3] = 90, [4] = 5, [36] = 60}, 100);
    expert_cache_note_prompt(cache, 2, (int32_t[EXPERTS]){[0] = 10, [7] = 70}, 100);
    Admission admissions[MOST];
    cr_assert_eq(expert_cache_admit(cache, admissions, MOST), 3);
    expert_cache_publish(cache);
    cr_assert_eq(slot_of(cache, 3), 0);
    cr_assert_eq(slot_of(cache, 2 * EXPERTS + 7), 1);
    cr_assert_eq(slot_of(cache, 36), 2);
    expert_cache_free(cache);
}

Test(expert_cache, an_expert_that_no_token_chose_is_not_uploaded) {
    ExpertCache *cache = create(TOTAL, ONE_CLASS, ONE_CLASS);
    int uploads = 0;
    for (int token = 0; token < 2000; token++) {
        Admission admissions[MOST];
        expert_cache_note(cache, 1, (int32_t[EXPERTS]){[5] = 1}, 1);
        uploads += expert_cache_admit(cache, admissions, MOST);
        expert_cache_publish(cache);
    }
    cr_assert_eq(uploads, 1);
    expert_cache_free(cache);
}

Test(expert_cache, a_skewed_layer_takes_slots_from_an_even_one) {
    ExpertCache *cache = create(USED, ONE_CLASS, ONE_CLASS);
    Routing even = generate(400, (Popularity){0});
    for (int token = 0; token < even.token_count; token++) {
        int32_t token_counts[EXPERTS];
        Admission admissions[MOST];
        routing_count(&even, 0, token, 1, token_counts);
        expert_cache_note(cache, 0, token_counts, 1);
        if (token >= 200) {
            expert_cache_note(cache, 1, (int32_t[EXPERTS]){1, 1, 1, 1}, 1);
        }
        expert_cache_admit(cache, admissions, MOST);
        expert_cache_publish(cache);
    }
    for (int expert = 0; expert < USED; expert++) {
        cr_assert_neq(slot_of(cache, EXPERTS + expert), NOT_CACHED);
    }
    free(even.choices);
    expert_cache_free(cache);
}

Test(expert_cache, a_long_prompt_on_another_topic_does_not_flush_the_hot_set) {
    enum {
        SLOTS = 40
    };
    Popularity conversation = {.skew = 1, .seed = 1};
    ExpertCache *cache = create(SLOTS, ONE_CLASS, ONE_CLASS);
    run_passes(cache, 1000, 1, conversation);
    int before[TOTAL];
    for (int expert = 0; expert < TOTAL; expert++) {
        before[expert] = slot_of(cache, expert);
    }
    cr_assert_eq(run_mixed_passes(cache, 64, (Traffic){0}, (Traffic){512, {.skew = 1, .seed = 2}}),
                 0);
    /* Nor do its counts flush it afterwards. */
    Routing routing = generate(TOPIC_TOKENS, conversation);
    note_rows(expert_cache_note, cache, &routing, 0, 1);
    Admission admissions[SLOTS];
    expert_cache_admit(cache, admissions, SLOTS);
    int kept = 0;
    for (int expert = 0; expert < TOTAL; expert++) {
        kept += before[expert] != NOT_CACHED && slot_of(cache, expert) == before[expert];
    }
    cr_assert_geq(kept, SLOTS * 3 / 4);
    free(routing.choices);
    expert_cache_free(cache);
}

Test(expert_cache, it_follows_the_answers_of_a_busy_server_with_or_without_prompts_beside_them) {
    static const int rows[][2] = {{8, 0}, {64, 0}, {256, 0}, {8, 504}, {64, 448}};
    Popularity before = {.skew = 1, .seed = 1};
    Popularity after = {.skew = 1, .seed = 2};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        ExpertCache *cache = create(40, ONE_CLASS, ONE_CLASS);
        run_passes(cache, 100, rows[i][0], before);
        cr_assert_lt(share_of_best_hits(cache, 40, after), 0.6);
        run_mixed_passes(cache, 60, (Traffic){rows[i][0], after}, (Traffic){rows[i][1], before});
        cr_expect_gt(share_of_best_hits(cache, 40, after), 0.95, "case %zu", i);
        /* Then it settles, to under one upload a pass of the MOST that it may make. */
        cr_expect_lt(run_passes(cache, 200, rows[i][0], after), 200, "case %zu", i);
        expert_cache_free(cache);
    }
}

Test(expert_cache, a_long_prompt_beside_one_answer_does_not_flush_the_hot_set) {
    Popularity conversation = {.skew = 1, .seed = 1};
    ExpertCache *cache = create(40, ONE_CLASS, ONE_CLASS);
    run_passes(cache, 1000, 1, conversation);
    run_mixed_passes(cache, 64, (Traffic){1, conversation}, (Traffic){511, {.skew = 1, .seed = 2}});
    cr_assert_gt(share_of_best_hits(cache, 40, conversation), 0.9);
    expert_cache_free(cache);
}

Test(expert_cache, uploads_stop_under_uniform_routing) {
    for (int rows = 1; rows <= 256; rows *= 4) {
        ExpertCache *cache = create(40, ONE_CLASS, ONE_CLASS);
        cr_assert_geq(run_passes(cache, 500, rows, (Popularity){.seed = 1}), 40);
        cr_expect_leq(run_passes(cache, 4000 / rows + 100, rows, (Popularity){.seed = 2}), 40,
                      "%d rows", rows);
        expert_cache_free(cache);
    }
}

Test(expert_cache, lending_keeps_the_hottest_and_the_slots_fill_again_once_returned) {
    ExpertCache *cache = create(4, ONE_CLASS, ONE_CLASS);
    Admission admissions[MOST];
    Relocation relocations[4];
    expert_cache_note_prompt(cache, 0, (int32_t[EXPERTS]){40, 30, 2, 1}, 100);
    cr_assert_eq(expert_cache_admit(cache, admissions, MOST), 4);
    expert_cache_publish(cache);
    expert_cache_note_prompt(cache, 0, (int32_t[EXPERTS]){40, 1, 1, 100}, 100);
    cr_assert_eq(expert_cache_admit(cache, admissions, MOST), 0);

    cr_assert_eq(expert_cache_limit(cache, 2, relocations), 1);
    cr_assert(relocations[0].from_slot == 3 && relocations[0].to_slot == 1);
    cr_assert(slot_of(cache, 0) == 0 && slot_of(cache, 3) == 1);
    cr_assert(slot_of(cache, 1) == NOT_CACHED && slot_of(cache, 2) == NOT_CACHED);

    cr_assert_eq(expert_cache_limit(cache, 4, relocations), 0);
    cr_assert_eq(expert_cache_admit(cache, admissions, MOST), 2);
    expert_cache_free(cache);
}
