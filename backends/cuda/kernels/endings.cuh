/* The work that a launch of matvecs leaves to whichever of its blocks finish last. The results are
 * the same whichever they are. */
#pragma once

#include "backends/cuda/kernels/row_steps.cuh"
#include "backends/cuda/kernels/tickets.cuh"

/* Each is a trip to the L2 cache, so together they should outlast any block of a matvec. */
constexpr int TAIL_POLLS = 256;

/* One warp's work: the stretch from `first_row` of one run of a token's output. */
__device__ inline void quantize_stretch(const Matvec &matvec, const QuantizedOutput &output,
                                        int token, int run, int first_row) {
    static_assert(STRETCH_ROWS == WARP * QUANTIZE_SHARE);
    const TokenView &quants = output.to.quants;
    int row = first_row + own_lane() * QUANTIZE_SHARE;
    int element = run * matvec.rows + row;
    int quant_run = element / output.pitch;
    int word = (element - quant_run * output.pitch) / QUANTIZE_SHARE;
    bool exists = row < matvec.rows && quant_run < quants.runs && word < quants.run_size;
    quantize_word(run_of(matvec.sides[0].out, token, run) + (exists ? row : 0), output.to,
                  run_offset(quants, token, quant_run) + word, exists);
}

/* All of every block calls it. A piece is one part of one token. */
__device__ inline void run_tail(const Ending &ending, int tokens) {
    const Tail &tail = ending.tail;
    unsigned pieces = pieces_for_block(reinterpret_cast<CrewTicket *>(ending.tickets),
                                       tokens * tail.parts, TAIL_POLLS);
    for (; pieces; pieces &= pieces - 1) {
        int piece = __ffs(pieces) - 1;
        Share share = {piece % tokens, static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x),
                       piece / tokens * tail.part_size, 0};
        for (int index = 0; index < tail.count; index++) {
            share.end = MIN(share.first + tail.part_size, tail.steps[index].elements);
            run_step(tail.steps[index], share);
            __syncthreads();
        }
    }
}
