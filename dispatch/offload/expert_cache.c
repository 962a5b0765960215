/* An expert has two averages of its uses per token, a recent and a lasting one. A running least
 * squares fit says how well each has foretold the next token, and so how many more hits a swap
 * would bring. Where the past foretells nothing, nothing is swapped. */
#include "dispatch/offload/expert_cache.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "dispatch/offload/ranking.h"

enum {
    EMPTY = -1,
    FIRST_CREDIT = 64,      /* uploads */
    LANES = 4,              /* separate sums, so that they can be vectorized */
    BLOCK = 32,             /* experts that a search dismisses at once */
    SEARCH_PER_PASS = 2048, /* experts, on average, while there is little to find */
};

/* Spans of time, in tokens. */
static const float RECENT_SPAN = 48;
static const float LASTING_SPAN = 256;
static const float FIT_SPAN = 64;
static const float PROMPT_WEIGHT = 4; /* divided by n, for a prompt's nth pass */
static const float MOST_WEIGHT = 32;  /* of one pass, which must not wipe out the shortest span */

static const float PAYBACK = 2.5F; /* spans, within which a swap must earn its cost */
static const float MOST_RECENCY = 0.9F;
static const float FIT_NOISE = 0.5F;  /* about two standard errors */
static const float UPLOAD_COST = 4;   /* hits: staging an expert is slower than reading it */
static const float ALLOWANCE = 0.02F; /* of the experts' time, which uploads may take unearned */
static const float IDLE_RATE = 1e-9F; /* where averages settle, well clear of subnormal numbers */

typedef struct Usage {
    float recent, lasting;
} Usage;

typedef struct Layer {
    int size_class;
    uint64_t version;
    float age; /* tokens noted, up to LASTING_SPAN */
    Usage mean;
} Layer;

typedef struct Slot {
    int size_class;
    int expert; /* layer * expert_count + expert, or EMPTY */
    bool pending;
} Slot;

/* The fit's sums of products, of the two averages less their layer's mean, and the next use. */
enum {
    RECENT_RECENT,
    RECENT_LASTING,
    LASTING_LASTING,
    RECENT_USE,
    LASTING_USE,
    SUM_COUNT,
};

struct ExpertCache {
    int layer_count, expert_count, slot_count, class_count;
    int usable, pending_count;
    Layer *layers;
    Slot *slots;
    float *recent, *lasting; /* [layer_count][expert_count] */
    int *homes;     /* [layer_count][expert_count]: a slot, perhaps pending, or NOT_CACHED */
    Ranked *ranked; /* [3][slot_count], scratch */

    float fit[SUM_COUNT];
    float recency;     /* the recent average's part in an expert's heat */
    float trust;       /* uses per token that are to be expected from a unit of heat */
    float credit;      /* uploads that hits and the allowance have paid for */
    float pass_weight; /* of this pass's generating tokens */
    bool pass_has_prompt;
    bool only_prompts;   /* were in the last pass */
    int resting;         /* passes until the next search */
    float prompt_passes; /* with part of a prompt, in a row, before this pass */
};

