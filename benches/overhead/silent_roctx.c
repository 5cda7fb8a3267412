// A roctx library whose calls do nothing, so that only our own cost is measured.
void roctxMarkA(const char *label) {}
int roctxRangePushA(const char *label) { return 0; }
int roctxRangePop(void) { return 0; }
unsigned long roctxRangeStartA(const char *label) { return 1; }
void roctxRangeStop(unsigned long id) {}
int roctxProfilerPause(unsigned long thread) { return 0; }
int roctxProfilerResume(unsigned long thread) { return 0; }
