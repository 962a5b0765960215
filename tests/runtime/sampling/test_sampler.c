/* The sampler against the textbook: sort everything, in double precision. */
#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/random.h"
#include "runtime/sampling/sampler.h"

enum {
    SIZE = 203, /* some whole stretches and a tail */
    DRAWS = 20000,
    PROMPT = 4,
};

static const tandem_token history[] = {0, 1, 2, 2, 3, 4, 4, 4, 5};

static Sampling plain(float temperature) {
    return (Sampling){.temperature = temperature, .top_p = 1, .repeat_penalty = 1, .seed = 1};
}

static tandem_token pick(Sampling sampling, const float *logits, int32_t size, size_t count) {
    Sampler *sampler = NULL;
    cr_assert_eq(sampler_create(size, &sampler, NULL), TANDEM_OK);
    tandem_token token =
        sampler_pick(sampler, &sampling, logits, history, count, MIN(count, PROMPT));
    sampler_free(sampler);
    return token;
}

static void fill(float *logits, size_t size, uint64_t seed) {
    Random random = {seed};
    for (size_t i = 0; i < size; i++) {
        logits[i] = (float)(-1.5 * log(1 - random_unit(&random)) - 4);
    }
}

typedef struct Ranked {
    double value;
    size_t token;
} Ranked;

static int descending(const void *a, const void *b) {
    double difference = ((const Ranked *)b)->value - ((const Ranked *)a)->value;
    return (difference > 0) - (difference < 0);
}

static double penalized(const Sampling *sampling, double logit, size_t token) {
    bool recent = false;
    int answered = 0;
    for (size_t i = 0; i < COUNT_OF(history); i++) {
        size_t age = COUNT_OF(history) - i;
        if (history[i] == (tandem_token)token) {
            recent |= sampling->repeat_window == 0 || age <= (size_t)sampling->repeat_window;
            answered += i >= PROMPT;
        }
    }
    logit *= recent ? pow(sampling->repeat_penalty, logit < 0 ? 1 : -1) : 1;
    return logit - (double)answered * sampling->frequency_penalty -
           (answered > 0 ? sampling->presence_penalty : 0);
}

/* Scales the first `count` to a sum of 1. */
static void rescale(Ranked *ranked, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += ranked[i].value;
    }
    for (size_t i = 0; i < count; i++) {
        ranked[i].value /= sum;
    }
}

static void textbook(const Sampling *sampling, const float *logits, double *probabilities) {
    Ranked ranked[SIZE];
    for (size_t i = 0; i < SIZE; i++) {
        ranked[i] = (Ranked){exp(penalized(sampling, logits[i], i) / sampling->temperature), i};
    }
    qsort(ranked, SIZE, sizeof *ranked, descending);
    size_t count = sampling->top_k > 0 ? MIN((size_t)sampling->top_k, SIZE) : SIZE;
    rescale(ranked, count);
    size_t kept = 1;
    double mass = ranked[0].value;
    while (kept < count && mass < sampling->top_p &&
           ranked[kept].value >= sampling->min_p * ranked[0].value) {
        mass += ranked[kept++].value;
    }
    rescale(ranked, kept);
    for (size_t i = 0; i < SIZE; i++) {
        probabilities[ranked[i].token] = i < kept ? ranked[i].value : 0;
    }
}

static void expect_textbook_distribution(Sampling sampling) {
    float logits[SIZE];
    fill(logits, SIZE, 3);
    for (int i = 0; i < 6; i++) {
        logits[i] = i % 2 ? -0.5F - 0.1F * (float)i : 2 + 0.1F * (float)i;
    }
    double probabilities[SIZE];
    textbook(&sampling, logits, probabilities);
    int counts[SIZE] = {0};
    for (sampling.seed = 0; sampling.seed < DRAWS; sampling.seed++) {
        Sampler *sampler = NULL;
        if (sampler_create(SIZE, &sampler, NULL) == TANDEM_OK) {
            counts[sampler_pick(sampler, &sampling, logits, history, COUNT_OF(history), PROMPT)]++;
        }
        sampler_free(sampler);
    }
    for (size_t i = 0; i < SIZE; i++) {
        double mean = probabilities[i] * DRAWS;
        double allowed = mean > 0 ? 4.5 * sqrt(mean * (1 - probabilities[i])) + 1 : 0;
        cr_expect_leq(fabs(counts[i] - mean), allowed, "token %zu: %d draws, for a mean of %.1f", i,
                      counts[i], mean);
    }
}

Test(sampler, temperature_scales_the_distribution) {
    expect_textbook_distribution(plain(0.6F));
    expect_textbook_distribution(plain(2));
}

Test(sampler, top_k_then_top_p_then_min_p_cut_the_distribution) {
    const Sampling cuts[] = {
        {1.3F, 7, 1, 0},     {1.3F, 1000, 1, 0}, {1.3F, 0, 0.6F, 0},
        {1.3F, 0, 0, 0},     {1.3F, 0, 1, 0.1F}, {1.3F, 0, 1, 1},
        {1.3F, 12, 0.7F, 0}, {2, 0, 0.5F, 0.3F}, {0.7F, 40, 0.95F, 0.05F},
    };
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        Sampling sampling = cuts[i];
        sampling.repeat_penalty = 1;
        expect_textbook_distribution(sampling);
    }
}

