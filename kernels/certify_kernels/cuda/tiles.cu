// A thread block compares 128 queries with a chunk of the rows, 64 rows at a time. Each thread first sums an
// 8 x 8 part of the tile in registers, then takes one query's 64 sums and offers the rows to a collector.

constexpr int THREADS = 128;  // Also the queries in a tile.
constexpr int PANEL = 64;     // Rows that are packed together, word by word. Also the rows in a tile.
constexpr int STAGE = 8;      // Words of each row in shared memory at a time.
constexpr int PANELS = THREADS / PANEL + 1;

// The padding spreads the reads of a quarter warp over all 32 banks.
constexpr int PANEL_STRIDE = PANEL + 8, SUMS_STRIDE = PANEL + 4;

struct alignas(16) Quad {
    Word at[4];
};

// The sums take the place of the staged words: apart they would pass 48 KB.
union Shared {
    Quad staged[2][PANELS][STAGE][PANEL_STRIDE / 4];
    Quad sums[THREADS][SUMS_STRIDE / 4];
};

// Without a number of blocks, ptxas aims at 32 registers a thread, and may spill to get there.
#define ROW_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 4)

INLINE int thread_in_grid() { return blockIdx.x * THREADS + threadIdx.x; }

// Fills the words and notes of the table given as the queries. The last block pads it with zeros.
ROW_KERNEL pack(Problem problem, const int* labels, const int* groups, const double* center) {
    const Table& table = problem.queries;
    const long long row = thread_in_grid();
    const bool is_padding = row >= table.n_rows;
    Word* words = table.words + row / PANEL * PANEL * problem.n_words + row % PANEL;
    Packer packer;
    for (int index = 0; index < problem.n_words; ++index)
        words[index * PANEL] =
            is_padding ? 0 : packer.word(problem, table.values + row * problem.n_columns, center, index);
    table.notes[row] = packer.note(problem, is_padding ? 0 : labels[row], is_padding ? 0 : groups[row]);
}

// The warps lie 2 x 2 over the tile. In its warp's 64 x 32 part, lane 4g + t holds queries 4g to 4g + 3 and
// 32 + 4g to 32 + 4g + 3 against rows 8t to 8t + 7. That suits both 16-byte reads and the tensor cores.
struct Sums {
    Word of[8][8] = {};
    const int panel = threadIdx.x / 64, half = threadIdx.x / 32 % 2;
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;

    INLINE void add(const Quad (&staged)[PANELS][STAGE][PANEL_STRIDE / 4]) {
#if STORAGE == UINT8 && NORM == L2
#pragma unroll
        for (int word = 0; word < STAGE; word += 4) {
            const Quad queries[2] = {staged[panel][word + t][g], staged[panel][word + t][8 + g]};
            const Quad rows = staged[PANELS - 1][word + t][8 * half + g];
#pragma unroll
            for (int i = 0; i < 8; ++i)
#pragma unroll
                for (int j = 0; j < 4; ++j)
                    multiply_across_warp(of[i][j], of[i][4 + j], queries[i / 4].at[i % 4], rows.at[j]);
        }
#else
#pragma unroll 1  // Unrolled, this loop spills.
        for (int word = 0; word < STAGE; ++word) {
            const Quad queries[2] = {staged[panel][word][g], staged[panel][word][8 + g]};
            const Quad* first = &staged[PANELS - 1][word][8 * half + 2 * t];
            const Quad rows[2] = {first[0], first[1]};
#pragma unroll
            for (int i = 0; i < 8; ++i)
#pragma unroll
                for (int j = 0; j < 8; ++j)
                    of[i][j] = with_words(of[i][j], queries[i / 4].at[i % 4], rows[j / 4].at[j % 4]);
        }
#endif
    }

    INLINE void store(Shared& shared) const {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            Quad* sums = &shared.sums[PANEL * panel + 32 * (i / 4) + 4 * g + i % 4][8 * half + 2 * t];
            sums[0] = {{of[i][0], of[i][1], of[i][2], of[i][3]}};
            sums[1] = {{of[i][4], of[i][5], of[i][6], of[i][7]}};
        }
    }
};

