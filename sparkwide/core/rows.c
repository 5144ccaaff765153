// Keeps a copy of a table's rows up to date.

#include <stdint.h>
#include <string.h>

// Copies and marks the rows whose bytes differ. The others are only read, which halves the traffic to memory.
void copy_changed_rows(const char *source, char *copy, int64_t rows, int64_t row_bytes, uint8_t *is_changed) {
    for (int64_t row = 0; row < rows; row++, source += row_bytes, copy += row_bytes) {
        if (memcmp(source, copy, row_bytes)) {
            memcpy(copy, source, row_bytes);
            is_changed[row] = 1;
        }
    }
}
