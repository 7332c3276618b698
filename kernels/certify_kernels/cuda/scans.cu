// The three scans. The grid's x runs over tiles of queries, and its y over chunks of rows.

// Three blocks on a multiprocessor leave each thread 168 registers, of which the sums take 64.
#define SCAN_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 3)

struct NearestTwo {
    const Problem& problem;
    const int query;
    const bool wants_rival;
    Candidate best = Candidate::none(), rival = Candidate::none();

    INLINE bool beats(Candidate& challenger, Candidate& holder) const {
        if (challenger.high < holder.low) return true;
        if (challenger.low > holder.high) return false;
        const double distance = challenger.measured(problem, query), to_beat = holder.measured(problem, query);
        return distance < to_beat || (distance == to_beat && challenger.row < holder.row);
    }

    INLINE void offer(Candidate candidate) {
        if (beats(candidate, best)) {
            if (wants_rival && candidate.label != best.label) rival = best;
            best = candidate;
        } else if (wants_rival && candidate.label != best.label && beats(candidate, rival)) {
            rival = candidate;
        }
    }
};

// Ties are settled by measuring, which is slow, and images in l-infinity are full of ties among far rows. So
// the reach is first drawn in, from bounds alone, and the least that any chunk has found is shared by all.
struct NearestInChunk : NearestTwo {
    int* least_reaches;  // The bits of keys, which are never negative and so rise with them.
    Word reach = NO_KEY;

    INLINE void collect(const Tile& tile, Marks marks) {
        reach = word_of_bits(least_with_others(bits_of_word(bound_on_answer(tile, marks))));
        for (; marks; marks &= marks - 1) {
            const Candidate candidate = tile.first_of(marks);
            if (candidate.low <= reach) offer(candidate);
        }
    }

    INLINE int least_with_others(int bits) const { return min(bits, atomicMin(&least_reaches[query], bits)); }

    // Some row of `label` is within `first`, and some row of another label within `second`.
    INLINE Word bound_on_answer(const Tile& tile, Marks marks) const {
        Word second = rival.high, first = min(best.high, second);
        for (int label = best.label; marks; marks &= marks - 1) {
            const Candidate candidate = tile.first_of(marks);
            if (candidate.label != label) second = min(second, max(first, candidate.high));
            if (candidate.high < first) first = candidate.high, label = candidate.label;
        }
        return wants_rival ? second : first;
    }
};

static_assert(sizeof(Candidate) == 24 && sizeof(Note) == 16, "Python allocates these by size");

// `found` has the shape (chunks, queries, 2).
SCAN_KERNEL nearest_in_chunks(Problem problem, int chunk_rows, int wants_rival, int* least_reaches,
                              Candidate* found) {
    const int query = thread_in_grid();
    NearestInChunk nearest{{problem, query, wants_rival != 0}, least_reaches};
    scan_chunk(problem, query, chunk_rows, nearest);
    if (query >= problem.queries.n_rows) return;
    found += 2 * (blockIdx.y * problem.queries.n_rows + query);
    found[0] = nearest.best;
    found[1] = nearest.rival;
}

ROW_KERNEL merge_chunks(Problem problem, int n_chunks, int wants_rival, const Candidate* found,
                        double* distances, long long* rows) {
    const int query = thread_in_grid();
    if (query >= problem.queries.n_rows) return;
    NearestTwo nearest{problem, query, wants_rival != 0};
    for (int index = 0; index < 2 * n_chunks; ++index) {
        const Candidate candidate = found[2 * (index / 2 * problem.queries.n_rows + query) + index % 2];
        if (candidate.row >= 0) nearest.offer(candidate);
    }
    distances[2 * query] = nearest.best.measured(problem, query);
    distances[2 * query + 1] = nearest.rival.measured(problem, query);
    rows[2 * query] = nearest.best.row;
    rows[2 * query + 1] = nearest.rival.row;
}

struct Ball {
    const Problem& problem;
    const int query;
    const double radius;
    const Word reach = key_of(problem, radius);

    INLINE bool holds(Candidate candidate) const {
        return candidate.high < reach || candidate.measured(problem, query) <= radius;
    }
};

// Adds up a run of rows for one column before it touches memory. Negative weights wrap to the right sum.
struct Counter : Ball {
    const unsigned long long* weights;
    unsigned long long* counts;
    const int n_columns;
    int column = 0;
    unsigned long long run = 0;

    INLINE void flush() {
        if (run) atomicAdd(&counts[(long long)query * n_columns + column], run);
        run = 0;
    }

    INLINE void collect(const Tile& tile, Marks marks) {
        for (; marks; marks &= marks - 1) {
            const Candidate candidate = tile.first_of(marks);
            if (!holds(candidate)) continue;
            if (n_columns > 1 && candidate.label != column) {
                flush();
                column = candidate.label;
            }
            run += weights[candidate.row];
        }
    }
};

SCAN_KERNEL count_in_chunks(Problem problem, int chunk_rows, double radius, const unsigned long long* weights,
                            int n_columns, unsigned long long* counts) {
    const int query = thread_in_grid();
    Counter counter{{problem, query, radius}, weights, counts, n_columns};
    scan_chunk(problem, query, chunk_rows, counter);
    counter.flush();
}

struct Lister : Ball {
    int* rows;
    long long cursor, end;

    INLINE void collect(const Tile& tile, Marks marks) {
        for (; marks; marks &= marks - 1) {
            const Candidate candidate = tile.first_of(marks);
            if (!holds(candidate)) continue;
            if (cursor < end) rows[cursor] = candidate.row;
            ++cursor;
        }
    }
};

// Each query and chunk lists its rows between two `offsets`, and leaves their number in `lengths`.
// With every offset 0 it only counts.
SCAN_KERNEL list_in_chunks(Problem problem, int chunk_rows, double radius, const long long* offsets, int* rows,
                           long long* lengths) {
    const int query = thread_in_grid();
    const bool is_query = query < problem.queries.n_rows;
    const long long slot = is_query ? (long long)query * gridDim.y + blockIdx.y : 0;
    Lister lister{{problem, query, radius}, rows, offsets[slot], offsets[slot + 1]};
    scan_chunk(problem, query, chunk_rows, lister);
    if (is_query) lengths[slot] = lister.cursor - offsets[slot];
}
