/* The calls of tandem.h for sequences. Their pages are their own, and never shared. */
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "runtime/engine.h"

struct tandem_sequence {
    Runner *runner;
    Scheduler *scheduler;
    BatchLimits limits;
    Sequence state;
    float *logits;         /* where the pass in progress puts its first row */
    int32_t row_numbers[]; /* 0, 1, 2...: any run of output rows is a piece of it */
};

tandem_status tandem_sequence_new(tandem_engine *engine, tandem_sequence **sequence,
                                  tandem_error *error) {
    *sequence = NULL;
    TRY(engine_require_weights(engine, error));
    const BatchLimits *limits = &engine->generator.limits;
    tandem_sequence *created = malloc(sizeof *created + (size_t)limits->rows * sizeof(int32_t));
    if (!created) {
        return FAIL_MEMORY(error);
    }
    *created = (tandem_sequence){engine->generator.runner, engine->scheduler, *limits};
    for (int row = 0; row < limits->rows; row++) {
        created->row_numbers[row] = row;
    }
    *sequence = created;
    return TANDEM_OK;
}

static void copy_logits(void *context, int output, const float *logits) {
    const tandem_sequence *sequence = context;
    size_t columns = (size_t)sequence->limits.vocabulary_size;
    memcpy(sequence->logits + (size_t)output * columns, logits, columns * sizeof *logits);
}

/* If the pool is short, waits for the engine's thread to stop requests, all but one if need be. */
static tandem_status grow(tandem_sequence *sequence, Pages *pages, int count, tandem_error *error) {
    Sequence *state = &sequence->state;
    int length = (int)state->length + count;
    ptrdiff_t wanted = kv_pages_for(length) - (ptrdiff_t)state->page_count;
    bool waited = false;
    pages_claim(pages, wanted);
    for (; wanted > 0 && pages_owed(pages) > 0 && pages_admitted(pages) > 1; waited = true) {
        runner_skip_turn(sequence->runner);
    }
    pages_claim(pages, -wanted);
    if (waited) {
        scheduler_wake(sequence->scheduler); /* it admits nothing while there is a claim */
    }
    return pages_grow(pages, state, (size_t)length, error);
}

static tandem_status feed_pass(tandem_sequence *sequence, const tandem_token *tokens, int count,
                               int logit_rows, tandem_error *error) {
    Sequence *state = &sequence->state;
    Pages *pages = runner_begin_turn(sequence->runner);
    tandem_status status = grow(sequence, pages, count, error);
    if (status == TANDEM_OK) {
        BatchSequence entry = {tokens, count, (int)state->length, state->pages};
        Batch batch = {&entry, 1, sequence->row_numbers + count - logit_rows, logit_rows};
        status = runner_pass(sequence->runner, &batch, copy_logits, sequence, error);
        state->length += (size_t)count;
    }
    runner_end_turn(sequence->runner);
    return status;
}

tandem_status tandem_sequence_feed(tandem_sequence *sequence, const tandem_token *tokens,
                                   size_t count, float *logits, size_t logit_rows,
                                   tandem_error *error) {
    const BatchLimits *limits = &sequence->limits;
    size_t start = sequence->state.length;
    if (logit_rows > count || (logit_rows > 0 && !logits)) {
        return FAIL(error, TANDEM_ERROR_ARGUMENT,
                    "%zu rows of logits need as many tokens, and somewhere to go", logit_rows);
    }
    if (count > (size_t)limits->context - start) {
        return FAIL(error, TANDEM_ERROR_CONTEXT,
                    "%zu tokens do not fit a context of %d; raise \"context\"", start + count,
                    limits->context);
    }
    size_t first_wanted = count - logit_rows;
    for (size_t begin = 0; begin < count; begin += (size_t)limits->rows) {
        size_t end = MIN(count, begin + (size_t)limits->rows);
        size_t wanted = end - MIN(end, MAX(begin, first_wanted));
        if (wanted > 0) {
            sequence->logits =
                logits + (end - wanted - first_wanted) * (size_t)limits->vocabulary_size;
        }
        tandem_status status =
            feed_pass(sequence, tokens + begin, (int)(end - begin), (int)wanted, error);
        if (status != TANDEM_OK) {
            tandem_sequence_rewind(sequence, start);
            return status;
        }
    }
    return TANDEM_OK;
}

size_t tandem_sequence_rewind(tandem_sequence *sequence, size_t length) {
    pages_cut(runner_begin_turn(sequence->runner), &sequence->state, length);
    runner_end_turn(sequence->runner);
    return sequence->state.length;
}

void tandem_sequence_free(tandem_sequence *sequence) {
    if (sequence) {
        tandem_sequence_rewind(sequence, 0);
        free(sequence->state.pages);
        free(sequence);
    }
}
