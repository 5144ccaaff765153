// Runs steps of logistic regression with FTRL. It gathers, differentiates and updates in one go, in the CPU's cache.
//
// sparkwide/models/optimizers/ftrl.py has the formulas. The structures here mirror those of wide.py.

#include <math.h>
#include <stdint.h>
#include <string.h>

// A weight lies beside its slots and its gradient, so that a step fetches one cache line for it.
typedef struct {
    float weight, n, z, gradient;
} Cell;

typedef struct {
    float learning_rate, l1, l2;
    float gradient_scale, loss_scale, shift;
} Settings;

typedef struct {
    int64_t size, features, columns;
    const int32_t *ids;       // [steps, features, size]
    const int32_t *offsets;   // [features]
    const float *numbers;     // [steps, columns, size]
    const float *labels;      // [steps, size]
    const float *weights;     // [steps, size]
    const int32_t *row_counts;  // [steps]
    const int64_t *item_bounds;  // [steps + 1]
    const int32_t *item_ids, *item_rows;
    const float *item_values;
} Batches;

// One step's part of the batches.
typedef struct {
    int64_t rows, first_item, end_of_items;
    const int32_t *ids;
    const float *numbers, *labels, *weights;
} Step;

// Adding to negative zero changes no number, so that value marks a cell which this step has not touched yet.
static const float UNTOUCHED = -0.0f;

static int is_untouched(const Cell *cell) { return memcmp(&cell->gradient, &UNTOUCHED, sizeof UNTOUCHED) == 0; }

// A step mostly waits for memory, so it asks for each cell this many places before it needs it.
enum { AHEAD = 192 };

static int64_t ahead_of(int64_t at, int64_t count) { return at + AHEAD < count ? at + AHEAD : at; }

// Returns 1 if an id lies outside the table.
static int forward(const Batches *all, const Step *step, const Cell *table, int64_t height, const Cell *slopes,
                   float *restrict outputs) {
    memset(outputs, 0, all->size * sizeof *outputs);
    for (int64_t feature = 0; feature < all->features; feature++) {
        const int32_t *ids = step->ids + feature * all->size;
        const Cell *cells = table + all->offsets[feature];
        for (int64_t row = 0, room = height - all->offsets[feature]; row < step->rows; row++) {
            if ((uint32_t)ids[row] >= room) return 1;
            __builtin_prefetch(cells + ids[ahead_of(row, step->rows)]);
            outputs[row] += cells[ids[row]].weight;
        }
    }
    for (int64_t item = step->first_item; item < step->end_of_items; item++) {
        if ((uint32_t)all->item_ids[item] >= height) return 1;
        outputs[all->item_rows[item]] += table[all->item_ids[item]].weight * all->item_values[item];
    }
    for (int64_t column = 0; column < all->columns; column++) {
        const float *numbers = step->numbers + column * all->size, slope = slopes[column].weight;
        for (int64_t row = 0; row < step->rows; row++) {
            outputs[row] += slope * numbers[row];
        }
    }
    return 0;
}

// Turns the outputs into probabilities, and gives the loss's derivative by each. `totals` gets the loss and the weight.
static void judge(const Step *step, const Settings *settings, float *outputs, float *errors, float *totals) {
    double loss = 0, weight = 0;
    for (int64_t row = 0; row < step->rows; row++) {
        float logit = outputs[row] + settings->shift, odds = expf(-fabsf(logit));
        outputs[row] = (logit < 0 ? odds : 1) / (1 + odds);
        errors[row] = (outputs[row] - step->labels[row]) * step->weights[row] * settings->gradient_scale;
        loss += ((logit < 0 ? 0 : logit) - logit * step->labels[row] + log1pf(odds)) * step->weights[row];
        weight += step->weights[row];
    }
    totals[0] = (float)loss * settings->loss_scale;
    totals[1] = (float)weight;
}

// Adds to a cell's gradient, and lists the cell if it is new. That cannot be predicted, so there is no branch.
static Cell **accumulate(Cell *cell, float gradient, Cell **end_of_touched) {
    *end_of_touched = cell;
    end_of_touched += is_untouched(cell);
    cell->gradient += gradient + 0.0f;
    return end_of_touched;
}

static float dot(const float *a, const float *b, int64_t count) {
    float lanes[8] = {0}, total = 0;  // Separate sums let the compiler use vector instructions.
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        for (int lane = 0; lane < 8; lane++) lanes[lane] += a[i + lane] * b[i + lane];
    }
    for (; i < count; i++) total += a[i] * b[i];
    for (int lane = 0; lane < 8; lane++) total += lanes[lane];
    return total;
}

// Returns the end of the list of the cells that have a gradient.
static Cell **backward(const Batches *all, const Step *step, Cell *table, Cell *slopes, const float *errors,
                       Cell **touched) {
    for (int64_t feature = 0; feature < all->features; feature++) {
        const int32_t *ids = step->ids + feature * all->size;
        Cell *cells = table + all->offsets[feature];
        for (int64_t row = 0; row < step->rows; row++) {
            __builtin_prefetch(cells + ids[ahead_of(row, step->rows)]);
            touched = accumulate(cells + ids[row], errors[row], touched);
        }
    }
    for (int64_t item = step->first_item; item < step->end_of_items; item++) {
        touched = accumulate(table + all->item_ids[item], errors[all->item_rows[item]] * all->item_values[item], touched);
    }
    for (int64_t column = 0; column < all->columns; column++) {
        touched = accumulate(slopes + column, dot(step->numbers + column * all->size, errors, step->rows), touched);
    }
    return touched;
}

static void update(Cell *cell, Settings settings) {
    float n = cell->n + cell->gradient * cell->gradient;
    float before = sqrtf(cell->n) / settings.learning_rate, after = sqrtf(n) / settings.learning_rate;
    float z = cell->z + (cell->gradient - (after - before) * cell->weight), divisor = after + 2 * settings.l2;
    float clipped = z < -settings.l1 ? -settings.l1 : z > settings.l1 ? settings.l1 : z;
    *cell = (Cell){divisor == 0 ? 0 : (clipped - z) / divisor, n, z, UNTOUCHED};
}

// Runs the steps from `start` to `stop`, and writes each one's `predictions` and `totals`.
//
// `errors` has room for a step's rows. `touched` has room for all its values, or is null if nothing is to be learned.
// Returns 1 if an id lies outside the table.
int run_wide_steps(const Batches *all, int64_t start, int64_t stop, const Settings *settings, Cell *table,
                   int64_t height, Cell *slopes, float *errors, Cell **touched, float *predictions, float *totals) {
    for (int64_t at = start; at < stop; at++, predictions += all->size, totals += 2) {
        Step step = {
            .rows = all->row_counts[at],
            .first_item = all->item_bounds[at],
            .end_of_items = all->item_bounds[at + 1],
            .ids = all->ids + at * all->features * all->size,
            .numbers = all->numbers + at * all->columns * all->size,
            .labels = all->labels + at * all->size,
            .weights = all->weights + at * all->size,
        };
        if (forward(all, &step, table, height, slopes, predictions)) return 1;
        judge(&step, settings, predictions, errors, totals);
        if (touched) {
            int64_t count = backward(all, &step, table, slopes, errors, touched) - touched;
            for (int64_t i = 0; i < count; i++) {
                __builtin_prefetch(touched[ahead_of(i, count)]);
                update(touched[i], *settings);
            }
        }
    }
    return 0;
}
