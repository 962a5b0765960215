/* Blocks that poll, and the backend's way of dealing out work among them. */
#include "backends/cuda/kernels/tickets.cuh"

#include "tests/cuda_emu/selftest/cases.h"

/* Each block adds 1 to `*sum`. Piece i then adds that sum to seen[i]. */
static __global__ void deal_pieces(CrewTicket *ticket, int pieces, int patience, int *sum,
                                   int *seen, int *workers) {
    if (threadIdx.x == 1) {
        atomicAdd(sum, 1);
    }
    unsigned own = pieces_for_block(ticket, pieces, patience);
    if (threadIdx.x < WARP && own >> threadIdx.x & 1) {
        seen[threadIdx.x] += *sum;
    }
    if (threadIdx.x == WARP && own) {
        atomicAdd(workers, 1);
    }
}

template <typename T = int>
static T *zeros(size_t count, cudaStream_t stream) {
    T *data = on_device<T>(count);
    must(cudaMemsetAsync(data, 0, count * sizeof(T), stream));
    return data;
}

/* With a patience of 1, the last block finishes between a block's last poll and its leaving. */
CASE(a_crew_does_each_piece_once_however_long_it_waits) {
    cudaStream_t stream = new_stream();
    auto *ticket = zeros<CrewTicket>(1, stream);
    bool right = true;
    for (int patience : {0, 1, 9}) {
        for (int pieces : {1, 2, 3, 7, int{MAX_CREW}}) {
            for (int blocks : {pieces, 50}) {
                int *seen = zeros(MAX_CREW, stream);
                int *workers = zeros(1, stream);
                must(launch(deal_pieces, {static_cast<unsigned>(blocks), 2 * WARP, 0, stream},
                            ticket, pieces, patience, zeros(1, stream), seen, workers));
                int stayed = patience ? MIN(pieces, int{EMU_RESIDENT_BLOCKS}) : 1;
                right &=
                    holds(seen, MAX_CREW, stream, [&](int i) { return (i < pieces) * blocks; });
                right &= *fetch(workers, 1, stream) == stayed && *fetch(ticket, 1, stream) == 0;
            }
        }
    }
    return right;
}

/* The first block to run is the third last to finish. As it polls, the ticket becomes `later`. */
static __global__ void overtake_a_poll(CrewTicket *ticket, CrewTicket later, int *turn,
                                       unsigned *drawn) {
    if (atomicAdd(turn, 1) == 0) {
        *drawn = draw_pieces(ticket, 3, 1);
    } else {
        *ticket = later;
    }
}

CASE(a_block_leaves_its_piece_only_if_the_last_will_see_that) {
    struct Race {
        CrewTicket later, after;
        unsigned drawn;
    };
    constexpr CrewTicket second_left = CrewTicket{2} << ABANDONED_SHIFT;
    constexpr CrewTicket third_left = CrewTicket{4} << ABANDONED_SHIFT;
    const Race races[] = {
        {2, 2 | third_left, 0},
        {2 | second_left, 2 | second_left | third_left, 0},
        {3, 3, 4}, /* the last has counted itself, and is about to clear the ticket */
        {3 | second_left, 3 | second_left, 4},
        {0, 0, 4},
    };
    cudaStream_t stream = new_stream();
    bool right = true;
    for (const Race &race : races) {
        auto *ticket = zeros<CrewTicket>(1, stream);
        auto *drawn = on_device<unsigned>(1);
        must(launch(overtake_a_poll, {3, 1, 0, stream}, ticket, race.later, zeros(1, stream),
                    drawn));
        right &= *fetch(drawn, 1, stream) == race.drawn && *fetch(ticket, 1, stream) == race.after;
    }
    return right;
}

static __global__ void keep_over_a_poll(const CrewTicket *word, int *out, bool bug) {
    SHARED(int, kept);
    kept = 7;
    poll_word(word);
    out[blockIdx.x] = bug ? kept : 7;
}

CASE(shared_memory_kept_over_a_poll) {
    cudaStream_t stream = new_stream();
    int *out = on_device(5);
    must(launch(keep_over_a_poll, {5, 1, 0, stream}, zeros<CrewTicket>(1, stream), out, bug));
    return holds(out, 5, stream, [](int) { return 7; });
}
