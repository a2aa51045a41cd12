// One kernel of each family and link. `make compile-cuda` compiles them for more architectures than
// CI has time to build in full.
#include "bulk/kernel.cuh"
#include "kernels/persistent.cuh"
#include "kernels/stepwise.cuh"

namespace fastrnn::cuda {

// Taking a kernel's address instantiates it.
template <class... Kernels>
void keep(Kernels...);

void instantiate() {
  keep(run_persistent<float, Form::elman, Pass::plain, Family::scalar, Link::block, 128, 1>,
       run_persistent<Half, Form::gru, Pass::backward, Family::scalar, Link::cluster, 256, 8>,
       run_persistent<BFloat16, Form::elman, Pass::backward, Family::tensor, Link::block, 128, 1>,
       run_persistent<Half, Form::lstm, Pass::general, Family::tensor, Link::cluster, 256, 4>,
       run_persistent<float, Form::gru, Pass::general, Family::tensor, Link::l2, 256, 8>,
       run_one_step<LaneOf<double, Form::projected_lstm, Pass::general>>, bulk::multiply_tiles<0>);
}

}  // namespace fastrnn::cuda
