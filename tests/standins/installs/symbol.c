// A library that has only a mark by which it is recognised: the symbol SYMBOL, and the string TEXT.
int marked(void) __asm__(SYMBOL);
int marked(void) { return 0; }

#ifdef TEXT
const char text[] = TEXT;
#endif
