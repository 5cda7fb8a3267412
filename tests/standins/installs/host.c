// A program that opens the example `plugin`, and has it time no work.
#include <dlfcn.h>
#include <stdint.h>

static void no_work(void) {}

int main(int count, char **arguments) {
    void *plugin = dlopen(arguments[count - 1], RTLD_NOW);
    uint64_t (*gpu_ns_of)(void (*)(void)) = dlsym(plugin, "gpu_ns_of");
    return gpu_ns_of(no_work);
}
