#include "tests/backends/cpu/int8_peak.h"

#include "backends/cpu/tiers.h"
#include "base/arithmetic.h"
#include "base/random.h"

#ifdef __x86_64__

enum {
    SUMS = 12, /* enough to hide a latency of six cycles on two ports */
};

/* In assembly, so that no compiler or optimisation level changes what is measured. `step` adds the
 * products of registers 14 and 15 to register \sum, and may use register 13. The operands are
 * random, since a CPU may hold a higher clock on zeros. */
#define DEFINE_LOOP(name, vector, step)                                                            \
    static void name(int64_t turns) {                                                              \
        uint8_t operands[128];                                                                     \
        Random random = {1};                                                                       \
        for (size_t i = 0; i < sizeof operands; i++) {                                             \
            operands[i] = (uint8_t)random_below(&random, 256);                                     \
        }                                                                                          \
        __asm__ volatile("vmovups (%1), %%" vector "14\n"                                          \
                         "vmovups 64(%1), %%" vector "15\n"                                        \
                         ".p2align 6\n"                                                            \
                         "1:\n"                                                                    \
                         ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" step "\n"                          \
                         ".endr\n"                                                                 \
                         "dec %0\n"                                                                \
                         "jg 1b\n"                                                                 \
                         "vzeroupper"                                                              \
                         : "+&r"(turns)                                                            \
                         : "r"(operands)                                                           \
                         : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", \
                           "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm13", "xmm14", "xmm15");   \
    }

DEFINE_LOOP(dot_512, "zmm", "vpdpbusd %%zmm14, %%zmm15, %%zmm\\sum")
DEFINE_LOOP(dot_256, "ymm", "%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\sum")
DEFINE_LOOP(pairs_512, "zmm",
            "vpmaddubsw %%zmm14, %%zmm15, %%zmm13\nvpaddw %%zmm13, %%zmm\\sum, %%zmm\\sum")
DEFINE_LOOP(pairs_256, "ymm",
            "vpmaddubsw %%ymm14, %%ymm15, %%ymm13\nvpaddw %%ymm13, %%ymm\\sum, %%ymm\\sum")

const Int8Loop *int8_loop_for(unsigned features) {
    static const Int8Loop loops[] = {
        {"512-bit vpdpbusd", FEATURE_AVX512_VNNI, SUMS * 2 * 64, dot_512},
        {"512-bit vpmaddubsw and vpaddw", FEATURE_AVX512_BW, SUMS * 2 * 64, pairs_512},
        {"256-bit vpdpbusd", FEATURE_AVX_VNNI, SUMS * 2 * 32, dot_256},
        {"256-bit vpmaddubsw and vpaddw", FEATURE_AVX2, SUMS * 2 * 32, pairs_256},
    };
    for (size_t i = 0; i < COUNT_OF(loops); i++) {
        if (features & loops[i].features) {
            return &loops[i];
        }
    }
    return NULL;
}

#else

const Int8Loop *int8_loop_for(unsigned features) {
    (void)features;
    return NULL;
}

#endif
