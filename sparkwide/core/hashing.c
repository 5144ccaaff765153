// Hashes texts with XXH64, as Yann Collet's specification of xxHash defines it. Stored keys depend on these hashes.

#include <stdint.h>
#include <string.h>

static const uint64_t PRIME_1 = 0x9E3779B185EBCA87, PRIME_2 = 0xC2B2AE3D27D4EB4F, PRIME_3 = 0x165667B19E3779F9,
                      PRIME_4 = 0x85EBCA77C2B2AE63, PRIME_5 = 0x27D4EB2F165667C5;

static uint64_t rotated(uint64_t bits, int by) { return bits << by | bits >> (64 - by); }

// Reads a number at any alignment. Like Arrow's buffers, it assumes a little-endian machine.
static uint64_t word_at(const uint8_t *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

static uint64_t absorbed(uint64_t state, uint64_t word) { return rotated(state + word * PRIME_2, 31) * PRIME_1; }

static uint64_t hash_of_stripes(const uint8_t *bytes, int64_t stripes, uint64_t seed) {
    uint64_t lanes[4] = {seed + PRIME_1 + PRIME_2, seed + PRIME_2, seed, seed - PRIME_1};
    for (int64_t word = 0; word < 4 * stripes; word++) {
        lanes[word % 4] = absorbed(lanes[word % 4], word_at(bytes + 8 * word, 8));
    }
    uint64_t hash = rotated(lanes[0], 1) + rotated(lanes[1], 7) + rotated(lanes[2], 12) + rotated(lanes[3], 18);
    for (int lane = 0; lane < 4; lane++) {
        hash = (hash ^ absorbed(0, lanes[lane])) * PRIME_1 + PRIME_4;
    }
    return hash;
}

static uint64_t xxh64(const uint8_t *bytes, int64_t length, uint64_t seed) {
    uint64_t hash = (length < 32 ? seed + PRIME_5 : hash_of_stripes(bytes, length / 32, seed)) + length;
    int64_t at = length / 32 * 32;
    for (; at + 8 <= length; at += 8) {
        hash = rotated(hash ^ absorbed(0, word_at(bytes + at, 8)), 27) * PRIME_1 + PRIME_4;
    }
    if (at + 4 <= length) {
        hash = rotated(hash ^ word_at(bytes + at, 4) * PRIME_1, 23) * PRIME_2 + PRIME_3;
        at += 4;
    }
    for (; at < length; at++) {
        hash = rotated(hash ^ bytes[at] * PRIME_5, 11) * PRIME_1;
    }
    hash = (hash ^ hash >> 33) * PRIME_2;
    hash = (hash ^ hash >> 29) * PRIME_3;
    return hash ^ hash >> 32;
}

// Text i is the bytes from offsets[i] to offsets[i + 1], as in an Arrow array.
void hash_texts(const int32_t *offsets, const uint8_t *bytes, int64_t count, uint64_t seed, uint64_t *hashes) {
    for (int64_t i = 0; i < count; i++) {
        hashes[i] = xxh64(bytes + offsets[i], offsets[i + 1] - offsets[i], seed);
    }
}
