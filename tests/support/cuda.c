/* In place of NVIDIA's libraries: an A100 that runs no kernel, and whose memory reads as zero. */
#include <stdlib.h>
#include <string.h>

enum { TO_HOST = 2, NO_MEMORY = 2 };
size_t copied[5]; /* Bytes, by cudaMemcpyKind. */

int cudaMalloc(void **place, size_t size) {
  return getenv("GPU_IS_FULL") && size > 1 << 22 ? NO_MEMORY : posix_memalign(place, 256, size);
}
char *cudaGetErrorString(int error) { return error == NO_MEMORY ? "out of memory" : "unknown"; }
int cudaMallocHost(void **place, size_t size) { return cudaMalloc(place, size); }
int cudaFree(void *place) { return free(place), 0; }
int cudaFreeHost(void *place) { return cudaFree(place); }
int cudaMemcpy(void *to, void *from, size_t size, int kind) {
  if (kind == TO_HOST) memset(to, 0, size);
  return copied[kind] += size, 0;
}
int cudaMemcpyAsync(void *to, void *from, size_t size, int kind) {
  return cudaMemcpy(to, from, size, kind);
}
int cudaGetDeviceCount(int *count) { return *count = 1, 0; }
int cudaGetDevice(int *device) { return *device = 0; }
int cudaStreamCreateWithFlags(void **stream) { return *stream = copied, 0; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cudaMemGetInfo(size_t *unused, size_t *total) { return *unused = *total = 40ul << 30, 0; }

/* The start of CUDA 13's cudaDeviceProp. */
struct properties {
  char names[288];
  size_t memory, shared_memory;
  int registers, warp;
  size_t pitch;
  int threads, block[3], grid[3];
  size_t constant_memory;
  int major, minor;
  size_t alignments[2];
  int processors;
};
int cudaGetDeviceProperties(struct properties *device) {
  *device = (struct properties){"A100", 40ul << 30, 48 << 10, 1 << 16, 32, 1 << 30, 1024,
                                {1024, 1024, 64}, {1 << 30, 65535, 65535}, 1 << 16, 8, 0, {512, 32}, 108};
  return 0;
}
int cudnnCreate(void **handle) { return *handle = copied, 0; }
