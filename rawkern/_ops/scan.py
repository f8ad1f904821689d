"""Running sums and products."""

from rawkern._ops.op import Op
from rawkern._plan.scan.plan import plan_scan, plan_scan_in_place

SCAN = Op("scan", plan_scan, takes_complex=True)
SCAN_IN_PLACE = Op("scan_in_place", plan_scan_in_place, writes=(0,), takes_complex=True)