// Leaves the tile's sums and its rows' notes in shared memory.
INLINE void sum_tile(const Problem& problem, int first_row, Shared& shared, Note* notes) {
    static_assert(THREADS * 4 == STAGE * PANEL, "each thread fetches one quad of each panel");
    const Word* queries = problem.queries.words + blockIdx.x * THREADS * problem.n_words;
    const Word* panels[PANELS] = {
        queries, queries + PANEL * problem.n_words, problem.rows.words + first_row * problem.n_words};
    const int n_stages = problem.n_words / STAGE;
    Quad fetched[PANELS];
    Sums sums;
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
        fetched[panel] = reinterpret_cast<const Quad*>(panels[panel])[threadIdx.x];
    __syncthreads();  // The last tile's sums and notes have been read.
    if (threadIdx.x < PANEL) notes[threadIdx.x] = problem.rows.notes[first_row + threadIdx.x];
    for (int stage = 0; stage < n_stages; ++stage) {
#pragma unroll
        for (int panel = 0; panel < PANELS; ++panel)
            shared.staged[stage % 2][panel][threadIdx.x / 16][threadIdx.x % 16] = fetched[panel];
        __syncthreads();  // This stage is whole, and the buffer of the next has been read.
        if (stage + 1 < n_stages) {
#pragma unroll
            for (int panel = 0; panel < PANELS; ++panel)
                fetched[panel] =
                    reinterpret_cast<const Quad*>(panels[panel])[(stage + 1) * THREADS + threadIdx.x];
        }
        sums.add(shared.staged[stage % 2]);
    }
    __syncthreads();  // The last stage has been read.
    sums.store(shared);
    __syncthreads();  // The sums are whole.
}

// A set of a tile's rows, one bit for each.
using Marks = unsigned long long;

// A summed tile, as one query sees it.
struct Tile {
    const Quad (&sums)[SUMS_STRIDE / 4];
    const Note (&notes)[PANEL];
    const Note own;
    const int first_row;

    // The rows of the query's group and of other labels whose keys may be at most `reach`.
    INLINE Marks within(Word reach) const {
        Marks marks = 0;
#pragma unroll 4
        for (int quad = 0; quad < PANEL / 4; ++quad) {
            const Quad four = sums[quad];
            Marks four_marks = 0;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const Note note = notes[4 * quad + i];
                const Word low = estimate(four.at[i], own, note) - slack_between(own, note);
                four_marks |= (low <= reach && note.label != own.label && note.group == own.group) << i;
            }
            marks |= four_marks << 4 * quad;
        }
        return marks;
    }

    INLINE Candidate first_of(Marks marks) const {
        const int place = __ffsll(marks) - 1;
        const Note note = notes[place];
        const Word key = estimate(sums[place / 4].at[place % 4], own, note), slack = slack_between(own, note);
        return {key - slack, key + slack, first_row + place, note.label, -1.0};
    }
};

// Hands the collector, tile by tile, every row that `Tile::within` marks for its `reach`.
// Threads past the last query help with the sums and collect nothing.
template <class Collector>
INLINE void scan_chunk(const Problem& problem, int query, int chunk_rows, Collector& collector) {
    __shared__ Shared shared;
    __shared__ Note notes[PANEL];
    const int start = blockIdx.y * chunk_rows;
    const int stop = problem.rows.n_rows - start < chunk_rows ? problem.rows.n_rows : start + chunk_rows;
    for (int first_row = start; first_row < stop; first_row += PANEL) {
        sum_tile(problem, first_row, shared, notes);
        if (query >= problem.queries.n_rows) continue;
        const Tile tile{shared.sums[threadIdx.x], notes, problem.queries.notes[query], first_row};
        // Marking first and collecting afterwards keeps a warp together while it measures.
        Marks marks = tile.within(collector.reach);
        if (stop - first_row < PANEL) marks &= (1ULL << (stop - first_row)) - 1;
        collector.collect(tile, marks);
    }
}
