// y = (softmax(x) - onehot(label)) * weight along each row: the gradient of cross-entropy. The loss comes with it.
//
// Algorithm: softmax in registers, in a block or across a cluster.
//
// x is read once and y written once. A thread stores only where it has loaded, so y may be x itself. The label
// `ignored` gives zeros, and any other that is no class gives NaN.
//
// Constants: Label, LABEL_RANK, BLOCKS, CLUSTER, and those of held_softmax.
#include "norm/held_softmax.cuh"

using Real = compute_type<Element>;
// Where a row's label and weight lie.
struct Sources { Index label, weight; };

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) __cluster_dims__(CLUSTER)
cross_entropy_gradient(const Element* x, Element* y, OffsetCalc offset_calc, Index rows, int32 count, Index stride_x,
                       Index stride_y, const Label* labels, const Real* weights, Real* losses, LabelCalc label_calc,
                       int64 ignored) {
    const Index row = min(Index(blockIdx.x / CLUSTER) * (THREADS / LANES) + Index(threadIdx.x / LANES), rows - 1);
    Sources sources;
    locate<LABEL_RANK>(row, label_calc, sources);
    const int64 label = read(labels, sources.label);
    const int32 place = label == ignored ? IGNORED : uint64(label) < uint64(count) ? label : NO_CLASS;
    const Labelled<Real> labelled = {place, weights[sources.weight], losses + row};
    held_softmax<CLUSTER, false, true>(x, y, offset_calc, rows, count, stride_x, stride_y, labelled);
}
