#include "backends/cuda/ending.h"

#include "base/arithmetic.h"

enum {
    MAX_TAIL_PARTS = MAX_CREW / TILE_TOKENS,
    TAIL_GRAIN = 512, /* elements: one round of loads for a block of the usual size */
};

/* ---- Quantized outputs ---- */

/* Whether the step quantizes whole groups of this matvec's output, and nothing else. */
static bool quantizes_output(const RowStep *step, const Matvec *matvec, int tokens) {
    const TokenView *out = &matvec->sides[0].out;
    const TokenView *in = &step->in;
    if (step->kind != ROW_QUANTIZE || in->data != out->data) {
        return false;
    }
    const Chosen *chosen = &step->quantize.chosen;
    bool same_experts =
        chosen->gates == matvec->gates && views_equal(&chosen->choices, &matvec->choices);
    bool within = (tokens == 1 || in->token_pitch == out->token_pitch) &&
                  (out->runs == 1 || out->run_pitch == matvec->rows) &&
                  (in->runs - 1) * in->run_pitch + in->run_size <= out->runs * matvec->rows;
    return same_experts && within && matvec->rows % BLOCK_SIZE == 0 &&
           in->run_pitch % BLOCK_SIZE == 0;
}

/* A stretch is quantized while other blocks still run, and before any other step. */
static bool may_run_early(const Footprint *step, const Launch *matvecs, const Launch *next) {
    for (const Footprint *job = matvecs->footprints;
         job < matvecs->footprints + matvecs->group.count; job++) {
        for (int i = 0; i < job->count; i++) {
            if (footprint_changes(step, &job->accesses[i].view, job->tokens)) {
                return false;
            }
        }
    }
    for (const Footprint *earlier = next->footprints; earlier < step; earlier++) {
        if (reach_between(earlier, step) != REACH_NONE) {
            return false;
        }
    }
    return true;
}

/* `tickets` counts those that have been given out. */
static bool take_as_output(Ending *ending, const MatvecGroup *group, const RowStep *step,
                           int tokens, int *tickets) {
    for (int index = 0; index < group->count; index++) {
        const Matvec *matvec = &group->matvecs[index];
        size_t stretches = matvec_matrices(matvec, tokens) * divide_up(matvec->rows, STRETCH_ROWS);
        if (quantizes_output(step, matvec, tokens) && !ending->outputs[index].to.factors &&
            range_fits(*tickets, stretches, TICKET_COUNT)) {
            int pitch = step->in.runs > 1 ? step->in.run_pitch : step->in.run_size;
            ending->outputs[index] =
                (QuantizedOutput){{step->out, step->quantize.factors}, pitch, *tickets};
            *tickets += (int)stretches;
            return true;
        }
    }
    return false;
}

/* ---- Tails ---- */

/* Quantized inputs are loaded as read-only, so nothing in the same kernel may write them. */
static bool changes_quantized_input(const Footprint *step, const MatvecGroup *group) {
    for (const Matvec *matvec = group->matvecs; matvec < group->matvecs + group->count; matvec++) {
        TokenView factors = factors_view(&matvec->input, matvec->factors);
        if (matvec->factors && (footprint_changes(step, &matvec->input, step->tokens) ||
                                footprint_changes(step, &factors, step->tokens))) {
            return true;
        }
    }
    return false;
}

/* Each part of a norm can sum the whole row for itself, as long as no other part changes it. */
static bool is_divisible_norm(const RowStep *step, const Footprint *const *footprints, int count) {
    for (int i = 0; i < count; i++) {
        if (footprint_changes(footprints[i], &step->in, footprints[i]->tokens)) {
            return false;
        }
    }
    return step->kind == ROW_NORM && step->norm.length == step->elements;
}

/* Parts are whole stretches, and must not cut a head's pairs. */
static bool is_divisible_rope(const RowStep *step) {
    return step->kind == ROW_ROPE && STRETCH_ROWS % step->out.run_size == 0;
}

static bool is_divisible(const Tail *tail, const Footprint *const *footprints) {
    for (int i = 0; i < tail->count; i++) {
        const RowStep *step = &tail->steps[i];
        if (step->elements != tail->steps[0].elements ||
            !(step_may_spread(step) || is_divisible_rope(step) ||
              is_divisible_norm(step, footprints, tail->count))) {
            return false;
        }
        for (int earlier = 0; earlier < i; earlier++) {
            if (reach_between(footprints[earlier], footprints[i]) > REACH_ELEMENT) {
                return false;
            }
        }
    }
    return true;
}

/* Returns the most elements that a block then reads or writes in a step, a norm's sum aside. */
static int cut_tail(Tail *tail, const Footprint *const *footprints) {
    int longest = 0;
    int most = 0;
    for (const RowStep *step = tail->steps; step < tail->steps + tail->count; step++) {
        longest = MAX(longest, step->elements);
        most = MAX(most, step->in.runs * step->in.run_size);
    }
    most = MAX(most, longest);
    tail->parts = 1;
    tail->part_size = longest;
    if (longest <= TAIL_GRAIN || !is_divisible(tail, footprints)) {
        return most;
    }
    size_t parts = MIN(divide_up(longest, TAIL_GRAIN), (size_t)MAX_TAIL_PARTS);
    tail->part_size = (int)round_up(divide_up(longest, parts), STRETCH_ROWS);
    tail->parts = (int)divide_up(longest, tail->part_size);
    return most / longest * tail->part_size;
}

bool ending_from_program(Ending *ending, const Launch *matvecs, const Launch *next,
                         int tail_elements) {
    int tokens = matvecs->footprints[0].tokens;
    if (!next->is_row_program || next->footprints[0].tokens != tokens) {
        return false;
    }
    Ending draft = {ending->tickets};
    Tail *tail = &draft.tail;
    const Footprint *tail_footprints[MAX_TAIL_STEPS];
    int tickets = sizeof(CrewTicket) / sizeof(Ticket);
    for (int i = 0; i < next->program.count; i++) {
        const RowStep *step = &next->program.steps[i];
        const Footprint *footprint = &next->footprints[i];
        if (may_run_early(footprint, matvecs, next) &&
            take_as_output(&draft, &matvecs->group, step, tokens, &tickets)) {
            continue;
        }
        if (step->kind == ROW_MERGE_SPLITS || tail->count == MAX_TAIL_STEPS ||
            changes_quantized_input(footprint, &matvecs->group)) {
            return false;
        }
        tail_footprints[tail->count] = footprint;
        tail->steps[tail->count++] = *step;
    }
    if (tail->count > 0 && cut_tail(tail, tail_footprints) > tail_elements) {
        return false;
    }
    *ending = draft;
    return true;
}
