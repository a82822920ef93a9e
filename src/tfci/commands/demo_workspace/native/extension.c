/* Declares the little of Python's stable ABI that it uses, so the demo needs no Python headers. */
#include <stddef.h>

typedef struct {
  const char* name;
  void* (*function)(void* self, void* arguments);
  int flags;
  const char* doc;
} PyMethodDef;

typedef struct {
  struct { ptrdiff_t references; void *type, *init; ptrdiff_t index; void* copy; } base;
  const char *name, *doc;
  ptrdiff_t size;
  PyMethodDef* methods;
  void *slots, *traverse, *clear, *free;
} PyModuleDef;

enum { METH_NOARGS = 4, PYTHON_ABI_VERSION = 3 };

void* PyModule_Create2(PyModuleDef* module, int abi_version);
void* PyUnicode_FromString(const char* text);
const char* greeting(void);

static void* greet(void* self, void* arguments) { return PyUnicode_FromString(greeting()); }

static PyMethodDef methods[] = {{"greeting", greet, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef module = {{1}, "_native", NULL, -1, methods};

void* PyInit__native(void) { return PyModule_Create2(&module, PYTHON_ABI_VERSION); }
