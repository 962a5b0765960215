#include "runtime/runner.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/array.h"

struct Runner {
    BatchLimits limits;
    pthread_mutex_t lock; /* over all that follows; held for one pass at a time */
    Dispatcher *dispatcher;
    int32_t *free_pages; /* a stack */
    size_t free_count;
    int32_t *row_numbers; /* 0, 1, 2...: any run of output rows is a piece of it */
    Sequence retained;
};

static tandem_status prepare(Runner *runner, const Plan *plan, const LoadHooks *hooks, bool traced,
                             tandem_error *error) {
    const BatchLimits *limits = &runner->limits;
    runner->free_pages = calloc((size_t)limits->kv_pages, sizeof(int32_t));
    runner->row_numbers = calloc((size_t)limits->rows, sizeof(int32_t));
    if (!runner->free_pages || !runner->row_numbers) {
        return FAIL_MEMORY(error);
    }
    for (int page = limits->kv_pages - 1; page >= 0; page--) {
        runner->free_pages[runner->free_count++] = page;
    }
    for (int row = 0; row < limits->rows; row++) {
        runner->row_numbers[row] = row;
    }
    return dispatcher_open(plan, hooks, traced, &runner->dispatcher, error);
}

tandem_status runner_open(const Plan *plan, const LoadHooks *hooks, bool traced, Runner **runner,
                          tandem_error *error) {
    *runner = calloc(1, sizeof **runner);
    if (!*runner) {
        return FAIL_MEMORY(error);
    }
    (*runner)->limits = plan->limits;
    pthread_mutex_init(&(*runner)->lock, NULL);
    tandem_status status = prepare(*runner, plan, hooks, traced, error);
    if (status != TANDEM_OK) {
        runner_close(*runner);
        *runner = NULL;
    }
    return status;
}

void runner_close(Runner *runner) {
    if (!runner) {
        return;
    }
    runner_discard(runner, &runner->retained);
    dispatcher_close(runner->dispatcher);
    pthread_mutex_destroy(&runner->lock);
    free(runner->free_pages);
    free(runner->row_numbers);
    free(runner);
}

DispatchStats runner_stats(Runner *runner) {
    pthread_mutex_lock(&runner->lock);
    DispatchStats stats = dispatcher_stats(runner->dispatcher);
    pthread_mutex_unlock(&runner->lock);
    return stats;
}

tandem_status runner_write_trace(Runner *runner, char **json, tandem_error *error) {
    pthread_mutex_lock(&runner->lock);
    tandem_status status = dispatcher_write_trace(runner->dispatcher, json, error);
    pthread_mutex_unlock(&runner->lock);
    return status;
}

tandem_status runner_start_profile(Runner *runner, tandem_error *error) {
    pthread_mutex_lock(&runner->lock);
    tandem_status status = dispatcher_start_profile(runner->dispatcher, error);
    pthread_mutex_unlock(&runner->lock);
    return status;
}

tandem_status runner_take_profile(Runner *runner, DispatchProfile *profile, tandem_error *error) {
    pthread_mutex_lock(&runner->lock);
    tandem_status status = dispatcher_take_profile(runner->dispatcher, profile, error);
    pthread_mutex_unlock(&runner->lock);
    return status;
}

/* ---- Pages. The lock is held. ---- */

static void cut(Runner *runner, Sequence *sequence, size_t length) {
    sequence->length = MIN(sequence->length, length);
    while (sequence->page_count > (size_t)kv_pages_for((int)sequence->length)) {
        runner->free_pages[runner->free_count++] = sequence->pages[--sequence->page_count];
    }
}

static void discard(Runner *runner, Sequence *sequence) {
    cut(runner, sequence, 0);
    free(sequence->tokens);
    free(sequence->pages);
    *sequence = (Sequence){0};
}

