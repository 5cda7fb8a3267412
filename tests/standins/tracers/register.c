// The symbol by which a runtime is known to link rocprofiler-register. bridge.c does the work.
int rocprofiler_register_library_api_table(void) { return 0; }
