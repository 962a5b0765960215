/* The steps between generation's products, for one block and one token. Each is a few kilobytes of
 * work, so what counts is the latency of each round of loads. No result depends on the size of the
 * block, which is whole warps along x. */
#pragma once

#include "backends/cuda/kernels/kv_write.cuh"
#include "backends/cuda/kernels/routing.cuh"
#include "backends/cuda/kernels/rows.cuh"
#include "backends/cuda/kernels/token_view.cuh"

constexpr int MAX_ROW_THREADS = 1024;
constexpr int ROUND = 4;

struct Share {
    int token;
    int thread, threads;
    int first, end; /* the block's elements */
};

/* Computes ROUND items before it stores any, so that their loads are in flight together. */
template <typename Compute, typename Store>
__device__ inline void in_rounds(int first, int end, int step, Compute compute, Store store) {
    for (int base = first; base < end; base += ROUND * step) {
        decltype(compute(0)) values[ROUND];
#pragma unroll
        for (int i = 0; i < ROUND; i++) {
            values[i] = compute(base + i * step < end ? base + i * step : base);
        }
#pragma unroll
        for (int i = 0; i < ROUND; i++) {
            if (base + i * step < end) {
                store(base + i * step, values[i]);
            }
        }
    }
}

template <typename Compute>
__device__ inline void fill(const RowStep &step, const Share &share, Compute compute) {
    in_rounds(
        share.first + share.thread, share.end, share.threads, compute,
        [&](int element, float value) { element_of(step.out, share.token, element) = value; });
}

__device__ inline void combine(const RowStep &step, const Share &share) {
    auto out = [&](int element) { return element_of(step.out, share.token, element); };
    auto in = [&](int element) { return element_of(step.in, share.token, element); };
    if (step.kind == ROW_ADD) {
        fill(step, share, [&](int i) { return out(i) + in(i); });
    } else if (step.kind == ROW_SCALE) {
        fill(step, share, [&](int i) { return scaled(in(i), step.scale.factor, step.scale.cap); });
    } else if (step.kind == ROW_GATING) {
        fill(step, share, [&](int i) { return apply_gating(step.gating, out(i), in(i)); });
    } else {
        fill(step, share,
             [&](int i) { return out(i) * sigmoid(in(step.in.run_size > 1 ? i : 0)); });
    }
}

/* A bit for each choice whose expert is there. */
__device__ inline unsigned kept_choices(const Chosen &chosen, int token) {
    int lane = own_lane();
    return __ballot_sync(WHOLE_WARP,
                         lane < chosen.choices.run_size &&
                             chosen.gates[run_of<int>(chosen.choices, token, 0)[lane]] != nullptr);
}

/* Fills one word of the quants, if it `exists`. The whole warp takes part, with neighbouring words.
 */
__device__ inline void quantize_word(const float *source, const QuantizedView &to, int word,
                                     bool exists) {
    Floats<QUANTIZE_SHARE> piece;
#pragma unroll
    for (int i = 0; i < QUANTIZE_SHARE; i++) {
        piece.values[i] = exists ? source[i] : 0.0F;
    }
    QuantizedShare quantized = quantize_share(piece);
    if (exists) {
        store_packed(static_cast<int8_t *>(to.quants.data) + word * QUANTIZE_SHARE,
                     quantized.quants);
        if (threadIdx.x % QUANTIZE_TEAM == 0) {
            to.factors[word / QUANTIZE_TEAM] = quantized.factors;
        }
    }
}

__device__ inline void quantize(const RowStep &step, const Share &share) {
    const Chosen &chosen = step.quantize.chosen;
    unsigned kept = chosen.gates ? kept_choices(chosen, share.token) : 0;
    int lane = own_lane();
    for (int start = share.first + (share.thread - lane) * QUANTIZE_SHARE; start < share.end;
         start += share.threads * QUANTIZE_SHARE) {
        int element = start + lane * QUANTIZE_SHARE;
        bool exists =
            element < share.end && (!chosen.gates || kept >> (element / step.in.run_size) & 1);
        element = exists ? element : 0;
        quantize_word(&element_of(step.in, share.token, element), {step.out, step.quantize.factors},
                      element_offset(step.out, share.token, element / QUANTIZE_SHARE), exists);
    }
}

__device__ inline void sum_choices(const RowStep &step, const Share &share) {
    const Chosen &chosen = step.sum.chosen;
    unsigned kept = kept_choices(chosen, share.token);
    if (step.sum.accumulate && kept == 0) {
        return;
    }
    const float *weights = run_of(chosen.weights, share.token, 0);
    for (int element = share.first + share.thread; element < share.end; element += share.threads) {
        float sum = 0;
#pragma unroll 8
        for (int i = 0; i < step.in.runs; i++) {
            float result = kept >> i & 1 ? run_of(step.in, share.token, i)[element] : 0.0F;
            sum += (kept >> i & 1 ? weights[i] : 0.0F) * result;
        }
        float &out = element_of(step.out, share.token, element);
        out = step.sum.accumulate ? out + sum : sum;
    }
}