static tandem_status grow(Runner *runner, Sequence *sequence, size_t length, tandem_error *error) {
    size_t pages = (size_t)kv_pages_for((int)length);
    if (!ARRAY_RESERVE(sequence->tokens, sequence->token_capacity, length) ||
        !ARRAY_RESERVE(sequence->pages, sequence->page_capacity, pages)) {
        return FAIL_MEMORY(error);
    }
    while (sequence->page_count < pages) {
        if (runner->free_count == 0 && runner->retained.page_count > 0) {
            cut(runner, &runner->retained, (runner->retained.page_count - 1) * KV_PAGE_TOKENS);
        }
        if (runner->free_count == 0) {
            return FAIL(error, TANDEM_ERROR_BUSY,
                        "the KV cache, of %d tokens, is full; rewind or free another sequence",
                        runner->limits.kv_pages * KV_PAGE_TOKENS);
        }
        sequence->pages[sequence->page_count++] = runner->free_pages[--runner->free_count];
    }
    return TANDEM_OK;
}

/* ---- Passes ---- */

static tandem_status run_pass(Runner *runner, Sequence *sequence, const tandem_token *tokens,
                              int count, float *logits, int logit_rows, tandem_error *error) {
    TRY(grow(runner, sequence, sequence->length + (size_t)count, error));
    BatchSequence entry = {tokens, count, (int)sequence->length, sequence->pages};
    Batch batch = {&entry, 1, runner->row_numbers + count - logit_rows, logit_rows};
    TRY(dispatcher_submit(runner->dispatcher, &batch, error));
    for (;;) {
        ResultSlice slice;
        TRY(dispatcher_await(runner->dispatcher, &slice, error));
        if (slice.rows == 0 || !logits) {
            break;
        }
        memcpy(logits + (size_t)slice.first * (size_t)slice.columns, slice.values,
               (size_t)slice.rows * (size_t)slice.columns * sizeof(float));
    }
    memcpy(sequence->tokens + sequence->length, tokens, (size_t)count * sizeof *tokens);
    sequence->length += (size_t)count;
    return TANDEM_OK;
}

tandem_status runner_feed(Runner *runner, Sequence *sequence, const tandem_token *tokens,
                          size_t count, float *logits, size_t logit_rows, tandem_error *error) {
    const BatchLimits *limits = &runner->limits;
    size_t start = sequence->length;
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
    tandem_status status = TANDEM_OK;
    for (size_t begin = 0; begin < count && status == TANDEM_OK; begin += (size_t)limits->rows) {
        size_t end = MIN(count, begin + (size_t)limits->rows);
        size_t wanted = end - MIN(end, MAX(begin, first_wanted));
        float *rows = wanted
                          ? logits + (end - wanted - first_wanted) * (size_t)limits->vocabulary_size
                          : NULL;
        pthread_mutex_lock(&runner->lock);
        status = run_pass(runner, sequence, tokens + begin, (int)(end - begin), rows, (int)wanted,
                          error);
        if (status != TANDEM_OK) {
            cut(runner, sequence, start);
        }
        pthread_mutex_unlock(&runner->lock);
    }
    return status;
}

size_t runner_rewind(Runner *runner, Sequence *sequence, size_t length) {
    pthread_mutex_lock(&runner->lock);
    cut(runner, sequence, length);
    pthread_mutex_unlock(&runner->lock);
    return sequence->length;
}

void runner_discard(Runner *runner, Sequence *sequence) {
    pthread_mutex_lock(&runner->lock);
    discard(runner, sequence);
    pthread_mutex_unlock(&runner->lock);
}

void runner_retain(Runner *runner, Sequence *sequence) {
    pthread_mutex_lock(&runner->lock);
    discard(runner, &runner->retained);
    runner->retained = *sequence;
    *sequence = (Sequence){0};
    pthread_mutex_unlock(&runner->lock);
}

void runner_resume(Runner *runner, Sequence *sequence, const tandem_token *tokens, size_t count) {
    pthread_mutex_lock(&runner->lock);
    *sequence = runner->retained;
    runner->retained = (Sequence){0};
    size_t shared = 0;
    while (shared < MIN(count, sequence->length) && sequence->tokens[shared] == tokens[shared]) {
        shared++;
    }
    cut(runner, sequence, shared);
    pthread_mutex_unlock(&runner->lock);
}
