// Preloaded, it shows Rust code the device files of WSL2: /dev/dxg, and no amdkfd driver.
// AMD's runtimes do not call statx, so they still find the simulated driver.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/stat.h>

int statx(int dir, const char *path, int flags, unsigned mask, struct statx *out) {
    __typeof__(&statx) next = dlsym(RTLD_NEXT, "statx");
    const char *volatile asked = path;  // Rust passes null once, to see whether statx exists
    if (asked && strcmp(asked, "/dev/dxg") == 0) asked = "/dev/null";
    if (asked && strstr(asked, "/kfd")) asked = "/nonexistent";
    return next(dir, asked, flags, mask, out);
}
