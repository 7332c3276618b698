// Runs CUDA kernels on the CPU. A block's threads are fibers that yield where a GPU's would wait.
//
// Under the thread sanitizer each fiber counts as a thread, and only __syncthreads orders them. So a race
// within a block is reported whatever order the fibers ran in. Blocks run one after another.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#ifdef __SSE__
#include <xmmintrin.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define FOR_RACES(statement) statement
#else
#define FOR_RACES(statement)
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define FOR_ADDRESSES(statement) statement
#else
#define FOR_ADDRESSES(statement)
#endif

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define UNWATCHED __attribute__((no_sanitize("thread"), noinline))

namespace emulator {

constexpr int MOST_THREADS = 128, WARP = 32, STACK_BYTES = 1 << 18;
enum State { PARTED, AT_BARRIER, AT_WARP_PRODUCT, FINISHED };

struct Index {
    unsigned x, y;
};

struct Fiber {
    ucontext_t context;
    const void* stack;
    size_t stack_bytes;
    void* identity;
    State state;
    unsigned words[2];  // What it gives to a warp's product,
    int products[2];    // and what it gets.
};

static Fiber fibers[MOST_THREADS], scheduler, *running = &scheduler;
static Index block, grid;
static void (*kernel_call)();
static void** arguments;
static char block_start, block_end, barriers[2];  // Addresses for the thread sanitizer's clocks.
static int n_barriers_passed;

UNWATCHED static void switch_to(Fiber* next) {
    Fiber* self = running;
    running = next;
    FOR_ADDRESSES(void* frames; __sanitizer_start_switch_fiber(&frames, next->stack, next->stack_bytes));
    FOR_RACES(__tsan_switch_to_fiber(next->identity, __tsan_switch_to_fiber_no_sync));
    // Not swapcontext: the address sanitizer's wrapper of it forgets the stacks' red zones.
    volatile bool is_resumed = false;
    getcontext(&self->context);
    if (!is_resumed) {
        is_resumed = true;
        setcontext(&next->context);
    }
    FOR_ADDRESSES(__sanitizer_finish_switch_fiber(frames, nullptr, nullptr));
}

UNWATCHED static void wait(State state) {
    running->state = state;
    switch_to(&scheduler);
}

UNWATCHED static void run_threads_for_ever() {
    FOR_ADDRESSES(__sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes));
#if defined(__SSE__) && defined(FLUSH_TO_ZERO)
    _mm_setcsr(_mm_getcsr() | 0x8040);  // Subnormal inputs and results both become 0.
#endif
    for (;;) {
        FOR_RACES(__tsan_acquire(&block_start));
        kernel_call();
        FOR_RACES(__tsan_release(&block_end));
        wait(FINISHED);
    }
}

UNWATCHED static void create(Fiber& fiber) {
    getcontext(&fiber.context);
    fiber.stack = fiber.context.uc_stack.ss_sp = malloc(STACK_BYTES);
    fiber.stack_bytes = fiber.context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&fiber.context, run_threads_for_ever, 0);
    FOR_RACES(fiber.identity = __tsan_create_fiber(0));
}

// mma.sync.m8n8k16 on unsigned bytes, as the PTX manual lays it out.
UNWATCHED static void multiply(Fiber* lanes) {
    for (int lane = 0; lane < WARP; ++lane)
        for (int side = 0; side < 2; ++side) {
            const int m = lane / 4, n = lane % 4 * 2 + side;
            int sum = 0;
            for (int k = 0; k < 16; ++k)
                sum += (lanes[4 * m + k / 4].words[0] >> k % 4 * 8 & 255) *
                       (lanes[4 * n + k / 4].words[1] >> k % 4 * 8 & 255);
            lanes[lane].products[side] = sum;
        }
}

// Runs one warp until it reaches a barrier or ends, or its threads part ways.
UNWATCHED static State run_warp(Fiber* lanes) {
    for (;;) {
        for (int lane = 0; lane < WARP; ++lane) switch_to(&lanes[lane]);
        for (int lane = 0; lane < WARP; ++lane)
            if (lanes[lane].state != lanes[0].state) return PARTED;
        if (lanes[0].state != AT_WARP_PRODUCT) return lanes[0].state;
        multiply(lanes);
    }
}

