// One kernel of each family and link. `make compile-cuda` compiles them for more architectures than
// CI has time to build in full.
#include "kernels/backward_lane.cuh"
#include "kernels/forward_lane.cuh"
#include "kernels/persistent.cuh"
#include "kernels/scalar_product.cuh"
#include "kernels/stepwise.cuh"
#include "kernels/tensor_product.cuh"

namespace fastrnn::cuda {

template <template <class, Link, int, int> class Product, class Lane, Link kLink, int kWidth,
          int kBlocks>
constexpr auto kPersistent = run_persistent<Lane, Product<Lane, kLink, kWidth, kBlocks>>;

// Taking a kernel's address instantiates it.
template <class... Kernels>
void keep(Kernels...);

void instantiate() {
  keep(kPersistent<ScalarProduct, ForwardLane<float, Form::elman>, Link::block, 128, 1>,
       kPersistent<ScalarProduct, BackwardLane<Half, Form::gru>, Link::cluster, 256, 8>,
       kPersistent<TensorProduct, BackwardLane<BFloat16, Form::elman>, Link::block, 128, 1>,
       kPersistent<TensorProduct, ForwardLane<Half, Form::lstm>, Link::cluster, 128, 2>,
       kPersistent<TensorProduct, ForwardLane<float, Form::gru>, Link::l2, 256, 8>,
       run_one_step<ForwardLane<double, Form::projected_lstm>>);
}

}  // namespace fastrnn::cuda
