// Preloaded over the real HIP: holds up HSA's handler thread each time that it is about to read a
// signal, as a busy machine may.
#define _GNU_SOURCE
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int64_t hsa_signal_load_relaxed(int64_t *signal) {
    char thread[16];
    prctl(PR_GET_NAME, thread);
    if (strcmp(thread, "launcher") != 0) usleep(100);
    return __atomic_load_n(signal + 1, __ATOMIC_RELAXED);
}
