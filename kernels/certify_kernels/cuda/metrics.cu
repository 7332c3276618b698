// The arithmetic of one storage type and one norm: a quick estimate with bounds, and the exact distance.
// The compiler's options define STORAGE and NORM, and for floats BUDGETS and COSINE (a form of L2) as 0 or 1.
// No header is included, so that NVRTC alone builds this.

#define UINT8 1
#define FLOAT32 2
#define FLOAT64 3
#define L1 1
#define L2 2
#define LINF 3

#define INLINE __device__ __forceinline__

#if STORAGE == UINT8
using Value = unsigned char;
using Word = int;
#elif STORAGE == FLOAT32
using Value = unsigned;  // The bits: see `widened`.
using Word = float;
#else
using Value = double;
using Word = float;
#endif

// A key is a Word that rises with the distance: the distance times `Problem::scale`, squared for l2.
// A row's note holds what turns a tile's sum into bounds on a key.
struct alignas(16) Note {
    Word size, slack;
    int label, group;
};

// The two structures that Python fills, as arrays of 8-byte fields in this order.
struct Table {
    const Value* values;  // Row after row, as stored.
    Word* words;          // Packed for the tiles.
    Note* notes;
    long long n_rows;
};

struct Problem {
    Table queries, rows;
    long long n_columns, n_words;
    double scale;  // A power of two from 2^-450 to 2^400, so that no pair of packed rows overflows the rule.
    const double* budgets;
};

INLINE double endless() { return __longlong_as_double(0x7ff0000000000000LL); }

// One more term of a norm, in float64. The intrinsics are never contracted into a fused multiply-add.
INLINE double with_term(double total, double gap) {
    if (NORM == LINF) return fmax(total, fabs(gap));
    return __dadd_rn(total, NORM == L1 ? fabs(gap) : __dmul_rn(gap, gap));
}

INLINE double distance_of_total(double total) {
    if (COSINE) return __dmul_rn(total, 0.5);
    return NORM == L2 ? __dsqrt_rn(total) : total;
}

#if STORAGE == UINT8

// Bytes go four to a word, and every key is exact. Python sends no rows so wide that a sum reaches NO_KEY.
constexpr int VALUES_PER_WORD = 4;
#define NO_KEY 0x7fffffff

INLINE int bits_of_word(Word word) { return word; }
INLINE Word word_of_bits(int bits) { return bits; }

struct Packer {
    int squares = 0;

    INLINE Word word(const Problem& problem, const Value* row, const double*, int index) {
        unsigned word = 0;
        for (int byte = 0; byte < 4 && 4 * index + byte < problem.n_columns; ++byte) {
            const unsigned value = row[4 * index + byte];
            word |= value << 8 * byte;
            if (NORM == L2) squares += value * value;
        }
        return word;
    }

    INLINE Note note(const Problem&, int label, int group) const { return {squares, 0, label, group}; }
};

#ifdef __CUDACC_RTC__
// The warp multiplies 8 x 16 bytes by 16 x 8 on the tensor cores, exactly. Lane 4g + t gives word t of
// query g and word t of row g, and receives the products of query g with rows 2t and 2t + 1.
INLINE void multiply_across_warp(int& even, int& odd, int query_word, int row_word) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.u8.u8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(even), "+r"(odd)
                 : "r"(query_word), "r"(row_word));
}