tandem_status expert_cache_create(const CacheLayout *layout, ExpertCache **cache,
                                  tandem_error *error) {
    *cache = NULL;
    ExpertCache *made = malloc(sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    size_t experts = (size_t)layout->layer_count * layout->expert_count;
    *made = (ExpertCache){
        .layer_count = layout->layer_count,
        .expert_count = layout->expert_count,
        .slot_count = layout->slot_count,
        .usable = layout->slot_count,
        .layers = calloc((size_t)layout->layer_count + 1, sizeof(Layer)),
        .slots = calloc((size_t)layout->slot_count + 1, sizeof(Slot)),
        .recent = calloc(experts + 1, sizeof(float)),
        .lasting = calloc(experts + 1, sizeof(float)),
        .homes = calloc(experts + 1, sizeof(int)),
        .ranked = calloc((size_t)layout->slot_count + 1, 3 * sizeof(Ranked)),
        .credit = FIRST_CREDIT,
    };
    if (!made->layers || !made->slots || !made->recent || !made->lasting || !made->homes ||
        !made->ranked) {
        expert_cache_free(made);
        return FAIL_MEMORY(error);
    }
    for (int layer = 0; layer < layout->layer_count; layer++) {
        int size_class = layout->layer_classes[layer];
        made->layers[layer].size_class = size_class;
        made->class_count = MAX(made->class_count, size_class + 1);
    }
    for (int slot = 0; slot < layout->slot_count; slot++) {
        made->slots[slot] = (Slot){.size_class = layout->slot_classes[slot], .expert = EMPTY};
    }
    for (size_t expert = 0; expert < experts; expert++) {
        made->homes[expert] = NOT_CACHED;
    }
    *cache = made;
    return TANDEM_OK;
}

void expert_cache_free(ExpertCache *cache) {
    if (cache) {
        free(cache->layers);
        free(cache->slots);
        free(cache->recent);
        free(cache->lasting);
        free(cache->homes);
        free(cache->ranked);
        free(cache);
    }
}

int expert_cache_slot(const ExpertCache *cache, ExpertId id) {
    int slot = cache->homes[id.layer * cache->expert_count + id.expert];
    return slot == NOT_CACHED || cache->slots[slot].pending ? NOT_CACHED : slot;
}

uint64_t expert_cache_version(const ExpertCache *cache, int layer) {
    return cache->layers[layer].version;
}

static void add_products(float sums[][LANES], int lane, float recent, float lasting, float use) {
    sums[RECENT_RECENT][lane] += recent * recent;
    sums[RECENT_LASTING][lane] += recent * lasting;
    sums[LASTING_LASTING][lane] += lasting * lasting;
    sums[RECENT_USE][lane] += recent * use;
    sums[LASTING_USE][lane] += lasting * use;
}

/* A mean of several tokens is less noisy than one, and so counts for more. */
static void extend_fit(ExpertCache *cache, int layer, const int32_t *token_counts, int rows) {
    const float *recent = cache->recent + layer * cache->expert_count;
    const float *lasting = cache->lasting + layer * cache->expert_count;
    Usage mean = cache->layers[layer].mean;
    float per_row = 1.0F / rows;
    float sums[SUM_COUNT][LANES] = {{0}};
    int first = 0;
    for (; first + LANES <= cache->expert_count; first += LANES) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            add_products(sums, lane, recent[first + lane] - mean.recent,
                         lasting[first + lane] - mean.lasting,
                         token_counts[first + lane] * per_row);
        }
    }
    for (int expert = first; expert < cache->expert_count; expert++) {
        add_products(sums, 0, recent[expert] - mean.recent, lasting[expert] - mean.lasting,
                     token_counts[expert] * per_row);
    }
    for (int sum = 0; sum < SUM_COUNT; sum++) {
        for (int lane = 0; lane < LANES; lane++) {
            cache->fit[sum] += cache->pass_weight * sums[sum][lane];
        }
    }
}

static void move_towards(float *recent, float *lasting, float use, Usage step) {
    *recent += (use + IDLE_RATE - *recent) * step.recent;
    *lasting += (use + IDLE_RATE - *lasting) * step.lasting;
}

/* Moves a layer's averages as `weight` tokens would. Returns the uploads that the rows pay for. */
static float extend_averages(ExpertCache *cache, int layer, const int32_t *token_counts, int rows,
                             float weight) {
    Layer *state = &cache->layers[layer];
    /* Until a span has passed, its average is a plain mean. */
    state->age = fminf(state->age + weight, LASTING_SPAN);
    Usage step = {weight / fminf(state->age, RECENT_SPAN), weight / state->age};

    float *recent = cache->recent + layer * cache->expert_count;
    float *lasting = cache->lasting + layer * cache->expert_count;
    const int *homes = cache->homes + layer * cache->expert_count;
    float per_row = 1.0F / rows;
    int choices = 0;
    int used = 0;
    int hits = 0;
    for (int expert = 0; expert < cache->expert_count; expert++) {
        move_towards(&recent[expert], &lasting[expert], token_counts[expert] * per_row, step);
        choices += token_counts[expert];
        used += token_counts[expert] > 0;
        hits += (token_counts[expert] > 0) & (homes[expert] != NOT_CACHED);
    }
    move_towards(&state->mean.recent, &state->mean.lasting, choices * per_row / cache->expert_count,
                 step);
    return (hits + ALLOWANCE * used) / UPLOAD_COST;
}

static bool is_worth_noting(const ExpertCache *cache, int layer, int rows) {
    return rows > 0 && cache->layers[layer].size_class != NOT_CACHED && cache->slot_count > 0;
}

void expert_cache_note(ExpertCache *cache, int layer, const int32_t *token_counts, int rows) {
    if (is_worth_noting(cache, layer, rows)) {
        cache->pass_weight = fminf(rows, MOST_WEIGHT);
        extend_fit(cache, layer, token_counts, rows);
        cache->credit += extend_averages(cache, layer, token_counts, rows, cache->pass_weight);
    }
}

