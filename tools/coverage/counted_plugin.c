/* Stands for a plugin: it hides every symbol but this one. */
__attribute__((visibility("default"))) int TandemPlugin(void) { return 0; }
