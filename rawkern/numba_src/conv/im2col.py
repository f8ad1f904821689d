"""TMA's im2col mode (sm_90), for a tensor map of channels, columns, rows and images."""

from rawkern.numba_src.lib.base import ptx

# Loads a box with one row for each window, from the one whose corner is (x, y) of `image` on through the
# map's rows and images. A row holds the channels of the pixel (dx, dy) past its corner, or zeros for padding.
tma_load_pixels = ptx(
    "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
    " [$target], [$map, {$channel, $x, $y, $image}], [$barrier], {$dx, $dy};",
    target="r",
    map="l",
    channel="r",
    x="r",
    y="r",
    image="r",
    barrier="r",
    dx="h",
    dy="h",
)
