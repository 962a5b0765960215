#include "runtime/batcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"

enum {
    /* Beside answers, prompts get this part of a pass, so that the answers keep flowing... */
    MIXED_PASS_DIVISOR = 4,
    /* ...but no fewer rows than this, below which weights are read for too little work. */
    MIN_MIXED_ROWS = 128,
};

tandem_status batcher_open(Batcher *batcher, const Generator *generator, tandem_error *error) {
    size_t most = (size_t)generator->limits.sequences;
    *batcher = (Batcher){
        .generator = generator,
        .running = calloc(most, sizeof(Generation *)),
        .fed = calloc(most, sizeof(Generation *)),
        .answered = calloc(most, sizeof(Generation *)),
        .entries = calloc(most, sizeof(BatchSequence)),
        .output_rows = calloc(most, sizeof(int32_t)),
    };
    bool whole = batcher->running && batcher->fed && batcher->answered && batcher->entries &&
                 batcher->output_rows;
    return whole ? TANDEM_OK : FAIL_MEMORY(error);
}

void batcher_close(Batcher *batcher) {
    free(batcher->running);
    free(batcher->fed);
    free(batcher->answered);
    free(batcher->entries);
    free(batcher->output_rows);
}

/* ---- Who runs ---- */

/* What it has read stays in the tree of prefixes, from where it resumes if that is soon enough. */
static void stop_running(Pages *pages, Generation *generation) {
    pages_retire(pages, &generation->sequence, generation->tokens.items);
}

static void list_running(Batcher *batcher, Pages *pages, Generation *list) {
    batcher->running_count = 0;
    for (Generation *generation = list; generation; generation = generation->next) {
        if (generation->outlet->cancelled) {
            generation_end(generation, TANDEM_FINISH_CANCELLED);
        }
        if (!generation_runs(generation)) {
            continue;
        }
        if (generation->ended || outlet_is_held(generation->outlet)) {
            stop_running(pages, generation);
        } else {
            batcher->running[batcher->running_count++] = generation;
        }
    }
}

/* Gives each a place for its newest token, at the cost of the newest generations. */
static void grow_running(Batcher *batcher, Pages *pages) {
    for (int i = 0; i < batcher->running_count;) {
        Generation *generation = batcher->running[i];
        if (pages_grow(pages, &generation->sequence, generation->tokens.count, NULL) == TANDEM_OK) {
            i++;
        } else {
            stop_running(pages, batcher->running[--batcher->running_count]);
            batcher->stats.preemptions++;
        }
    }
}

/* The oldest is spared, so that a sequence cannot leave it without room to finish. */
static void yield_to_sequences(Batcher *batcher, Pages *pages) {
    while (batcher->running_count > 1 && pages_owed(pages) > 0) {
        stop_running(pages, batcher->running[--batcher->running_count]);
        batcher->stats.preemptions++;
    }
}

/* Whether one that runs is about to read a page that this one would then not have to. */
static bool follows_another(const Batcher *batcher, const Generation *generation) {
    const TokenList *own = &generation->tokens;
    for (int i = 0; i < batcher->running_count; i++) {
        const Generation *other = batcher->running[i];
        size_t end = (other->sequence.shared_count + 1) * KV_PAGE_TOKENS;
        if (end <= other->tokens.count && end < own->count &&
            memcmp(own->items, other->tokens.items, end * sizeof(tandem_token)) == 0) {
            return true;
        }
    }
    return false;
}

/* A page is left for each that runs, so that admitting one does not push it straight out again.
 * Returns false if it has to wait for pages. */
static bool admit(Batcher *batcher, Pages *pages, Generation *generation) {
    tandem_error failure;
    double now = clock_seconds();
    tandem_status status =
        pages_admit(pages, &generation->sequence, generation->tokens.items,
                    generation->tokens.count, (size_t)batcher->running_count, &failure);
    if (status == TANDEM_ERROR_BUSY && batcher->running_count > 0) {
        return false;
    }
    if (status != TANDEM_OK) {
        generation_fail(generation, &failure);
        return true;
    }
    if (generation->start_time == 0) {
        generation->start_time = now;
        generation->cached_count = generation->sequence.length;
        batcher->stats.prompt_tokens += generation->prompt_count;
        batcher->stats.cached_tokens += generation->cached_count;
    }
    batcher->running[batcher->running_count++] = generation;
    return true;
}