/* Over x[0, end), as a team of this size adds it up. In a smaller block, each thread stands in for
 * several of its members. */
__device__ inline float sum_of_squares(const float *x, int end, const Share &share, int team) {
    auto part_of = [&](int member) {
        float squares = 0;
#pragma unroll 8
        for (int i = member; i < end; i += team) {
            squares += x[i] * x[i];
        }
        return sum_lanes(squares, MIN(team, WARP));
    };
    int own = share.thread & (team - 1);
    if (team <= WARP) {
        return part_of(own);
    }
    using WarpSums = float[MAX_ROW_THREADS / WARP];
    SHARED(WarpSums, warp_sums);
    float *team_sums = warp_sums + (share.thread - own) / WARP;
    for (int member = own; member < team; member += share.threads) {
        float part = part_of(member);
        if (member % WARP == 0) {
            team_sums[member / WARP] = part;
        }
    }
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < team / WARP; warp++) {
        sum += team_sums[warp];
    }
    __syncthreads();
    return sum;
}

/* It sums whole rows, and writes only the block's elements. */
__device__ inline void norm(const RowStep &step, const Share &share) {
    constexpr int line = PREFETCH_BYTES / sizeof(float);
    int length = step.norm.length;
    int present = MIN(step.norm.team, share.threads);
#pragma unroll 1
    for (int i = share.thread * line; i < length; i += share.threads * line) {
        prefetch(step.norm.weight + i);
    }
    for (int first = 0; first < step.elements; first += share.threads / present * length) {
        int start = first + share.thread / present * length;
        int end = start < step.elements ? length : 0;
        const float *x = run_of(step.in, share.token, 0) + MIN(start, step.elements);
        float *out = run_of(step.out, share.token, 0) + MIN(start, step.elements);
        float mean = sum_of_squares(x, end, share, step.norm.team) / static_cast<float>(length);
        float scale = 1.0F / sqrtf(mean + step.norm.epsilon);
        in_rounds(
            MAX(share.first - start, 0) + (share.thread & (present - 1)),
            MIN(share.end - start, end), present,
            [&](int i) { return x[i] * scale * step.norm.weight[i]; },
            [&](int i, float value) { out[i] = value; });
    }
}

/* The block's elements are those of whole heads. */
__device__ inline void rope(const RopeOp &op, const Share &share) {
    in_rounds(
        share.first / 2 + share.thread, share.end / 2, share.threads,
        [&](int item) { return turned_pair(op, share.token, item); },
        [](int, const TurnedPair &pair) { pair.store(); });
}

__device__ inline void kv_write(const KvWriteOp &op, const Share &share) {
    int columns = static_cast<int>(op.keys.columns);
    if (op.cache.type == TYPE_F16) {
        for (int column = share.thread * HALVES_SHARE; column < columns;
             column += share.threads * HALVES_SHARE) {
            write_halves_at(op, share.token, column);
        }
        return;
    }
    int lane = own_lane();
    for (int start = 2 * (share.thread - lane); start < columns; start += 2 * share.threads) {
        int column = start + 2 * lane;
        write_quants_at(op, share.token, MIN(column, columns - 2), column < columns);
    }
}

/* Any step but a merging of splits. The caller puts a barrier between two. */
__device__ inline void run_step(const RowStep &step, const Share &share) {
    switch (step.kind) {
    case ROW_QUANTIZE:
        quantize(step, share);
        break;
    case ROW_SUM_CHOICES:
        sum_choices(step, share);
        break;
    case ROW_NORM:
        norm(step, share);
        break;
    case ROW_ROPE:
        rope(step.rope, share);
        break;
    case ROW_KV_WRITE:
        kv_write(step.kv_write, share);
        break;
    case ROW_ROUTE:
        if (share.thread < WARP) {
            route_row(step.route, share.token, dynamic_shared<float>());
        }
        break;
    default:
        combine(step, share);
    }
}

/* Sizes the norms' teams, and returns the dynamic shared memory that a token needs. */
inline size_t prepare_steps(RowStep *steps, int count, int largest_team) {
    size_t shared_bytes = 0;
    for (RowStep *step = steps; step < steps + count; step++) {
        if (step->kind == ROW_NORM) {
            step->norm.team = norm_team(step->norm.length, largest_team);
        } else if (step->kind == ROW_ROUTE) {
            shared_bytes = MAX(shared_bytes, route_floats(step->route) * sizeof(float));
        }
    }
    return shared_bytes;
}