void expert_cache_note_prompt(ExpertCache *cache, int layer, const int32_t *token_counts,
                              int rows) {
    if (is_worth_noting(cache, layer, rows)) {
        cache->pass_has_prompt = true;
        float weight = fminf(rows, PROMPT_WEIGHT / (cache->prompt_passes + 1));
        float earned = extend_averages(cache, layer, token_counts, rows, weight);
        /* An expert that both kinds of token chose is one hit. */
        cache->credit += cache->pass_weight > 0 ? 0 : earned;
    }
}

/* Least squares with no negative weight. The ridge settles it while the averages are the same. */
static void solve_fit(ExpertCache *cache) {
    const float *fit = cache->fit;
    double ridge = 1e-3 * fit[LASTING_LASTING] + 1e-6;
    double recent_recent = fit[RECENT_RECENT] + ridge;
    double lasting_lasting = fit[LASTING_LASTING] + ridge;
    double shared = fit[RECENT_LASTING];
    double recent = (fit[RECENT_USE] * lasting_lasting - fit[LASTING_USE] * shared) /
                    (recent_recent * lasting_lasting - shared * shared);
    recent = fmax(0, fmin(recent, fit[RECENT_USE] / recent_recent));
    double lasting = fmax(0, (fit[LASTING_USE] - recent * shared) / lasting_lasting);
    double recency = fmin(recent / (recent + lasting + 1e-6), MOST_RECENCY);
    double spread = recency * recent_recent + (1 - recency) * lasting_lasting;
    cache->recency = recency;
    cache->trust = fmin(recent + lasting - FIT_NOISE / sqrt(spread), 1);
}

static void end_pass(ExpertCache *cache) {
    bool generated = cache->pass_weight > 0;
    if (generated || cache->pass_has_prompt) {
        cache->prompt_passes = cache->pass_has_prompt ? cache->prompt_passes + 1 : 0;
        cache->only_prompts = !generated;
    }
    if (generated) {
        solve_fit(cache);
        for (int sum = 0; sum < SUM_COUNT; sum++) {
            cache->fit[sum] *= 1 - cache->pass_weight / FIT_SPAN;
        }
    }
    cache->pass_weight = 0;
    cache->pass_has_prompt = false;
    cache->credit = fminf(cache->credit, FIRST_CREDIT + cache->slot_count);
}

static float heat(const ExpertCache *cache, int expert) {
    return cache->lasting[expert] +
           (cache->recent[expert] - cache->lasting[expert]) * cache->recency;
}

/* The usable slots that are best to take: empty ones, then the coldest. A key is minus the heat. */
static Ranking coldest_slots(const ExpertCache *cache, int size_class, int most) {
    Ranking coldest = {cache->ranked, most};
    for (int slot = 0; slot < cache->usable; slot++) {
        const Slot *state = &cache->slots[slot];
        if (state->size_class == size_class && !state->pending) {
            /* Low slots fill first, since they are the last to be lent out. */
            float key = state->expert == EMPTY ? cache->usable - slot : -heat(cache, state->expert);
            ranking_offer(&coldest, (Ranked){key, state->expert, slot});
        }
    }
    ranking_sort(&coldest);
    return coldest;
}

static int is_wanted(const ExpertCache *cache, int expert, float above) {
    return (heat(cache, expert) > above) & (cache->homes[expert] == NOT_CACHED);
}

static void offer_missing(const ExpertCache *cache, int first, int end, float above,
                          Ranking *hottest) {
    above = hottest->count < hottest->capacity ? above : hottest->entries[0].key;
    int wanted = 0;
    for (int expert = first; expert < end; expert++) {
        wanted += is_wanted(cache, expert, above);
    }
    for (int expert = first; wanted > 0 && expert < end; expert++) {
        if (is_wanted(cache, expert, above)) {
            ranking_offer(hottest, (Ranked){heat(cache, expert), expert, NOT_CACHED});
            wanted--;
        }
    }
}

static Ranking hottest_missing(const ExpertCache *cache, int size_class, float above, int most) {
    Ranking hottest = {cache->ranked + cache->slot_count, most};
    for (int layer = 0; layer < cache->layer_count; layer++) {
        if (cache->layers[layer].size_class == size_class) {
            int end = (layer + 1) * cache->expert_count;
            for (int first = layer * cache->expert_count; first < end; first += BLOCK) {
                offer_missing(cache, first, MIN(first + BLOCK, end), above, &hottest);
            }
        }
    }
    ranking_sort(&hottest);
    return hottest;
}

