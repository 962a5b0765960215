/* AVX-512 with BF16: the VNNI tier, and one more kernel. */
#include "backends/cpu/simd/bf16.h"
#include "backends/cpu/tiers.h"

void TIER_INSTALL(Kernels *kernels) {
    TIER_BASE(kernels);
    kernels->multiply_in_bf16 = multiply_in_bf16;
}
