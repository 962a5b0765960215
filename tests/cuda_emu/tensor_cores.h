/* The emulated side of backends/cuda/tensor_cores.cuh: a twin for each instruction. The lanes leave
 * their operands, and fragments.c does the work once they have all come. */
#pragma once

#include "tests/cuda_emu/cuda_emu_kernel.h"
#include "tests/cuda_emu/fragments.h"

struct CallSite {
    const char *file;
    unsigned line;

    explicit CallSite(EMU_PLACE) : file(file), line(line) {
    }
};

inline int compiled_architecture() {
    return emu_architecture();
}

__attribute__((no_sanitize("thread"))) inline void
emu_matrix(EmuInstruction instruction, void *result, const void *a, const void *b, CallSite site) {
    EmuOperands operands = {result, a, b};
    auto [file, line] = site;
    EMU_WAIT(EMU_MATRIX, ~0U, reinterpret_cast<uintptr_t>(&operands), instruction);
}

namespace ptx {

inline void halves_m16n8k8(float *d, const uint32_t *a, const uint32_t *b, CallSite site) {
    emu_matrix(EMU_HALVES_M16N8K8, d, a, b, site);
}

inline void halves_m16n8k16(float *d, const uint32_t *a, const uint32_t *b, CallSite site) {
    emu_matrix(EMU_HALVES_M16N8K16, d, a, b, site);
}

inline void bytes_m8n8k16(int *d, const uint32_t *a, const uint32_t *b, CallSite site) {
    emu_matrix(EMU_BYTES_M8N8K16, d, a, b, site);
}

inline void bytes_m16n8k16(int *d, const uint32_t *a, const uint32_t *b, CallSite site) {
    emu_matrix(EMU_BYTES_M16N8K16, d, a, b, site);
}

inline void bytes_m16n8k32(int *d, const uint32_t *a, const uint32_t *b, CallSite site) {
    emu_matrix(EMU_BYTES_M16N8K32, d, a, b, site);
}

/* To the checker, each row is read by the lane that gives it. */
template <int N, bool Transposed>
inline void ldmatrix(uint32_t *words, const void *row, CallSite site) {
    emu_check_matrix_row(row);
#ifdef __clang_analyzer__
    memset(words, 0, N * sizeof *words); /* it cannot see the scheduler write them */
#endif
    constexpr EmuInstruction plain = N == 2 ? EMU_LOAD_X2 : EMU_LOAD_X4;
    constexpr EmuInstruction turned = N == 2 ? EMU_LOAD_X2_TRANSPOSED : EMU_LOAD_X4_TRANSPOSED;
    emu_matrix(Transposed ? turned : plain, words, row, nullptr, site);
}

} // namespace ptx
