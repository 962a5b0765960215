/* The emulated side of backends/cuda/kernel.cuh: the launch, shared memory, and the built-ins that
 * involve other threads. */
#pragma once

#include <string.h>
#include <type_traits>

#include "tests/cuda_emu/block.h"
#include "tests/cuda_emu/checker.h"
#include "tests/cuda_emu/intrinsics.h"

#undef __shared__
#define __shared__ static_assert(false, "write SHARED(Type, name) or dynamic_shared<T>()");
#undef __launch_bounds__
#define __launch_bounds__(...)

#define threadIdx (static_cast<const uint3 &>(emu_thread->index))
#define blockIdx (static_cast<const uint3 &>(emu_block.index))
#define blockDim (static_cast<const uint3 &>(emu_block.launch.block))
#define gridDim (static_cast<const uint3 &>(emu_block.launch.grid))
constexpr int warpSize = EMU_WARP_SIZE;

// NOLINTBEGIN(bugprone-macro-parentheses): they are a type and a name.
#define SHARED(Type, name)                                                                         \
    static constexpr EmuSharedVariable name##_variable = {#name, sizeof(Type), alignof(Type)};     \
    auto &name = *static_cast<std::add_pointer_t<Type>>(emu_static_shared(&name##_variable))
// NOLINTEND(bugprone-macro-parentheses)

template <typename T>
inline T *dynamic_shared() {
    return static_cast<T *>(emu_dynamic_shared());
}

inline void copy_to_shared(void *to, const void *from) {
    *static_cast<uint4 *>(to) = *static_cast<const uint4 *>(from);
}

inline void await_copies() {
}

inline void prefetch(const void *) {
}

template <typename T>
EmuPointer emu_pointer_in(const T &argument) {
    if constexpr (std::is_pointer_v<T>) {
        return {const_cast<const void *>(static_cast<const volatile void *>(argument)),
                !std::is_const_v<std::remove_pointer_t<T>>};
    } else {
        return {};
    }
}

template <typename... Parameters>
cudaError_t emu_launch_with(void (*kernel)(Parameters...), const LaunchShape &shape,
                            std::remove_cv_t<Parameters>... arguments) {
    auto closure = [=] { kernel(arguments...); };
    using Closure = decltype(closure);
    static_assert((std::is_trivially_destructible_v<Parameters> && ...) &&
                      sizeof closure <= 4096 + sizeof kernel,
                  "a kernel's arguments are at most 4 KiB of plain bytes");
    EmuLaunch launch = {reinterpret_cast<const void *>(kernel),
                        [](const void *copy) { (*static_cast<const Closure *>(copy))(); },
                        &closure,
                        sizeof closure,
                        shape.grid,
                        shape.block,
                        shape.shared_bytes};
    const EmuPointer pointers[] = {emu_pointer_in(arguments)..., {}};
    return emu_launch(&launch, shape.stream, pointers, sizeof...(arguments));
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), const LaunchShape &shape,
                   Arguments... arguments) {
    return emu_launch_with<Parameters...>(kernel, shape, arguments...);
}

/* Barriers and warp operations learn where they are called from through default arguments. */
#define EMU_PLACE const char *file = __builtin_FILE(), unsigned line = __builtin_LINE()
#define EMU_INLINE __attribute__((always_inline)) inline

#ifdef EMU_CHECKED
/* These kernels never have ASan, so an inline switch would be hidden from a scheduler that does. */
#pragma GCC poison emu_wait_inline
#define EMU_WAIT(...) emu_wait(__VA_ARGS__, file, line)
#else
#define EMU_WAIT(...) emu_wait_inline(__VA_ARGS__, file, line)
#endif

EMU_INLINE int __syncthreads_count(int predicate, EMU_PLACE) {
    return static_cast<int>(EMU_WAIT(EMU_BARRIER, ~0U, predicate != 0, 0));
}

EMU_INLINE int __syncthreads_or(int predicate, EMU_PLACE) {
    return __syncthreads_count(predicate, file, line) != 0;
}

EMU_INLINE int __syncthreads_and(int predicate, EMU_PLACE) {
    return __syncthreads_count(!predicate, file, line) == 0;
}

EMU_INLINE void __syncthreads(EMU_PLACE) {
    __syncthreads_count(0, file, line);
}

EMU_INLINE void __syncwarp(unsigned mask = ~0U, EMU_PLACE) {
    EMU_WAIT(EMU_WARP_BARRIER, mask, 0, 0);
}

EMU_INLINE unsigned __ballot_sync(unsigned mask, int predicate, EMU_PLACE) {
    return static_cast<unsigned>(EMU_WAIT(EMU_BALLOT, mask, predicate != 0, 0));
}

EMU_INLINE int __any_sync(unsigned mask, int predicate, EMU_PLACE) {
    return __ballot_sync(mask, predicate, file, line) != 0;
}

EMU_INLINE int __all_sync(unsigned mask, int predicate, EMU_PLACE) {
    return __ballot_sync(mask, !predicate, file, line) == 0;
}

template <typename T>
EMU_INLINE unsigned __match_any_sync(unsigned mask, T value, EMU_PLACE) {
    return static_cast<unsigned>(EMU_WAIT(EMU_MATCH, mask, emu_bits_as<uint64_t>(value), 0));
}

EMU_INLINE unsigned emu_lane() {
    return emu_thread->rank % EMU_WARP_SIZE;
}

template <typename T>
EMU_INLINE T emu_shuffle(unsigned mask, T value, unsigned source, const char *file, unsigned line) {
    static_assert(sizeof value <= sizeof(uint64_t));
    return emu_bits_as<T>(EMU_WAIT(EMU_SHUFFLE, mask, emu_bits_as<uint64_t>(value), source));
}

/* `width` cuts the warp into groups. A lane whose source is out of range keeps its own value. */
template <typename T>
EMU_INLINE T __shfl_sync(unsigned mask, T value, int source, int width = warpSize, EMU_PLACE) {
    return emu_shuffle(mask, value, (emu_lane() & -width) | (source & (width - 1)), file, line);
}

template <typename T>
EMU_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize,
                            EMU_PLACE) {
    unsigned lane = emu_lane();
    delta %= EMU_WARP_SIZE;
    return emu_shuffle(mask, value, lane % width >= delta ? lane - delta : lane, file, line);
}

