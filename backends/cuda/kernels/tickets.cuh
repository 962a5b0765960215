/* How the blocks of a kernel learn that others have finished. Neither the results nor the kernel's
 * end depend on which blocks are resident together. A ticket is 0 before and after. */
#pragma once

#include "backends/cuda/kernels/common.cuh"

/* All of the block calls it. The one that is last of `blocks` then sees what they all wrote. */
__device__ inline bool finishes_last(Ticket *ticket, unsigned blocks) {
    __syncthreads();
    if (blocks == 1) {
        return true;
    }
    bool last = false;
    if (threadIdx.x == 0) {
        last = count_after_writes(ticket, blocks - 1) == blocks - 1;
        if (last) {
            __threadfence();
        }
    }
    return __syncthreads_or(last);
}

/* A CrewTicket's low half counts the blocks that have finished. Its high half has a bit for each
 * piece whose block has stopped waiting. */
constexpr int ABANDONED_SHIFT = 32;
static_assert(ABANDONED_SHIFT + MAX_CREW <= 8 * sizeof(CrewTicket));

/* For a block that has counted itself, so that 0 means that the last one has cleared the ticket. */
__device__ inline bool all_have_finished(CrewTicket seen) {
    auto finished = static_cast<unsigned>(seen);
    return finished == gridDim.x || finished == 0;
}

/* One thread's part of pieces_for_block. A piece is abandoned in the same word that the last block
 * counts itself in, so exactly one of the two takes it. */
__device__ inline unsigned draw_pieces(CrewTicket *ticket, unsigned pieces, int patience) {
    CrewTicket seen = count_after_writes(ticket) + 1;
    unsigned piece = gridDim.x - static_cast<unsigned>(seen);
    if (piece >= pieces) {
        return 0;
    }
    if (piece == 0) {
        atomicExch(ticket, CrewTicket{0});
        return static_cast<unsigned>(seen >> ABANDONED_SHIFT) | 1;
    }
#pragma unroll 1
    for (int polls = 0; polls < patience && !all_have_finished(seen); polls++) {
        seen = poll_word(ticket);
    }
    while (!all_have_finished(seen)) {
        CrewTicket found =
            atomicCAS(ticket, seen, seen | CrewTicket{1} << ABANDONED_SHIFT << piece);
        if (found == seen) {
            return 0;
        }
        seen = found; /* at most twice for each of the crew */
    }
    return 1U << piece;
}

/* Deals out work that needs what all the grid's blocks wrote. The last `pieces` to finish are the
 * crew, and each waits for the rest and gets one piece. One that has polled `patience` times leaves
 * instead, and its piece goes to the very last. All of the block calls it, and gets a bit for each
 * of its pieces. The grid lies along x, and has at least `pieces` blocks. */
__device__ inline unsigned pieces_for_block(CrewTicket *ticket, unsigned pieces, int patience) {
    SHARED(unsigned, own_pieces);
    __syncthreads();
    if (threadIdx.x == 0) {
        unsigned drawn = draw_pieces(ticket, pieces, patience);
        if (drawn) {
            __threadfence();
        }
        own_pieces = drawn;
    }
    __syncthreads();
    return own_pieces;
}
