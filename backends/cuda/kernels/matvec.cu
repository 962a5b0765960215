/* Generation's products, which are bound by reading the weights.
 *
 * Few block formats are aligned, and a thread's 32 values lie in several places of a block. So a
 * block of threads first copies some whole rows to shared memory, each byte once, in 16-byte loads
 * that are all in flight together, and unpacks them from there. While it computes, the card's other
 * resident blocks load.
 *
 * The rows come in two halves: the gate's and the up's, or else neighbours. A team takes one row of
 * each, so that they share the loads of the activations. */
#include "backends/cuda/kernels/dots.cuh"
#include "backends/cuda/kernels/endings.cuh"
#include "backends/cuda/kernels/staging.cuh"
#include "backends/cuda/kernels/token_view.cuh"

namespace {

constexpr int MAX_THREADS = 256;
constexpr int MIN_TEAM = 4;
constexpr int SECTOR = 32; /* bytes that the memory system moves at once */
constexpr int LOAD = 16;
constexpr int TURN_LOADS = 5; /* from each half by each thread: all of it, at the usual sizes */
constexpr int ABSENT = -1;

/* How a matvec is cut into blocks. */
struct Cut {
    int first_block, blocks_per_matrix;
    int teams; /* and so the rows in each half */
    int row_bytes;
    int chunk_columns, chunk_bytes; /* less than a row only if a half has one row */
};

struct Work {
    MatvecGroup group;
    Cut cuts[MAX_MATVECS];
    int blocks;     /* any more are there only for the tail */
    int half_bytes; /* of shared memory */
    Ending ending;
};
static_assert(sizeof(Work) + sizeof(int) <= 4 * KIB, "the most arguments that a kernel may have");

/* For each token, the run of the input and output that a block's matrix connects, or ABSENT. */
template <int TOKENS>
struct Runs {
    int of[TOKENS];
};

/* There is a block for each choice of each token. The first one of an expert takes it for all the
 * tokens that chose it, and the others have nothing to do. */
template <int TOKENS>
__device__ inline bool lead_expert(const Matvec &matvec, int tokens, int token, int expert,
                                   Runs<TOKENS> &runs) {
    int lane = own_lane();
    int choices[TOKENS];
#pragma unroll
    for (int t = 0; t < TOKENS; t++) {
        bool exists = t < tokens && lane < matvec.choices.run_size;
        choices[t] = exists ? run_of<int>(matvec.choices, t, 0)[lane] : ABSENT;
    }
    bool leads = true;
#pragma unroll
    for (int t = 0; t < TOKENS; t++) {
        runs.of[t] =
            t < tokens ? __ffs(__ballot_sync(WHOLE_WARP, choices[t] == expert)) - 1 : ABSENT;
        leads &= t >= token || runs.of[t] == ABSENT;
    }
    return leads;
}

/* Bytes on their way to [begin, end) of `room`. They keep their place in a sector, so that blocks
 * stay aligned, and warps load whole sectors. Nothing outside them is read. */
struct Stage {
    uint8_t *room;
    const uint8_t *source;
    int begin, end;
    int first_whole, end_whole; /* the part that whole loads bring */

    __device__ Stage(uint8_t *to, const uint8_t *from, int size)
        : room(to), source(from),
          begin(static_cast<int>(reinterpret_cast<uintptr_t>(from) % SECTOR)), end(begin + size),
          first_whole(MIN((begin + LOAD - 1) / LOAD * LOAD, end)),
          end_whole(MAX(end / LOAD * LOAD, first_whole)) {
    }

    __device__ Copy load_at(int at) const {
        return {room + at, source + (at - begin), at >= first_whole && at < end_whole};
    }

