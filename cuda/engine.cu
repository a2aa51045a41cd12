#include "engine.h"
#include "engine/backward.cuh"
#include "engine/forward.cuh"

namespace fastrnn::cuda {

template <class S>
void Engine<S>::forward(Job& job, const ForwardCall<S>& call, const Steps& steps, Host& host) {
  const Forward<S> forward(job, call, steps, host);
  host.launch([&] { forward.run(); });
}

template <class S>
void Engine<S>::backward(const Job& job, const BackwardCall<S>& call, Host& host) {
  const Backward<S> backward(job, call, host);
  host.launch([&] { backward.run(); });
}

template <class S>
void Engine<S>::copy_weights(const Model& from, const std::vector<WeightArrays>& to, Host& host) {
  Copier<S> copies(host.stream());
  host.launch([&] {
    for (std::size_t i = 0; i < to.size(); ++i) {
      for (int weight = 0; weight < kMostWeights; ++weight) {
        const Array &source = from.layers[i].weights[weight], &target = to[i][weight];
        if (source)
          copies.add_array(target.matrix<S>().data, source.matrix<S>().data, source.shape.count());
      }
    }
    copies.run();
  });
}

template struct Engine<FASTRNN_TYPE>;

}  // namespace fastrnn::cuda
