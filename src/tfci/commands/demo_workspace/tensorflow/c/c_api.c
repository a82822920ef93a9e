#include "tensorflow/c/c_api.h"

#include <stdlib.h>
#include <string.h>

enum { HIGHEST_RANK = 8 };

struct TF_Status { TF_Code code; };
struct TF_Operation { const char* kind; TF_DataType type; int rank; int64_t sizes[HIGHEST_RANK]; };
struct TF_Graph { TF_Operation only; };

const char* TF_Version(void) { return "1.0.0"; }

TF_Status* TF_NewStatus(void) { return calloc(1, sizeof(TF_Status)); }
TF_Code TF_GetCode(const TF_Status* status) { return status->code; }
const char* TF_Message(const TF_Status* status) { return status->code ? "not supported" : ""; }
void TF_DeleteStatus(TF_Status* status) { free(status); }

TF_Graph* TF_NewGraph(void) { return calloc(1, sizeof(TF_Graph)); }
void TF_DeleteGraph(TF_Graph* graph) { free(graph); }

TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* type, const char* name) {
  graph->only.kind = type;
  return &graph->only;
}

void TF_SetAttrType(TF_OperationDescription* operation, const char* name, TF_DataType type) {
  operation->type = type;
}

TF_Operation* TF_FinishOperation(TF_OperationDescription* operation, TF_Status* status) {
  status->code = strcmp(operation->kind, "Placeholder") ? TF_NOT_FOUND : TF_OK;
  return status->code ? NULL : operation;
}

void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output, const int64_t* sizes, int rank,
                            TF_Status* status) {
  status->code = rank < 0 || rank > HIGHEST_RANK ? TF_INVALID_ARGUMENT : TF_OK;
  if (status->code) return;
  output.oper->rank = rank;
  memcpy(output.oper->sizes, sizes, rank * sizeof *sizes);
}

void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* sizes, int rank,
                            TF_Status* status) {
  status->code = rank == output.oper->rank ? TF_OK : TF_INVALID_ARGUMENT;
  if (!status->code) memcpy(sizes, output.oper->sizes, rank * sizeof *sizes);
}