Test(sampler, penalties_come_first_and_look_at_their_own_part_of_the_history) {
    Sampling sampling = plain(0.9F);
    sampling.repeat_penalty = 1.8F;
    expect_textbook_distribution(sampling);
    sampling.repeat_window = 6;
    sampling.top_k = 30;
    expect_textbook_distribution(sampling);
    sampling.presence_penalty = -1.5F;
    sampling.frequency_penalty = 0.4F;
    expect_textbook_distribution(sampling);
}

Test(sampler, greedy_takes_the_first_largest_logit_wherever_it_is) {
    float logits[SIZE];
    for (int32_t best = 0; best < SIZE; best++) {
        fill(logits, SIZE, (uint64_t)best);
        logits[best] = logits[MIN(best + 70, SIZE - 1)] = 100;
        cr_expect_eq(pick(plain(0), logits, SIZE, 0), best);
        cr_expect_eq(pick(plain(0), logits, best + 1, 0), best);
    }
}

Test(sampler, greedy_feels_penalties) {
    const float logits[] = {3, 0, 0, 0, 0, 0, 2};
    Sampling sampling = plain(0);
    sampling.repeat_penalty = 1.6F;
    cr_expect_eq(pick(sampling, logits, COUNT_OF(logits), COUNT_OF(history)), 6);
}

Test(sampler, extreme_settings_still_pick_a_likeliest_token) {
    const float logits[] = {-FLT_MAX, 1e30F, 1, -1};
    cr_expect_eq(pick(plain(FLT_TRUE_MIN), logits, 4, 0), 1);
    Sampling sampling = plain(1);
    sampling.repeat_penalty = FLT_TRUE_MIN;
    cr_expect_eq(pick(sampling, logits, 4, 2), 1);
}

/* Sixteen draws of one of sixteen equal tokens, as the digits of a number. */
static uint64_t answer_of(uint64_t seed, size_t prompt_count, bool backwards) {
    static const float logits[16] = {0};
    static const tandem_token zeros[32] = {0};
    Sampling sampling = plain(1);
    sampling.seed = seed;
    cr_assert_eq(sampling_fix_seed(&sampling, NULL), TANDEM_OK);
    Sampler *sampler = NULL;
    cr_assert_eq(sampler_create(16, &sampler, NULL), TANDEM_OK);
    uint64_t digits = 0;
    for (size_t i = 0; i < 16; i++) {
        size_t at = backwards ? 15 - i : i;
        digits |= (uint64_t)sampler_pick(sampler, &sampling, logits, zeros, prompt_count + at,
                                         prompt_count)
                  << 4 * at;
    }
    sampler_free(sampler);
    return digits;
}

Test(sampler, a_draw_depends_only_on_the_seed_and_the_length_of_the_answer) {
    uint64_t answer = answer_of(5, 0, false);
    cr_expect_eq(answer, answer_of(5, 9, true));
    cr_expect_neq(answer, answer_of(6, 0, false));
    cr_expect_neq(answer >> 4, answer << 4 >> 4, "every position drew the same");
}

Test(sampler, biases_add_up_and_minus_infinity_forbids_a_token) {
    static const float logits[] = {30, 1, 2, 3};
    tandem_bias biases[] = {{0, -INFINITY}, {1, 1.5F}, {1, 1.5F}};
    Sampling sampling = plain(0);
    sampling.biases = biases;
    sampling.bias_count = 2;
    cr_expect_eq(pick(sampling, logits, 4, 0), 3);
    sampling.bias_count = 3;
    cr_expect_eq(pick(sampling, logits, 4, 0), 1);
    for (sampling.temperature = 100; sampling.seed < 100; sampling.seed++) {
        cr_expect_neq(pick(sampling, logits, 4, 0), 0);
    }
}

Test(sampler, the_random_seed_differs_each_time) {
    uint64_t first = answer_of(TANDEM_SEED_RANDOM, 0, false);
    cr_expect_neq(first, answer_of(TANDEM_SEED_RANDOM, 0, false));
}

Test(sampler, a_setting_out_of_range_is_named) {
    const struct {
        Sampling sampling;
        const char *message;
    } cases[] = {
        {{NAN, 0, 1, 0, 1}, "temperature: nan is outside [0, infinity)"},
        {{1, -2, 1, 0, 1}, "top_k: -2 is outside [0, infinity)"},
        {{1, 0, 1.1F, 0, 1}, "top_p: 1.1 is outside [0, 1]"},
        {{1, 0, 1, -0.5F, 1}, "min_p: -0.5 is outside [0, 1]"},
        {{1, 0, 1, 0, 0}, "repeat_penalty: 0 is outside (0, infinity)"},
        {{1, 0, 1, 0, 1, -1}, "repeat_window: -1 is outside [0, infinity)"},
        {{1, 0, 1, 0, 1, 0, INFINITY}, "presence_penalty: inf is outside the finite numbers"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tandem_error error;
        cr_assert_eq(sampling_check(&cases[i].sampling, &error), TANDEM_ERROR_ARGUMENT);
        cr_expect_str_eq(error.message, cases[i].message);
    }
}
