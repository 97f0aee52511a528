// OpenMP's side of examples/neighbours.tg, under each way of scheduling a loop.
//   cc -O3 -march=native -fopenmp neighbours.c -o neighbours && ./neighbours DIR NODES EDGES THREADS
// DIR holds starts.bin, neighbours.bin and features.bin, and gets sums.bin.
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { WIDTH = 32, HUGE_PAGE = 2 << 20 };

static FILE *open_in(const char *folder, const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    if (!file) perror(path), exit(1);
    return file;
}

// Aligned and on huge pages, as `tg` gives its own buffers.
static void *allocate(size_t bytes) {
    bytes = (bytes / HUGE_PAGE + 1) * HUGE_PAGE;
    void *memory = aligned_alloc(HUGE_PAGE, bytes);
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

static void *load(const char *folder, const char *name, size_t bytes) {
    FILE *file = open_in(folder, name, "rb");
    void *memory = allocate(bytes);
    if (fread(memory, 1, bytes, file) != bytes) fprintf(stderr, "%s is too short\n", name), exit(1);
    fclose(file);
    return memory;
}

int main(int argc, char **argv) {
    if (argc != 5) return fprintf(stderr, "usage: neighbours DIR NODES EDGES THREADS\n"), 2;
    size_t nodes = atol(argv[2]), edges = atol(argv[3]), bytes = nodes * WIDTH * sizeof(float);
    omp_set_num_threads(atoi(argv[4]));
    const int32_t *starts = load(argv[1], "starts.bin", (nodes + 1) * 4);
    const int32_t *neighbours = load(argv[1], "neighbours.bin", edges * 4);
    const float *features = load(argv[1], "features.bin", bytes);
    float *sums = allocate(bytes);

    const struct {
        const char *name;
        omp_sched_t kind;
        int chunk;
    } schedules[] = {
        {"static", omp_sched_static, 0},
        {"dynamic,64", omp_sched_dynamic, 64},
        {"dynamic,1024", omp_sched_dynamic, 1024},
        {"guided", omp_sched_guided, 1},
    };
    for (size_t at = 0; at < sizeof schedules / sizeof *schedules; at++) {
        omp_set_schedule(schedules[at].kind, schedules[at].chunk);
        double best = 1e9;
        for (double end = omp_get_wtime() + 1, start; (start = omp_get_wtime()) < end;) {
#pragma omp parallel for schedule(runtime)
            for (size_t i = 0; i < nodes; i++) {
                float sum[WIDTH] = {0};
                for (int32_t e = starts[i]; e < starts[i + 1]; e++) {
                    const float *row = features + (size_t)neighbours[e] * WIDTH;
#pragma omp simd
                    for (int c = 0; c < WIDTH; c++) sum[c] += row[c];
                }
                for (int c = 0; c < WIDTH; c++) sums[i * WIDTH + c] = sum[c];
            }
            double time = omp_get_wtime() - start;
            if (time < best) best = time;
        }
        printf("{\"schedule\": \"%s\", \"min_ms\": %.4f}\n", schedules[at].name, best * 1e3);
    }
    FILE *file = open_in(argv[1], "sums.bin", "wb");
    return fwrite(sums, 1, bytes, file) != bytes || fclose(file);
}
