// Maps 64-bit keys to ids, and finds the unique ids of a batch.

#include <stdint.h>

// A hash table with linear probing has 2^bits slots, of which at least half are free. A free slot's id is negative.
typedef struct __attribute__((packed)) {
    uint64_t key;
    int32_t id;
} Slot;

enum { KEYS_AHEAD = 16, IDS_AHEAD = 192 };

static uint64_t first_slot(uint64_t key, int64_t bits) { return key * 0x9E3779B97F4A7C15 >> (64 - bits); }

// Returns the slot that holds the key, or else the free slot in which it belongs.
static uint64_t slot_of(const Slot *slots, int64_t bits, uint64_t key) {
    uint64_t at = first_slot(key, bits);
    while (slots[at].key != key && slots[at].id >= 0) {
        at = (at + 1) & ((UINT64_C(1) << bits) - 1);
    }
    return at;
}

void insert_keys(Slot *slots, int64_t bits, const uint64_t *keys, const int32_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        slots[slot_of(slots, bits, keys[i])] = (Slot){keys[i], ids[i]};
    }
}

void find_keys(const Slot *slots, int64_t bits, const uint64_t *keys, int64_t count, int64_t unknown, int32_t *ids) {
    for (int64_t i = 0; i < count; i++) {
        if (i + KEYS_AHEAD < count) {
            __builtin_prefetch(slots + first_slot(keys[i + KEYS_AHEAD], bits));
        }
        int32_t id = slots[slot_of(slots, bits, keys[i])].id;
        ids[i] = id < 0 ? (int32_t)unknown : id;
    }
}

// Lists the unique ids of each step, which has the ids from bounds[step] to bounds[step + 1].
//
// A step's counts[step] unique ids start at unique[bounds[step]], and each id is replaced by its position among them.
// `marks` has a cell for each of the `height` possible ids, and `first` one for each id of the longest step. Neither
// needs clearing. Returns 1 if an id is out of range.
//
// One pass would do, but there each write's address would wait for a read from `marks`, and so would all later reads.
int find_unique(int32_t *all_ids, const int64_t *bounds, int64_t steps, uint32_t *marks, int64_t height,
                uint32_t *first, int32_t *unique, int64_t *counts) {
    for (int64_t step = 0; step < steps; step++) {
        int32_t *ids = all_ids + bounds[step], *found = unique + bounds[step], count = 0;
        int64_t length = bounds[step + 1] - bounds[step];
        for (int64_t i = length - 1; i >= 0; i--) {
            if ((uint32_t)ids[i] >= height) {
                return 1;
            }
            __builtin_prefetch(marks + ids[i >= IDS_AHEAD ? i - IDS_AHEAD : i], 1);
            marks[ids[i]] = (uint32_t)i;
        }
        for (int64_t i = 0; i < length; i++) {
            first[i] = marks[ids[i]];
        }
        for (int64_t i = 0; i < length; i++) {
            // Whether an id is new cannot be predicted, so this is written without a branch.
            found[count] = ids[i];
            ids[i] = count;
            count += first[i] == i;
        }
        for (int64_t i = 0; i < length; i++) {
            ids[i] = ids[first[i]];
        }
        counts[step] = count;
    }
    return 0;
}
