// Runs steps of logistic regression with FTRL. It gathers, differentiates and updates in one go, in the CPU's cache.
//
// sparkwide/models/optimizers/ftrl.py has the formulas. The structures here mirror those of wide.py.

#include <float.h>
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

// Says how an input that has a slope is made from a column of numbers.
typedef struct {
    enum { ONE, NUMBER, SIGNED_LOG, IS_MISSING } kind;
    int32_t column;
    float mean, deviation, limit;
} Input;

typedef struct {
    int64_t size, features, columns, input_count;
    const int32_t *ids;       // [steps, features, size]
    const int32_t *offsets;   // [features]
    const float *numbers;     // [steps, columns, size]
    const Input *inputs;      // [input_count]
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
    float *inputs;  // [input_count, size]
} Step;

// Adding to negative zero changes no number, so that value marks a cell which this step has not touched yet.
static const float UNTOUCHED = -0.0f;

static int is_untouched(const Cell *cell) { return memcmp(&cell->gradient, &UNTOUCHED, sizeof UNTOUCHED) == 0; }

// A step mostly waits for memory, so it asks for each cell this many places before it needs it.
enum { AHEAD = 192 };

static int64_t ahead_of(int64_t at, int64_t count) { return at + AHEAD < count ? at + AHEAD : at; }

// Returns log(1 + x) for x >= 0. Unlike the C library's, it has no branch, so a loop over it uses vector instructions.
static inline float log_of_one_plus(float x) {
    // The sum is 2^exponent times a mantissa between the roots of 1/2 and 2, where the series of artanh converges fast.
    const uint32_t root_of_half = 0x3F3504F3;
    union { float number; uint32_t bits; } sum = {1 + x}, mantissa;
    int32_t exponent = (int32_t)(sum.bits - root_of_half) >> 23;
    mantissa.bits = sum.bits - ((uint32_t)exponent << 23);
    float s = (mantissa.number - 1) / (mantissa.number + 1), t = s * s;
    float series = 2 * s * (1 + t * (1.0f / 3 + t * (1.0f / 5 + t * (1.0f / 7 + t * (1.0f / 9)))));
    float lost_in_the_sum = (x - (sum.number - 1)) / sum.number;
    return series + lost_in_the_sum + exponent * 0.69314718f;
}

static float clipped(float x, float limit) {
    float below = x < limit ? x : limit;
    return below > -limit ? below : -limit;
}

// A missing number is NaN, and is scaled to 0.
static void make_input(Input input, const float *restrict numbers, int64_t rows, float *restrict values) {
    for (int64_t row = 0; row < rows; row++) values[row] = input.kind == ONE ? 1 : numbers[row];
    for (int64_t row = 0; input.kind == IS_MISSING && row < rows; row++) values[row] = isnan(values[row]) ? 1 : 0;
    for (int64_t row = 0; input.kind == SIGNED_LOG && row < rows; row++) {
        values[row] = copysignf(log_of_one_plus(clipped(fabsf(values[row]), FLT_MAX)), values[row]);
    }
    for (int64_t row = 0; (input.kind == NUMBER || input.kind == SIGNED_LOG) && row < rows; row++) {
        float scaled = clipped((values[row] - input.mean) / input.deviation, input.limit);
        values[row] = isnan(numbers[row]) ? 0 : scaled;
    }
}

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
    for (int64_t input = 0; input < all->input_count; input++) {
        float *values = step->inputs + input * all->size, slope = slopes[input].weight;
        make_input(all->inputs[input], step->numbers + all->inputs[input].column * all->size, step->rows, values);
        for (int64_t row = 0; row < step->rows; row++) {
            outputs[row] += slope * values[row];
        }
    }
    return 0;
}

// Turns the outputs into probabilities, and gives the loss's derivative by each. `totals` gets the loss and the weight.
static void differentiate(const Step *step, const Settings *settings, float *outputs, float *errors, float *totals) {
    double loss = 0, weight = 0;
    for (int64_t row = 0; row < step->rows; row++) {
        float logit = outputs[row] + settings->shift, odds = expf(-fabsf(logit));
        outputs[row] = (logit < 0 ? odds : 1) / (1 + odds);
        errors[row] = (outputs[row] - step->labels[row]) * step->weights[row] * settings->gradient_scale;
        loss += ((logit < 0 ? 0 : logit) - logit * step->labels[row] + log_of_one_plus(odds)) * step->weights[row];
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
    for (int64_t input = 0; input < all->input_count; input++) {
        touched = accumulate(slopes + input, dot(step->inputs + input * all->size, errors, step->rows), touched);
    }
    return touched;
}

static void update(Cell *cell, Settings settings) {
    float n = cell->n + cell->gradient * cell->gradient;
    float before = sqrtf(cell->n) / settings.learning_rate, after = sqrtf(n) / settings.learning_rate;
    float z = cell->z + (cell->gradient - (after - before) * cell->weight), divisor = after + 2 * settings.l2;
    *cell = (Cell){divisor == 0 ? 0 : (clipped(z, settings.l1) - z) / divisor, n, z, UNTOUCHED};
}

// Runs the steps from `start` to `stop`, and writes each one's `predictions` and `totals`.
//
// `scratch` has room for a step's errors and inputs. `touched` has room for all its values, or is null if nothing is
// to be learned.
// Returns 1 if an id lies outside the table.
int run_wide_steps(const Batches *all, int64_t start, int64_t stop, const Settings *settings, Cell *table,
                   int64_t height, Cell *slopes, float *scratch, Cell **touched, float *predictions, float *totals) {
    for (int64_t at = start; at < stop; at++, predictions += all->size, totals += 2) {
        Step step = {
            .rows = all->row_counts[at],
            .first_item = all->item_bounds[at],
            .end_of_items = all->item_bounds[at + 1],
            .ids = all->ids + at * all->features * all->size,
            .numbers = all->numbers + at * all->columns * all->size,
            .labels = all->labels + at * all->size,
            .weights = all->weights + at * all->size,
            .inputs = scratch + all->size,
        };
        float *errors = scratch;
        if (forward(all, &step, table, height, slopes, predictions)) return 1;
        differentiate(&step, settings, predictions, errors, totals);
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
