#include "engine.h"
#include "engine/backward.cuh"
#include "engine/forward.cuh"

namespace fastrnn::cuda {

template <class S>
void run_forward(Job& job, const ForwardCall<S>& call, const Context& context) {
  Forward<S>(job, call, context).run();
}

template <class S>
void run_backward(const Job& job, const BackwardCall<S>& call, const Context& context) {
  Backward<S>(job, call, context).run();
}

template void run_forward(Job&, const ForwardCall<FASTRNN_TYPE>&, const Context&);
template void run_backward(const Job&, const BackwardCall<FASTRNN_TYPE>&, const Context&);

}  // namespace fastrnn::cuda