/* The heat above which an expert is worth uploading in the place of `victim`. */
static float heat_to_beat(const ExpertCache *cache, Ranked victim) {
    if (victim.expert == EMPTY) {
        return 2 * IDLE_RATE;
    }
    if (cache->only_prompts || cache->trust <= 0) {
        return INFINITY;
    }
    float span = 1 / (cache->recency / RECENT_SPAN + (1 - cache->recency) / LASTING_SPAN);
    return -victim.key + UPLOAD_COST / (PAYBACK * span * cache->trust);
}

/* Offers one class's worthwhile swaps, keyed by the heat that they gain. */
static void offer_swaps(const ExpertCache *cache, int size_class, Ranking *swaps) {
    Ranking victims = coldest_slots(cache, size_class, swaps->capacity);
    if (victims.count == 0) {
        return;
    }
    float least = heat_to_beat(cache, victims.entries[0]);
    Ranking wanted = hottest_missing(cache, size_class, least, victims.count);
    for (int i = 0; i < wanted.count; i++) {
        Ranked victim = victims.entries[i];
        float gain = wanted.entries[i].key - heat_to_beat(cache, victim);
        if (gain > 0) {
            ranking_offer(swaps, (Ranked){gain, wanted.entries[i].expert, victim.slot});
        }
    }
}

static void touch(ExpertCache *cache, int expert) {
    cache->layers[expert / cache->expert_count].version++;
}

static void vacate(ExpertCache *cache, int slot) {
    int expert = cache->slots[slot].expert;
    if (expert != EMPTY) {
        cache->homes[expert] = NOT_CACHED;
        cache->slots[slot].expert = EMPTY;
        touch(cache, expert);
    }
}

static void occupy(ExpertCache *cache, int slot, int expert) {
    vacate(cache, slot);
    cache->slots[slot].expert = expert;
    cache->homes[expert] = slot;
}

int expert_cache_admit(ExpertCache *cache, Admission *admissions, int most) {
    end_pass(cache);
    cache->resting -= cache->resting > 0;
    most = MIN(most, cache->usable);
    most = MIN(most, (int)cache->credit);
    if (most <= 0 || cache->resting > 0) {
        return 0;
    }
    Ranking swaps = {cache->ranked + 2 * cache->slot_count, most};
    for (int size_class = 0; size_class < cache->class_count; size_class++) {
        offer_swaps(cache, size_class, &swaps);
    }
    ranking_sort(&swaps);
    for (int i = 0; i < swaps.count; i++) {
        Ranked swap = swaps.entries[i];
        occupy(cache, swap.slot, swap.expert);
        cache->slots[swap.slot].pending = true;
        ExpertId id = {swap.expert / cache->expert_count, swap.expert % cache->expert_count};
        admissions[i] = (Admission){id, swap.slot};
    }
    cache->pending_count += swaps.count;
    cache->credit -= swaps.count;
    if (swaps.count < most && !cache->only_prompts) {
        cache->resting = cache->layer_count * cache->expert_count / SEARCH_PER_PASS;
    }
    return swaps.count;
}

void expert_cache_publish(ExpertCache *cache) {
    for (int slot = 0; cache->pending_count > 0; slot++) {
        if (cache->slots[slot].pending) {
            cache->slots[slot].pending = false;
            cache->pending_count--;
            touch(cache, cache->slots[slot].expert);
        }
    }
}

/* Moves one class's experts out of the slots from cache->usable to `end`, or drops them. */
static int rescue(ExpertCache *cache, int size_class, int end, Relocation *relocations) {
    Ranking leaving = {cache->ranked + cache->slot_count, cache->slot_count};
    for (int slot = cache->usable; slot < end; slot++) {
        Slot state = cache->slots[slot];
        if (state.size_class == size_class && state.expert != EMPTY) {
            ranking_offer(&leaving, (Ranked){heat(cache, state.expert), state.expert, slot});
            vacate(cache, slot);
        }
    }
    ranking_sort(&leaving);
    Ranking victims = coldest_slots(cache, size_class, leaving.count);
    int count = 0;
    while (count < victims.count && leaving.entries[count].key > -victims.entries[count].key) {
        relocations[count] = (Relocation){leaving.entries[count].slot, victims.entries[count].slot};
        occupy(cache, victims.entries[count].slot, leaving.entries[count].expert);
        count++;
    }
    return count;
}

int expert_cache_limit(ExpertCache *cache, int usable, Relocation *relocations) {
    int end = cache->usable;
    cache->usable = MIN(usable, cache->slot_count);
    cache->resting = 0;
    int count = 0;
    for (int size_class = 0; size_class < cache->class_count && usable < end; size_class++) {
        count += rescue(cache, size_class, end, relocations + count);
    }
    return count;
}