    /* This thread's byte of the two ragged ends, or ABSENT. */
    __device__ int edge() const {
        int thread = threadIdx.x;
        int at = thread < LOAD ? begin + thread : end_whole + thread - LOAD;
        return at < (thread < LOAD ? first_whole : end) ? at : ABSENT;
    }
};

/* The ragged ends are stored last, so that no other load waits for theirs. */
__device__ inline void stage_halves(const Stage (&stages)[2]) {
    uint8_t edges[2] = {};
#pragma unroll
    for (int half = 0; half < 2; half++) {
        if (stages[half].edge() != ABSENT) {
            edges[half] = __ldg(stages[half].source + (stages[half].edge() - stages[half].begin));
        }
    }
    int step = blockDim.x * LOAD;
    int end = MAX(stages[0].end_whole, stages[1].end_whole);
#pragma unroll 1
    for (int at = threadIdx.x * LOAD; at < end; at += TURN_LOADS * step) {
        copy_together<2 * TURN_LOADS>(
            [&](int i) { return stages[i / TURN_LOADS].load_at(at + i % TURN_LOADS * step); });
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
        if (stages[half].edge() != ABSENT) {
            stages[half].room[stages[half].edge()] = edges[half];
        }
    }
}

template <typename Piece>
__device__ inline auto load_input(const Matvec &matvec, int token, int run, int index) {
    if constexpr (std::is_base_of_v<Group, Piece>) {
        int word = run_offset(matvec.input, token, run) + index * Group::word_count;
        return InputGroup{
            load_packed<Group::word_count>(static_cast<const int *>(matvec.input.data) + word),
            load_read_only(matvec.factors + static_cast<unsigned>(word) / Group::word_count)};
    } else {
        return FormatFloat<float, Piece::size>::load(run_of(matvec.input, token, run), index);
    }
}

/* A team's two rows in shared memory, from column `first` on. */
struct Chunk {
    const uint8_t *rows[2];
    int first, columns;
};

template <typename Format, int TOKENS>
__device__ inline void add_chunk(float (&sums)[TOKENS][2], const Matvec &matvec,
                                 const Runs<TOKENS> &runs, const Chunk &chunk, int team) {
    using Piece = typename Format::Piece;
    for (int index = threadIdx.x & (team - 1); index < chunk.columns / Piece::size; index += team) {
        Piece weights[2] = {Format::load(chunk.rows[0], index), Format::load(chunk.rows[1], index)};
#pragma unroll
        for (int t = 0; t < TOKENS; t++) {
            if (runs.of[t] != ABSENT) {
                auto input =
                    load_input<Piece>(matvec, t, runs.of[t], chunk.first / Piece::size + index);
                sums[t][0] = add_dot(sums[t][0], weights[0], input);
                sums[t][1] = add_dot(sums[t][1], weights[1], input);
            }
        }
    }
}

/* A block's rows. The second half may have none. */
struct Halves {
    const uint8_t *weights[2];
    int first_rows[2], rows[2];
};

__device__ inline Halves find_halves(const Matvec &matvec, const Cut &cut, int matrix, int block) {
    Halves halves;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const MatvecSide &side = matvec.sides[matvec.gated ? half : 0];
        int first = (matvec.gated ? block : 2 * block + half) * cut.teams;
        halves.first_rows[half] = first;
        halves.rows[half] = MAX(MIN(matvec.rows - first, cut.teams), 0);
        int64_t row =
            (side.addresses ? 0 : int64_t{matrix} * matvec.rows) + MIN(first, matvec.rows);
        const void *weight = side.addresses ? side.addresses[matrix] : side.weight;
        halves.weights[half] = static_cast<const uint8_t *>(weight) + row * cut.row_bytes;
    }
    return halves;
}

template <int TOKENS>
__device__ inline void add_rows(float (&sums)[TOKENS][2], const Matvec &matvec, const Cut &cut,
                                const Runs<TOKENS> &runs, const Halves &halves, int half_bytes) {
    int team = blockDim.x / cut.teams;
    int row = threadIdx.x / team;
    for (int first = 0, offset = 0; first < matvec.columns;
         first += cut.chunk_columns, offset += cut.chunk_bytes) {
        if (first > 0) {
            __syncthreads();
        }
        int bytes = MIN(cut.row_bytes - offset, cut.chunk_bytes);
        auto stage_of = [&](int half) {
            return Stage(dynamic_shared<uint8_t>() + half * half_bytes,
                         halves.weights[half] + (halves.rows[half] ? offset : 0),
                         halves.rows[half] * bytes);
        };
        const Stage stages[2] = {stage_of(0), stage_of(1)};
        stage_halves(stages);
        auto row_in = [&](const Stage &stage) { return stage.room + stage.begin + row * bytes; };
        Chunk chunk = {{row_in(stages[0]), row_in(stages[1])},
                       first,
                       MIN(matvec.columns - first, cut.chunk_columns)};
        chunk.rows[1] = row < halves.rows[1] ? chunk.rows[1] : chunk.rows[0];
        await_copies();
        __syncthreads();
        if (row < halves.rows[0]) {
            with_format(matvec.type, true, [&](auto format) {
                add_chunk<decltype(format)>(sums, matvec, runs, chunk, team);
            });
        }
    }
}

/* A sum for each token and half from each team, or from each warp of a larger team. */
template <int TOKENS>
using Partials = float[TOKENS][2][MAX_THREADS / MIN_TEAM];

