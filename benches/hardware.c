// The loops with which hardware.py finds a machine's limits.

#if defined(__AVX512F__)
#define WIDTH 64
#elif defined(__AVX__)
#define WIDTH 32
#else
#define WIDTH 16
#endif

typedef float Floats __attribute__((vector_size(WIDTH)));
typedef int Line __attribute__((vector_size(WIDTH), aligned(1)));

// Enough to hide the latency of every multiplier.
#define CHAINS (WIDTH == 32 ? 12 : 24)

static volatile int sink;

// Reads `bytes` as so many streams side by side, and returns how many it read.
int read_all(const char *data, int bytes, int streams) {
    const int length = bytes / streams / 256 * 256;
    Line total = {0};
    for (int at = 0; at < length; at += 256)
        for (int stream = 0; stream < streams; stream++)
            for (int part = 0; part < 256; part += WIDTH)
                total |= *(const Line *)(data + stream * length + at + part);
    for (int lane = 0; lane < WIDTH / 4; lane++) sink |= total[lane];
    return length * streams;
}

// Returns the floating-point operations of each turn.
int multiply_add(int turns) {
    Floats sums[CHAINS], factor = (Floats){0} + (float)(sink + 1);
    for (int i = 0; i < CHAINS; i++) sums[i] = factor + (float)i;
    factor /= factor + 1;
    for (int turn = 0; turn < turns; turn++)
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < CHAINS; i++)
        for (int lane = 0; lane < WIDTH / 4; lane++) sink |= (int)sums[i][lane];
    return 2 * CHAINS * WIDTH / 4;
}
