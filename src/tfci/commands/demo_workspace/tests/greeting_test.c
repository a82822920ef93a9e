#include <stdio.h>
#include <string.h>

const char* greeting(void);

int main(void) {
  if (strncmp(greeting(), "Hello", 5) == 0) return 0;
  printf("expected a greeting that starts with Hello, and got: %s\n", greeting());
  return 1;
}