/* Even lanes total the first half's sums and odd lanes the second's, in the same shuffles. */
template <int TOKENS>
__device__ inline void gather_sums(Partials<TOKENS> &partials, const float (&sums)[TOKENS][2],
                                   const Runs<TOKENS> &runs, int lanes) {
    bool odd = threadIdx.x % 2;
#pragma unroll
    for (int t = 0; t < TOKENS; t++) {
        if (runs.of[t] != ABSENT) {
            float sum = odd ? sums[t][1] : sums[t][0];
            sum += __shfl_xor_sync(WHOLE_WARP, odd ? sums[t][0] : sums[t][1], 1);
            for (int distance = 2; distance < lanes; distance *= 2) {
                sum += __shfl_xor_sync(WHOLE_WARP, sum, distance);
            }
            if ((threadIdx.x & (lanes - 1)) < 2) {
                partials[t][odd][threadIdx.x / lanes] = sum;
            }
        }
    }
    __syncthreads();
}

/* Neighbouring threads store neighbouring rows. All loads come before the first store, or each
 * token would wait for the one before. `expert` is 0 for other matrices. */
template <int TOKENS>
__device__ inline void store_rows(const Partials<TOKENS> &partials, const Matvec &matvec,
                                  const Cut &cut, const Runs<TOKENS> &runs, int first_row,
                                  int expert) {
    int own = threadIdx.x;
    int row = first_row + own;
    if (own >= (matvec.gated ? 1 : 2) * cut.teams || row >= matvec.rows) {
        return;
    }
    int warps = MAX(static_cast<int>(blockDim.x) / cut.teams / WARP, 1); /* of a team */
    auto bias_of = [&](const MatvecSide &side) {
        return side.bias ? side.bias[expert * matvec.rows + row] : 0.0F;
    };
    float biases[2] = {bias_of(matvec.sides[0]), bias_of(matvec.sides[1])};
    float residuals[TOKENS];
#pragma unroll
    for (int t = 0; t < TOKENS; t++) {
        bool exists = matvec.residual.data && runs.of[t] != ABSENT;
        residuals[t] = exists ? run_of(matvec.residual, t, runs.of[t])[row] : 0.0F;
    }
    auto product = [&](const float *parts) {
        float sum = 0;
        for (int warp = 0; warp < warps; warp++) {
            sum += parts[(own & (cut.teams - 1)) * warps + warp];
        }
        return sum;
    };
#pragma unroll
    for (int t = 0; t < TOKENS; t++) {
        if (runs.of[t] == ABSENT) {
            continue;
        }
        float value = product(partials[t][own >= cut.teams]) + biases[0];
        if (matvec.gated) {
            float up = product(partials[t][1]) + biases[1];
            value = apply_gating(matvec.gating, value, up);
            if (matvec.sides[1].out.data) {
                run_of(matvec.sides[1].out, t, runs.of[t])[row] = up;
            }
        }
        run_of(matvec.sides[0].out, t, runs.of[t])[row] = value;
        if (matvec.residual.data) {
            run_of(matvec.residual, t, runs.of[t])[row] =
                matvec.residual_is_gate ? apply_gating(matvec.gating, residuals[t], value)
                                        : residuals[t] + value;
        }
    }
}

/* `block` counts within the matvec. A stretch is a whole number of blocks, and its tokens are dealt
 * out among the warps. */
template <int TOKENS>
__device__ inline void quantize_if_last(const Work &work, int index, const Runs<TOKENS> &runs,
                                        int block) {
    static_assert(2 * MAX_THREADS / MIN_TEAM <= STRETCH_ROWS);
    const Matvec &matvec = work.group.matvecs[index];
    const Cut &cut = work.cuts[index];
    const QuantizedOutput &output = work.ending.outputs[index];
    int blocks = STRETCH_ROWS / ((matvec.gated ? 1 : 2) * cut.teams);
    int stretches = (matvec.rows + STRETCH_ROWS - 1) / STRETCH_ROWS;
    int stretch = block % cut.blocks_per_matrix / blocks;
    int ticket = output.first_ticket + block / cut.blocks_per_matrix * stretches + stretch;
    if (!finishes_last(work.ending.tickets + ticket,
                       MIN(cut.blocks_per_matrix - stretch * blocks, blocks))) {
        return;
    }
#pragma unroll
    for (unsigned t = 0; t < TOKENS; t++) {
        if (runs.of[t] != ABSENT && (t & (blockDim.x / WARP - 1)) == threadIdx.x / WARP) {
            quantize_stretch(matvec, output, t, runs.of[t], stretch * STRETCH_ROWS);
        }
    }
}