// The four gaps between the bytes of two words, added to a sum in one instruction.
INLINE int add_absolute_differences(int sum, int a, int b) {
    asm("vabsdiff4.u32.u32.u32.add %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
#endif

#if NORM == L1
INLINE Word with_words(Word sum, Word a, Word b) { return add_absolute_differences(sum, a, b); }
#elif NORM == LINF
// There is no maximum of bytes. But the upper byte decides a maximum of wider numbers, so each gap is shifted
// there in turn. Hopper takes the maximum of three 16-bit halves in one instruction.
INLINE Word with_words(Word sum, Word a, Word b) {
    const unsigned gaps = __vabsdiffu4(a, b);
#if __CUDA_ARCH__ >= 900
    return __vimax3_u16x2(sum, gaps, gaps << 8);
#else
    return umax(umax(umax(umax(sum, gaps), gaps << 8), gaps << 16), gaps << 24);
#endif
}
#endif

INLINE Word estimate(Word sum, const Note& query, const Note& row) {
    if (NORM == L2) return (query.size - sum) + (row.size - sum);
    if (NORM == L1) return sum;
    const int upper = unsigned(sum) >> 24, lower = (sum >> 8) & 255;
    return upper > lower ? upper : lower;
}

INLINE Word slack_between(const Note&, const Note&) { return 0; }

// Any other whole key is at least 1/2 from the radius's, far more than the square and the root round by.
INLINE Word key_of(const Problem&, double radius) {
    return int(fmin(with_term(0, radius) + 0.5, double(NO_KEY)));
}

INLINE double exact_distance(const Problem&, int, int, Word key) { return distance_of_total(key); }

#else

// Floats are centred, divided by their budgets, scaled and rounded to float32, and their keys are estimates.
//
// Let u = 2^-24, d <= 2^22 the number of columns, and T the sum of the two packed rows' sizes (their norms,
// squared for l2). Packing moves a value by at most 1.01u of itself, and so a key by at most 1.01uT, or 6.1uT
// for l2. A float32 sum of d terms, in any order, fused or not, errs by at most du / (1 - du) <= 4du/3 of
// the terms' total, which is at most T in l1 and, as 2|a||b| <= T, also in l2. A maximum adds no error.
// The other roundings (of the differences, the sizes, `estimate`, the bounds, and the float64 rule itself)
// come to under 10uT. So (2d + 32)uT bounds the error, and 32uT does for l-infinity. Flush-to-zero adds at
// most 2^-126 to each of under 8d roundings, and underflow in the float64 rule at most 2^-1074 scale^2 to
// each of d terms: together under LEAST_SLACK. cuBLAS is never called, so TF32 has no part in this.
constexpr int VALUES_PER_WORD = 1;
constexpr double LEAST_SLACK = 0x1p-90, LARGEST_PACKED = 0x1p40;
#define NO_KEY __int_as_float(0x7f800000)

INLINE int bits_of_word(Word word) { return __float_as_int(word); }
INLINE Word word_of_bits(int bits) { return __int_as_float(bits); }

INLINE double widened(double value) { return value; }

// CuPy compiles with flush-to-zero, under which a conversion would read every subnormal float32 as 0.
INLINE double widened(unsigned bits) {
    if (bits & 0x7f800000) return __int_as_float(bits);
    return double(bits & 0x007fffff) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}

INLINE double gap_in_budgets(const Problem& problem, int column, double a, double b) {
    return BUDGETS ? __ddiv_rn(__dsub_rn(a, b), problem.budgets[column]) : __dsub_rn(a, b);
}

struct Packer {
    double size = 0;
    bool too_large = false;

    INLINE Word word(const Problem& problem, const Value* row, const double* center, int index) {
        if (index >= problem.n_columns) return 0;
        const double offset = gap_in_budgets(problem, index, widened(row[index]), center[index]);
        const double value = __dmul_rn(offset, problem.scale);
        // An outlier could overflow a sum. Its row gets endless slack, so all of its pairs are measured.
        too_large |= fabs(value) > LARGEST_PACKED;
        const float word = too_large ? 0.0f : float(value);
        size = with_term(size, word);
        return word;
    }

    INLINE Note note(const Problem& problem, int label, int group) const {
        const double roundings = 32 + (NORM == LINF ? 0 : 2 * problem.n_columns);
        const float slack = float(__dadd_rn(__dmul_rn(roundings * 0x1p-24, size), LEAST_SLACK));
        return {float(size), too_large ? NO_KEY : slack, label, group};
    }
};

INLINE Word with_words(Word sum, Word a, Word b) {
    if (NORM == L2) return sum + a * b;
    return NORM == L1 ? sum + fabsf(a - b) : fmaxf(sum, fabsf(a - b));
}

INLINE Word estimate(Word sum, const Note& query, const Note& row) {
    return NORM == L2 ? (query.size + row.size) - 2 * sum : sum;
}

INLINE Word slack_between(const Note& query, const Note& row) { return query.slack + row.slack; }

// Each step is monotone, so a bound strictly below or above this key settles a comparison with the radius.
INLINE Word key_of(const Problem& problem, double radius) {
    if (COSINE) return float(__dmul_rn(radius, 2 * problem.scale * problem.scale));
    return float(with_term(0, __dmul_rn(radius, problem.scale)));
}

INLINE double exact_distance(const Problem& problem, int query, int row, Word) {
    const Value* a = problem.queries.values + query * problem.n_columns;
    const Value* b = problem.rows.values + row * problem.n_columns;
    double total = 0;
#pragma unroll(BUDGETS ? 1 : 4)
    for (int column = 0; column < int(problem.n_columns); ++column)
        total = with_term(total, gap_in_budgets(problem, column, widened(a[column]), widened(b[column])));
    return distance_of_total(total);
}

#endif

// A row as one query sees it. Its key lies in [low, high], and it is measured only when that is not enough.
struct Candidate {
    Word low, high;
    int row, label;
    double distance;  // Negative until measured.

    INLINE static Candidate none() { return {NO_KEY, NO_KEY, -1, -1, endless()}; }

    INLINE double measured(const Problem& problem, int query) {
        if (distance < 0) distance = exact_distance(problem, query, row, low);
        return distance;
    }
};