template <typename T>
EMU_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize,
                              EMU_PLACE) {
    unsigned lane = emu_lane();
    delta %= EMU_WARP_SIZE;
    bool in_range = lane % width + delta < static_cast<unsigned>(width);
    return emu_shuffle(mask, value, in_range ? lane + delta : lane, file, line);
}

/* Here an earlier group is in range too. */
template <typename T>
EMU_INLINE T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize, EMU_PLACE) {
    unsigned lane = emu_lane();
    unsigned source = (lane ^ flipped) % EMU_WARP_SIZE;
    return emu_shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane, file, line);
}

/* Threads take turns, so every access is atomic and in order. */
inline void __threadfence() {
}

inline void __threadfence_block() {
}

template <typename T, typename Update>
__attribute__((no_sanitize("thread"))) T emu_atomic(T *address, Update update) {
#ifdef EMU_CHECKED
    emu_check(address, sizeof(T), EMU_ATOMIC);
#endif
    T old = *address;
    *address = update(old);
    return old;
}

#define EMU_ATOMIC_FUNCTION(name, result)                                                          \
    template <typename T>                                                                          \
    T name(T *address, std::remove_cv_t<T> value) {                                                \
        return emu_atomic(address, [value]([[maybe_unused]] T old) -> T { return result; });       \
    }

EMU_ATOMIC_FUNCTION(atomicAdd, old + value)
EMU_ATOMIC_FUNCTION(atomicSub, old - value)
EMU_ATOMIC_FUNCTION(atomicExch, value)
EMU_ATOMIC_FUNCTION(atomicMin, min(old, value))
EMU_ATOMIC_FUNCTION(atomicMax, max(old, value))
EMU_ATOMIC_FUNCTION(atomicAnd, (old & value))
EMU_ATOMIC_FUNCTION(atomicOr, old | value)
EMU_ATOMIC_FUNCTION(atomicXor, old ^ value)
EMU_ATOMIC_FUNCTION(atomicInc, old >= value ? 0 : old + 1)

template <typename T>
T atomicCAS(T *address, std::remove_cv_t<T> expected, std::remove_cv_t<T> value) {
    return emu_atomic(address, [=](T old) { return old == expected ? value : old; });
}

inline unsigned long long count_after_writes(unsigned long long *address) {
    return atomicAdd(address, 1);
}

inline unsigned count_after_writes(unsigned *address, unsigned most) {
    return atomicInc(address, most);
}

/* The value is already stale when it is returned, as it may be on a card. */
inline unsigned long long poll_word(const unsigned long long *address) {
    unsigned long long value = *address;
    emu_give_way();
    return value;
}

#ifdef EMU_CHECKED
/* The compiler does not instrument these two. */
extern "C" void *__tsan_memcpy(void *to, const void *from, size_t size);
extern "C" void *__tsan_memset(void *to, int byte, size_t size);
namespace std {        // NOLINT(cert-dcl58-cpp)
using ::__tsan_memcpy; // NOLINT(misc-unused-using-decls)
using ::__tsan_memset; // NOLINT(misc-unused-using-decls)
} // namespace std
#define memcpy __tsan_memcpy
#define memset __tsan_memset
#endif
