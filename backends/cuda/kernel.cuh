/* What kernels use in place of CUDA's own syntax, so that the tests can compile the same source for
 * the emulator: the launch and shared memory. Kernels never write <<< >>> or __shared__, nor test
 * __CUDA_ARCH__. Each inline-PTX instruction gets a wrapper, here or in tensor_cores.cuh, and a
 * plain twin there. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

struct LaunchShape {
    dim3 grid, block;
    size_t shared_bytes; /* for dynamic_shared(); at most 48 KiB with the static part */
    cudaStream_t stream;
};

constexpr int FIRST_WITH_ASYNCHRONOUS_COPIES = 80;
/* One prefetch for each this many bytes asks for all of them. */
constexpr int PREFETCH_BYTES = 64;

#ifdef TANDEM_EMULATED
#include "cuda_emu_kernel.h"
#else

/* Declares the block's one instance of a type, uninitialised: `SHARED(Tile, tile);`. An array needs
 * a struct or an alias. */
#define SHARED(Type, name) __shared__ Type name

/* The block's LaunchShape::shared_bytes, 16-byte aligned. */
template <typename T>
__device__ inline T *dynamic_shared() {
    extern __shared__ uint4 dynamic_shared_memory[];
    return reinterpret_cast<T *>(dynamic_shared_memory);
}

/* Starts a copy of 16 aligned bytes from global to shared memory. From sm_80 on it takes no
 * registers, and runs on until the thread calls await_copies. */
__device__ inline void copy_to_shared(void *to, const void *from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                     static_cast<unsigned>(__cvta_generic_to_shared(to))),
                 "l"(from)
                 : "memory");
#else
    *static_cast<uint4 *>(to) = __ldg(static_cast<const uint4 *>(from));
#endif
}

/* Other threads see the copies only after a barrier too. */
__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/* A hint to bring the global memory at an address into the L2 cache. Nothing waits for it. */
__device__ inline void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

/* atomicAdd of 1 and atomicInc in global memory, each after all that the block wrote before its
 * last barrier. A __threadfence would also empty the L1 cache, under the blocks that still run. */
__device__ inline unsigned long long count_after_writes(unsigned long long *address) {
#if __CUDA_ARCH__ >= 700
    unsigned long long old;
    asm volatile("atom.release.gpu.global.add.u64 %0, [%1], 1;"
                 : "=l"(old)
                 : "l"(__cvta_generic_to_global(address))
                 : "memory");
    return old;
#else
    __threadfence();
    return atomicAdd(address, 1ULL);
#endif
}

__device__ inline unsigned count_after_writes(unsigned *address, unsigned most) {
#if __CUDA_ARCH__ >= 700
    unsigned old;
    asm volatile("atom.release.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(old)
                 : "l"(__cvta_generic_to_global(address)), "r"(most)
                 : "memory");
    return old;
#else
    __threadfence();
    return atomicInc(address, most);
#endif
}

/* Loads a word of global memory that other blocks change. Since they may not be running, a loop on
 * it needs a bound. The emulator runs them here, and the block's shared memory is then lost. */
__device__ inline unsigned long long poll_word(const unsigned long long *address) {
    return *static_cast<const volatile unsigned long long *>(address);
}

/* Queues a kernel. Its arguments are copied now. The result is this launch's own, where the check
 * after <<< >>> would report any earlier failure on the thread. */
template <typename... Parameters, typename... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), const LaunchShape &shape,
                   Arguments... arguments) {
    auto queue = [&](Parameters... parameters) {
        void *addresses[] = {&parameters...};
        return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), shape.grid, shape.block,
                                addresses, shape.shared_bytes, shape.stream);
    };
    return queue(arguments...);
}

#endif
