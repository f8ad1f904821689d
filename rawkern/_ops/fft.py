"""Fourier transforms."""

from rawkern._ops.op import Op
from rawkern._plan.fft.bluestein import plan_chirp
from rawkern._plan.fft.filtering import plan_overlap_save
from rawkern._plan.fft.plan import plan_fft
from rawkern._plan.fft.unfolding import plan_hartley, plan_unfold

FFT = Op("fft", plan_fft, takes_complex=True)
UNFOLD = Op("fft", plan_unfold, takes_complex=True)
HARTLEY = Op("fft", plan_hartley, writes=(0,))
CHIRP = Op("chirp", plan_chirp)
OVERLAP_SAVE = Op("overlap_save", plan_overlap_save)
