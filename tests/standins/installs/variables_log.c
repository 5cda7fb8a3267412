// Preloaded, it prints each variable that the program's own code reads on a thread of the crate's.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

char *getenv(const char *name) {
    char thread[16];
    Dl_info info;
    struct link_map *caller;
    prctl(PR_GET_NAME, thread);
    if (strncmp(thread, "gpu-", 4) == 0 &&
        dladdr1(__builtin_return_address(0), &info, (void **)&caller, RTLD_DL_LINKMAP) &&
        !caller->l_prev) {
        dprintf(2, "read on our thread: %s\n", name);
    }
    return ((__typeof__(&getenv))dlsym(RTLD_NEXT, "getenv"))(name);
}
