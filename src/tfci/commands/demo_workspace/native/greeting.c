const char* greeting(void) { return "Hello from a library outside the wheel"; }