template <int TOKENS>
__device__ inline void multiply(const Work &work, int tokens) {
    int index = work.group.count - 1;
    while (static_cast<int>(blockIdx.x) < work.cuts[index].first_block) {
        index--;
    }
    const Matvec &matvec = work.group.matvecs[index];
    const Cut &cut = work.cuts[index];
    int block = blockIdx.x - cut.first_block;
    int matrix = block / cut.blocks_per_matrix;

    Runs<TOKENS> runs;
#pragma unroll
    for (int t = 0; t < TOKENS; t++) {
        runs.of[t] = t < tokens ? matrix : ABSENT;
    }
    if (matvec.choices.data) {
        int token = matrix / matvec.choices.run_size;
        matrix = run_of<int>(matvec.choices, token, 0)[matrix % matvec.choices.run_size];
        if (!matvec.gates[matrix] ||
            (TOKENS > 1 && !lead_expert(matvec, tokens, token, matrix, runs))) {
            return;
        }
    }

    Halves halves = find_halves(matvec, cut, matrix, block % cut.blocks_per_matrix);
    float sums[TOKENS][2] = {};
    add_rows(sums, matvec, cut, runs, halves, work.half_bytes);
    SHARED(Partials<TOKENS>, partials);
    gather_sums(partials, sums, runs, MIN(static_cast<int>(blockDim.x) / cut.teams, WARP));
    store_rows(partials, matvec, cut, runs, halves.first_rows[0], matvec.choices.data ? matrix : 0);
    if (work.ending.outputs[index].to.factors) {
        quantize_if_last(work, index, runs, block);
    }
}

template <int TOKENS>
__global__ void __launch_bounds__(MAX_THREADS, TOKENS == 1 ? 3 : 2) matvecs(Work work, int tokens) {
    if (static_cast<int>(blockIdx.x) < work.blocks) {
        multiply<TOKENS>(work, tokens);
    }
    if (work.ending.tail.count > 0) {
        run_tail(work.ending, TOKENS == 1 ? 1 : tokens);
    }
}

Cut cut_matvec(const Matvec &matvec, MatvecSizes sizes) {
    int half_bytes = sizes.stage_bytes / 2;
    int halves = matvec.gated ? 1 : 2;
    Cut cut = {};
    cut.row_bytes = static_cast<int>(type_bytes(matvec.type, matvec.columns));
    cut.teams = 1;
    while (2 * cut.teams * cut.row_bytes <= half_bytes && cut.teams * MIN_TEAM < sizes.threads &&
           cut.teams * halves < matvec.rows) {
        cut.teams *= 2;
    }
    cut.blocks_per_matrix =
        static_cast<int>(divide_up(matvec.rows, size_t{1} * halves * cut.teams));
    cut.chunk_columns = matvec.columns;
    if (cut.row_bytes > half_bytes) {
        size_t units = divide_up(matvec.columns, SUPER_BLOCK_SIZE);
        size_t chunks = divide_up(units, half_bytes / type_bytes(matvec.type, SUPER_BLOCK_SIZE));
        cut.chunk_columns = static_cast<int>(divide_up(units, chunks)) * SUPER_BLOCK_SIZE;
    }
    cut.chunk_bytes = static_cast<int>(type_bytes(matvec.type, cut.chunk_columns));
    return cut;
}

} // namespace

cudaError_t launch_matvecs(const MatvecGroup *group, const Ending *ending, int tokens,
                           MatvecSizes sizes, cudaStream_t stream) {
    Work work = {*group, {}, 0, 0, *ending};
    for (int i = 0; i < group->count; i++) {
        const Matvec &matvec = group->matvecs[i];
        Cut &cut = work.cuts[i] = cut_matvec(matvec, sizes);
        cut.first_block = work.blocks;
        work.blocks += cut.blocks_per_matrix * matvec_matrices(&matvec, tokens);
        int room = static_cast<int>(round_up(size_t{1} * cut.teams * cut.chunk_bytes, SECTOR));
        work.half_bytes = MAX(work.half_bytes, room + SECTOR);
    }
    Tail &tail = work.ending.tail;
    size_t tail_bytes = prepare_steps(tail.steps, tail.count, sizes.row_threads);
    LaunchShape shape = {dim3(MAX(work.blocks, tokens * tail.parts)), dim3(sizes.threads),
                         MAX(size_t{2} * work.half_bytes, tail_bytes), stream};
    return launch(tokens == 1 ? matvecs<1> : matvecs<TILE_TOKENS>, shape, work, tokens);
}
