// Copies the rows of a row group to their places in a chunk of batches.

#include <stdint.h>
#include <string.h>

// A column of 32-bit values. In a chunk it is [steps, size], and each step starts `stride` values after the last.
typedef struct {
    uint32_t *values;
    int64_t stride;
} Column;

// Rows that are neighbours both in the row group and in one batch.
typedef struct {
    int32_t row, step, position, length;
} Run;

enum { RUNS_AT_ONCE = 512, RUNS_AHEAD = 8 };

static void copy_runs(const uint32_t *source, Column target, const Run *runs, int count) {
    for (int i = 0; i < count; i++) {
        Run run = runs[i];
        uint32_t *place = target.values + run.step * target.stride + run.position;
        __builtin_prefetch(source + runs[i + RUNS_AHEAD < count ? i + RUNS_AHEAD : i].row);
        // Copies of a fixed size are inlined, whereas a call of memcpy would take longer than a short run does.
        int32_t k = 0;
        for (; k + 4 <= run.length; k += 4) memcpy(place + k, source + run.row + k, 4 * sizeof *place);
        for (; k < run.length; k++) place[k] = source[run.row + k];
    }
}

// Copies rows[i] of each source to places[i] of its target. A place is `step * size + position`.
//
// Returns 1 if a row or a place is out of range.
int place_rows(const Column *sources, int64_t height, const Column *targets, int64_t steps, int64_t size,
               int64_t columns, const int32_t *rows, const int32_t *places, int64_t count) {
    Run runs[RUNS_AT_ONCE];
    for (int64_t i = 0; i < count;) {
        int found = 0;
        for (; i < count && found < RUNS_AT_ONCE; i += runs[found++].length) {
            int32_t row = rows[i], place = places[i], position = place % size, length = 1;
            while (i + length < count && position + length < size && rows[i + length] == (int64_t)row + length &&
                   places[i + length] == (int64_t)place + length) {
                length++;
            }
            if (row < 0 || row > height - length || place < 0 || place >= steps * size) return 1;
            runs[found] = (Run){row, place / size, position, length};
        }
        for (int64_t column = 0; column < columns; column++) {
            copy_runs(sources[column].values, targets[column], runs, found);
        }
    }
    return 0;
}