static void admit_waiting(Batcher *batcher, Pages *pages, Generation *list) {
    int most = batcher->generator->limits.sequences;
    for (Generation *next = list; next && batcher->running_count < most; next = next->next) {
        bool waits = !next->ended && !generation_runs(next) && !outlet_is_held(next->outlet);
        if (waits && !follows_another(batcher, next) && !admit(batcher, pages, next)) {
            return; /* later ones do not pass it, or a long prompt might never run */
        }
    }
}

void batcher_arrange(Batcher *batcher, Generation *list) {
    Runner *runner = batcher->generator->runner;
    Pages *pages = runner_begin_turn(runner);
    list_running(batcher, pages, list);
    grow_running(batcher, pages);
    yield_to_sequences(batcher, pages);
    if (!pages_are_claimed(pages)) {
        admit_waiting(batcher, pages, list);
    }
    list_running(batcher, pages, list); /* in order, since one that resumes may be the oldest */
    runner_end_turn(runner);
}

/* ---- What they feed ---- */

static bool is_answering(const Generation *generation) {
    return generation_unread(generation) == 1 &&
           generation->tokens.count > generation->prompt_count;
}

/* Each gets a row. Prompts share the rest evenly, so that a short one need not wait for a long one,
 * and the oldest take what the short ones leave. */
static void share_rows(Batcher *batcher) {
    int count = batcher->batch.sequence_count;
    int rows = batcher->generator->limits.rows;
    int answers = 0;
    for (int i = 0; i < count; i++) {
        batcher->entries[i].count = 1;
        answers += is_answering(batcher->fed[i]);
    }
    int mixed = MAX(answers + MAX(rows / MIXED_PASS_DIVISOR, MIN_MIXED_ROWS), count);
    int left = (answers > 0 ? MIN(mixed, rows) : rows) - count;
    const int shares[] = {left / MAX(count - answers, 1), left};
    for (size_t round = 0; round < COUNT_OF(shares); round++) {
        for (int i = 0; i < count; i++) {
            int wanted = (int)generation_unread(batcher->fed[i]) - batcher->entries[i].count;
            int given = MIN(MIN(wanted, shares[round]), left);
            batcher->entries[i].count += given;
            left -= given;
        }
    }
    batcher->batch.generating_rows = answers;
}

static void fill_batch(Batcher *batcher) {
    int first = 0;
    int count = batcher->running_count;
    if (batcher->lone_passes > 0) {
        first = --batcher->lone_passes % count;
        count = 1;
    }
    memcpy(batcher->fed, batcher->running + first, (size_t)count * sizeof(Generation *));
    Batch *batch = &batcher->batch;
    *batch = (Batch){batcher->entries, count, batcher->output_rows};
    share_rows(batcher);
    for (int i = 0, rows = 0; i < count; i++) {
        Generation *generation = batcher->fed[i];
        const Sequence *sequence = &generation->sequence;
        BatchSequence *entry = &batcher->entries[i];
        *entry = (BatchSequence){generation->tokens.items + sequence->length, entry->count,
                                 (int)sequence->length, sequence->pages};
        rows += entry->count;
        if ((size_t)entry->count == generation_unread(generation)) {
            batcher->answered[batch->output_count] = generation;
            batcher->output_rows[batch->output_count++] = rows - 1;
        }
    }
}

static void choose_token(void *context, int output, const float *logits) {
    const Batcher *batcher = context;
    generation_choose(batcher->generator, batcher->answered[output], logits);
}

static void fail_pass(Batcher *batcher, const tandem_error *failure) {
    int count = batcher->batch.sequence_count;
    if (failure->status == TANDEM_ERROR_NUMERIC && count > 1) {
        batcher->lone_passes = count;
        return;
    }
    for (int i = 0; i < count; i++) {
        generation_fail(batcher->fed[i], failure);
    }
}

void batcher_run_pass(Batcher *batcher) {
    if (batcher->running_count == 0) {
        return;
    }
    Runner *runner = batcher->generator->runner;
    const Batch *batch = &batcher->batch;
    fill_batch(batcher);
    tandem_error failure;
    Pages *pages = runner_begin_turn(runner);
    bool passed = runner_pass(runner, batch, choose_token, batcher, &failure) == TANDEM_OK;
    for (int i = 0; passed && i < batch->sequence_count; i++) {
        Generation *generation = batcher->fed[i];
        generation->sequence.length += (size_t)batcher->entries[i].count;
        pages_share(pages, &generation->sequence, generation->tokens.items);
    }
    runner_end_turn(runner);
    if (!passed) {
        fail_pass(batcher, &failure);
        return;
    }
    for (int i = 0; i < batch->output_count; i++) {
        generation_advance(batcher->generator, batcher->answered[i]);
    }
    batcher->stats.answer_tokens += (uint64_t)batch->output_count;
}
