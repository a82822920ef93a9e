/* A small stand-in for libtensorflow: a graph that holds one placeholder and its shape. */
#ifndef TFCI_DEMO_C_API_H_
#define TFCI_DEMO_C_API_H_

#include <stdint.h>

typedef enum { TF_OK = 0, TF_INVALID_ARGUMENT = 3, TF_NOT_FOUND = 5 } TF_Code;
typedef enum { TF_FLOAT = 1 } TF_DataType;
typedef struct TF_Status TF_Status;
typedef struct TF_Graph TF_Graph;
typedef struct TF_Operation TF_Operation, TF_OperationDescription;
typedef struct { TF_Operation* oper; int index; } TF_Output;

const char* TF_Version(void);

TF_Status* TF_NewStatus(void);
TF_Code TF_GetCode(const TF_Status* status);
const char* TF_Message(const TF_Status* status);
void TF_DeleteStatus(TF_Status* status);

TF_Graph* TF_NewGraph(void);
void TF_DeleteGraph(TF_Graph* graph);
TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* type, const char* name);
void TF_SetAttrType(TF_OperationDescription* operation, const char* name, TF_DataType type);
TF_Operation* TF_FinishOperation(TF_OperationDescription* operation, TF_Status* status);
void TF_GraphSetTensorShape(TF_Graph*, TF_Output, const int64_t* sizes, int rank, TF_Status*);
void TF_GraphGetTensorShape(TF_Graph*, TF_Output, int64_t* sizes, int rank, TF_Status*);

#endif
