// Modules and kernel launches. A module has whichever kernel is asked of it.
#include "hip.h"

enum { MAX_WORKGROUP = 1024 };

int hipModuleLoadData(const void **module, const void *code) {
    ENTER(hipModuleLoadData, WORD(module), 0, WORD(code));
    return *module = code, 0;
}

int hipModuleGetFunction(const char **kernel, const void *module, const char *symbol) {
    ENTER(hipModuleGetFunction, WORD(kernel), 0, WORD(module), WORD(symbol));
    static struct known { struct known *next; const void *module; char symbol[]; } *all;
    struct known *known = all;
    while (known && (known->module != module || strcmp(known->symbol, symbol) != 0)) known = known->next;
    if (!known) {
        known = malloc(sizeof *known + strlen(symbol) + 1);
        known->next = all, known->module = module, all = known;
        strcpy(known->symbol, symbol);
        if (standin_tool.kernel_loaded) standin_tool.kernel_loaded(WORD(module), symbol, WORD(known->symbol));
    }
    return *kernel = known->symbol, 0;
}

THROUGH_TABLE(308, hipModuleLaunchKernel,
              (const char *kernel, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth,
               unsigned lds_bytes, void *stream, void *arguments, void *extra),
              (kernel, x, y, z, width, height, depth, lds_bytes, stream, arguments, extra)) {
    ENTER(hipModuleLaunchKernel, WORD(kernel), PAIR(x, y), PAIR(z, width), PAIR(height, depth), lds_bytes, WORD(stream),
          WORD(arguments), 0, WORD(extra));
    if (!kernel) return fail(INVALID_HANDLE);
    if (!x || !y || !z || width * height * depth > MAX_WORKGROUP) return fail(INVALID_VALUE);
    return submit(stream, (struct work){KERNEL, kernel, {x, y, z}, {width, height, depth}, .lds_bytes = lds_bytes});
}