UNWATCHED static void run_block(int n_threads) {
    FOR_RACES(__tsan_release(&block_start));
    for (State state = AT_BARRIER; state != FINISHED; ++n_barriers_passed) {
        state = run_warp(fibers);
        bool is_together = state != PARTED;
        for (int first = WARP; first < n_threads; first += WARP) {
            const State reached = run_warp(fibers + first);
            is_together &= reached == state;
        }
        if (!is_together) {
            fputs("some threads skipped a barrier or a warp's product\n", stderr);
            abort();
        }
    }
    FOR_RACES(__tsan_acquire(&block_end));
}

template <class... Parameters>
struct Signature {
    static constexpr int count = sizeof...(Parameters), sizes[] = {sizeof(Parameters)...};

    template <int... Places>
    static void call(void (*kernel)(Parameters...)) {
        if constexpr (sizeof...(Places) < count)
            call<Places..., sizeof...(Places)>(kernel);
        else
            kernel(*static_cast<Parameters*>(arguments[Places])...);
    }
};

template <class... Parameters>
Signature<Parameters...> signature_of(void (*)(Parameters...));

// Takes its arguments as cuLaunchKernel does. False if their number or sizes are not the kernel's.
template <auto kernel>
UNWATCHED bool launch(unsigned grid_x, unsigned grid_y, int n_threads, int count, void** values, int* sizes) {
    using Expected = decltype(signature_of(kernel));
    if (count != Expected::count || memcmp(sizes, Expected::sizes, sizeof Expected::sizes)) return false;
    if (n_threads > MOST_THREADS || n_threads % WARP) return false;
    FOR_RACES(scheduler.identity = __tsan_get_current_fiber());
    if (!fibers[0].stack)
        for (Fiber& fiber : fibers) create(fiber);
    kernel_call = [] { Expected::call(kernel); };
    arguments = values;
    grid = {grid_x, grid_y};
    for (block.y = 0; block.y < grid_y; ++block.y)
        for (block.x = 0; block.x < grid_x; ++block.x) run_block(n_threads);
    return true;
}

UNWATCHED static Index thread() { return {unsigned(running - fibers), 0}; }

}  // namespace emulator

#define threadIdx emulator::thread()
#define blockIdx emulator::block
#define gridDim emulator::grid
#define EXPORT(kernel) extern "C" const auto launch_##kernel = emulator::launch<kernel>;

UNWATCHED static void __syncthreads() {
    // Two clocks in turn: with one, a thread would learn of another's arrival at the next barrier.
    FOR_RACES(char* clock = &emulator::barriers[emulator::n_barriers_passed % 2]; __tsan_release(clock));
    emulator::wait(emulator::AT_BARRIER);
    FOR_RACES(__tsan_acquire(clock));
}

UNWATCHED static void exchange_with_warp(unsigned query_word, unsigned row_word) {
    emulator::running->words[0] = query_word;
    emulator::running->words[1] = row_word;
    emulator::wait(emulator::AT_WARP_PRODUCT);
}

UNWATCHED static int product(int side) { return emulator::running->products[side]; }

inline void multiply_across_warp(int& even, int& odd, int query_word, int row_word) {
    exchange_with_warp(query_word, row_word);
    even += product(0);
    odd += product(1);
}

template <class Number>
Number min(Number a, Number b) { return a < b ? a : b; }
template <class Number>
Number max(Number a, Number b) { return a > b ? a : b; }
constexpr auto umax = max<unsigned>;

// Parsing <math.h> would take a third of each build.
extern "C" double fabs(double), fmax(double, double), fmin(double, double), sqrt(double);
extern "C" float fabsf(float), fmaxf(float, float);

static unsigned __vabsdiffu4(unsigned a, unsigned b) {
    unsigned gaps = 0;
    for (int bit = 0; bit < 32; bit += 8) gaps |= unsigned(abs(int(a >> bit & 255) - int(b >> bit & 255))) << bit;
    return gaps;
}

static int add_absolute_differences(int sum, int a, int b) {
    for (unsigned gaps = __vabsdiffu4(a, b); gaps; gaps >>= 8) sum += gaps & 255;
    return sum;
}

static unsigned __vimax3_u16x2(unsigned a, unsigned b, unsigned c) {
    return umax(umax(a >> 16, b >> 16), c >> 16) << 16 | umax(umax(a & 65535, b & 65535), c & 65535);
}

// The build turns contraction off, so each of these rounds once.
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __dsqrt_rn(double a) { return sqrt(a); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }

inline void atomicAdd(unsigned long long* total, unsigned long long term) {
    __atomic_fetch_add(total, term, __ATOMIC_RELAXED);
}

inline int atomicMin(int* least, int value) {
    const int old = *least;
    *least = min(old, value);
    return old;
}
