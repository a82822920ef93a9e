#include "tensorflow/c/c_api.h"

int main(void) {
  TF_Status* status = TF_NewStatus();
  TF_FinishOperation(TF_NewOperation(TF_NewGraph(), "NoSuchOperation", "name"), status);
  return TF_GetCode(status) == TF_NOT_FOUND ? 0 : 1;
}
