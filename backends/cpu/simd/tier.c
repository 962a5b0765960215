/* One SIMD tier. The build compiles this file once for each, with its flags, and names its entry
 * point by TIER_INSTALL. Nothing here may run before tier_choose has found the CPU fit for it. */
#include "backends/cpu/simd/attend.h"
#include "backends/cpu/simd/floats.h"
#include "backends/cpu/simd/panels.h"
#include "backends/cpu/simd/rounding.h"
#include "backends/cpu/simd/streams.h"
#include "backends/cpu/tiers.h"

INLINE void multiply_quantized(const Format *format, const Tile *tile) {
    if (tile->tokens == 1) {
        multiply_one_token(format, tile);
    } else {
        multiply_many_tokens(format, tile);
    }
}

static void multiply_f32(const Tile *tile) {
    multiply_floats(TYPE_F32, tile);
}

static void multiply_f16(const Tile *tile) {
    multiply_floats(TYPE_F16, tile);
}

static void multiply_bf16(const Tile *tile) {
    multiply_floats(TYPE_BF16, tile);
}

static void multiply_q8_0(const Tile *tile) {
    multiply_quantized(&FORMAT_Q8_0, tile);
}

static void multiply_q4_0(const Tile *tile) {
    multiply_quantized(&FORMAT_Q4_0, tile);
}

static void multiply_q5_0(const Tile *tile) {
    multiply_quantized(&FORMAT_Q5_0, tile);
}

static void multiply_q5_1(const Tile *tile) {
    multiply_quantized(&FORMAT_Q5_1, tile);
}

static void multiply_q4_k(const Tile *tile) {
    multiply_quantized(&FORMAT_Q4_K, tile);
}

static void multiply_q5_k(const Tile *tile) {
    multiply_quantized(&FORMAT_Q5_K, tile);
}

static void multiply_q6_k(const Tile *tile) {
    multiply_quantized(&FORMAT_Q6_K, tile);
}

void TIER_INSTALL(Kernels *kernels) {
    kernels->row_step = PANEL_ROWS % LINE_FLOATS == 0 ? PANEL_ROWS : PANEL_VECTORS * LINE_FLOATS;
    kernels->multiply[TYPE_F32] = multiply_f32;
    kernels->multiply[TYPE_F16] = multiply_f16;
    kernels->multiply[TYPE_BF16] = multiply_bf16;
    kernels->multiply[TYPE_Q8_0] = multiply_q8_0;
    kernels->multiply[TYPE_Q4_0] = multiply_q4_0;
    kernels->multiply[TYPE_Q5_0] = multiply_q5_0;
    kernels->multiply[TYPE_Q5_1] = multiply_q5_1;
    kernels->multiply[TYPE_Q4_K] = multiply_q4_k;
    kernels->multiply[TYPE_Q5_K] = multiply_q5_k;
    kernels->multiply[TYPE_Q6_K] = multiply_q6_k;
    kernels->multiply_in_bf16 = NULL;
    kernels->quantize[INPUT_BLOCKS] = quantize_blocks;
    kernels->quantize[INPUT_BLOCKS_FOR_BYTES] = quantize_paired_blocks;
    kernels->quantize[INPUT_SUPER_BLOCKS] = quantize_super_blocks;
    kernels->decode[TYPE_F16] = decode_f16;
    kernels->decode[TYPE_BF16] = decode_bf16;
    kernels->encode_f16 = encode_f16;
    kernels->rms_norm = rms_norm;
    kernels->add_scaled = add_scaled;
    kernels->swiglu = swiglu;
    kernels->attend = attend;
}
