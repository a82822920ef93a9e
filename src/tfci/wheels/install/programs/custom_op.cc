// An op that doubles each number, written against the headers that a TensorFlow wheel ships.

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf = tensorflow;

class DoubleOp : public tf::OpKernel {
 public:
  using tf::OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    const tf::Tensor& numbers = context->input(0);
    tf::Tensor* doubled = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, numbers.shape(), &doubled));
    doubled->flat<int32_t>() = numbers.flat<int32_t>() * 2;
  }
};

REGISTER_OP("TfciDouble")
    .Input("numbers: int32")
    .Output("doubled: int32")
    .SetShapeFn(tf::shape_inference::UnchangedShape);
REGISTER_KERNEL_BUILDER(Name("TfciDouble").Device(tf::DEVICE_CPU), DoubleOp);
