"""Choosing the instructions for each dot, and bringing its operands where those want them."""

from collections.abc import Iterator

from rawkern._core.device import WARP
from rawkern._core.dtypes import FLOAT32, FLOAT64, HALVES
from rawkern._core.spec import VECTOR_BYTES
from rawkern._jit.layout import Plane, Tile, blocked, fragments, patches, size_of
from rawkern._jit.lowering.alignment import Vectors
from rawkern._jit.lowering.draft import Draft
from rawkern._jit.program import WRITES, Product, Statement, Statements, expanded, targets_in, terms_in, walk

WARPGROUP_WARPS = 4
LEAST_COPY_BYTES = 4


def _method(draft: Draft, dot: Statement, product: Product) -> str:
    (rows, columns), (dtype, depth, allows_tf32, *_), device = dot.shape, product, draft.target.device
    is_whole = min(rows, columns) >= 16 and depth >= max(32 // dtype.itemsize, 8)
    if device.arch < 80 or not is_whole or (dtype == FLOAT32 and not allows_tf32):
        return "fma"
    has_warpgroups = device.has_wgmma and draft.threads >= WARPGROUP_WARPS * WARP
    return "wgmma" if has_warpgroups and rows >= 64 and dtype != FLOAT64 else "mma"


def _warp_grid(draft: Draft, dot: Statement, method: str, keeps_rows: bool) -> tuple[int, int]:
    """Warps down and across. With `keeps_rows`, a row stays in one warp for as long as it can."""
    (rows, columns), down, across = dot.shape, 1, 1
    while down * across < draft.threads // WARP:
        if rows > 16 * down and (method == "wgmma" or keeps_rows or rows // down >= columns // across):
            down *= 2
        elif columns > 16 * across:
            across *= 2
        else:
            break
    return down, across


class Products:
    """Plans the dots of a program, and the loads that go straight to shared memory."""

    def __init__(self, draft: Draft, statements: Statements) -> None:
        self._draft, self._statements, self._vectors = draft, statements, Vectors(draft, statements)
        listed = list(walk(statements))
        self._loads = {it.target: it for it in listed if it.op == "load"}
        self._written = {it.array for it in listed if it.op in WRITES}
        self._is_fenced = any(it.op == "barrier" or it.is_ordered for it in listed)
        self._keeps_rows = sum(it.op in ("dot", "reduce") for it in listed) > 1
        self._copies: dict[int, Statement] = {}  # by the load's variable

    def planned(self) -> Statements:
        for load in self._loads.values():
            self._by_tma(load)
        statements = expanded(self._statements, lambda it: self._dot(it) if it.op == "dot" else [it])
        statements = expanded(statements, self._as_planned)
        return expanded(statements, self._with_invariants_hoisted)

    def _as_planned(self, it: Statement) -> list[Statement]:
        """A load as its copy, if it has one, and otherwise without what only TMA needs."""
        if it.op == "trap":
            boxes = (copy for copy in self._copies.values() if copy.op == "box")
            return [it] if it.descriptor in (box.descriptor for box in boxes) else []
        return [self._copies.get(it.target, it._replace(terms=it.terms[:3])) if it.op == "load" else it]

    def _by_tma(self, load: Statement) -> None:
        draft = self._draft
        # Neither the kernel's own stores nor its barriers and atomics are ordered with TMA.
        is_ordered = self._is_fenced or draft.target.may_share(load.array, self._written)
        if load.descriptor not in draft.target.mappable or is_ordered:
            return
        (start, _, column), itemsize = load.terms[3:], draft.itemsize(load)
        is_aligned = all(self._vectors.divides(VECTOR_BYTES // itemsize, it) for it in (start, column))
        is_whole = load.shape[0] >= 8 and load.shape[1] * itemsize >= VECTOR_BYTES
        if is_aligned and is_whole:
            self._share(load._replace(op="box", terms=load.terms[3:]), 1)

    def _by_cp_async(self, variable: int) -> None:
        draft, load = self._draft, self._loads.get(variable)
        if not load or variable in self._copies or draft.target.device.arch < 80 or 1 in load.shape:
            return
        axis, width = self._vectors.widest(load)
        if axis is None or not draft.is_zero(load.terms[2]):
            return
        layout = blocked(load.shape, axis, width, draft.threads)
        width = min(width, layout.run(axis))
        while self._vectors.is_ragged(load, axis, width):
            width //= 2
        if width * draft.itemsize(load) >= LEAST_COPY_BYTES:
            layout = blocked(load.shape, axis, width, draft.threads)
            self._share(load._replace(op="copy", terms=load.terms[:2], layout=layout, width=width), axis)

    def _share(self, copy: Statement, minor: int) -> None:
        self._copies[copy.target] = copy
        self._draft.update(copy.target, tile=Tile(copy.shape, self._draft.itemsize(copy), minor))

    def _dot(self, dot: Statement) -> Iterator[Statement]:
        draft, product = self._draft, dot.product
        assert product
        shapes = (dot.shape[0], product.depth), (product.depth, dot.shape[1])
        method = _method(draft, dot, product)
        if method == "wgmma" and product.dtype == FLOAT32 and not self._are_rounded_by_tma(dot, shapes):
            method = "mma"  # whose operands pass through registers anyway, and are rounded there
        product = product._replace(method=method)  # type: ignore[arg-type]
        down, across = _warp_grid(draft, dot, method, self._keeps_rows)
        if method == "fma":
            draft.update(dot.target, layout=patches(dot.shape, draft.threads))
        else:
            draft.update(dot.target, layout=fragments(dot.shape, down, across, draft.threads))
        operands = []
        for along_k, term, shape in zip((1, 0), dot.terms[1:], shapes, strict=True):
            made = Statement("stage", (draft.unrounded(term, product.dtype),), shape, line=dot.line)
            if along_k and method != "fma" and across == 1 and self._is_in_registers(made, product):
                words = fragments(shape, down, 1, draft.threads)
                made = made._replace(op="pack", target=draft.new(product.dtype, shape, layout=words, width=2))
            elif not self._is_ready(made, product, along_k):
                minor = self._minor(made, product, along_k)
                made = made._replace(target=draft.new_tile(product.dtype, shape, minor))
            if made.target >= 0:
                yield made
            operands.append(draft.value_of(made.target) if made.target >= 0 else made.terms[0])
        yield dot._replace(terms=(dot.terms[0], *operands), product=product)

    def _are_rounded_by_tma(self, dot: Statement, shapes: tuple[Plane, Plane]) -> bool:
        """Have TMA round both operands, if they are its tiles, run along k, and have no other use."""
        draft, terms, boxes = self._draft, terms_in(self._statements), []
        for is_right, (term, shape) in enumerate(zip(dot.terms[1:], shapes, strict=True)):
            read = draft.bare_read(term)
            if not read or read.flipped != is_right or draft.shape_read(read) != shape:
                return False
            box, uses = (
                self._copies.get(read.variable),
                sum(read.variable in draft.variables_of(it) for it in terms),
            )
            if not box or box.op != "box" or draft.variables[box.target].dtype != FLOAT32 or uses > 1:
                return False
            boxes.append(box._replace(rounds=True))
        self._copies |= {it.target: it for it in boxes}
        return True

    def _whole_reads(self, operand: Statement) -> list[int]:
        draft = self._draft
        return [it.variable for it in draft.reads(*operand.terms) if draft.shape_read(it) == operand.shape]

    def _is_in_registers(self, operand: Statement, product: Product) -> bool:
        """Whether a left operand of halves is made of earlier results, as attention's weights are."""
        return product.dtype in HALVES and any(it not in self._loads for it in self._whole_reads(operand))

    def _is_ready(self, operand: Statement, product: Product, along_k: int) -> bool:
        """Have an operand's loads go to shared memory. Returns whether it is then a tile that serves."""
        draft = self._draft
        for loaded in self._whole_reads(operand):
            self._by_cp_async(loaded)
        read = draft.bare_read(operand.terms[0])
        if not read or draft.shape_read(read) != operand.shape:
            return False
        variable = draft.variables[read.variable]
        if not variable.tile or variable.dtype != product.dtype:
            return False
        return _may_turn(product) or variable.tile.flipped(read.flipped).minor == along_k

    def _minor(self, operand: Statement, product: Product, along_k: int) -> int:
        """The axis for an operand's tile to run along: that of a load which it reads, if the dot allows."""
        if _may_turn(product):
            for read in self._draft.reads(*operand.terms):
                if read.variable in self._loads and self._draft.shape_read(read) == operand.shape:
                    return (self._vectors.widest(self._loads[read.variable]).axis != 0) ^ read.flipped
            return 1
        return along_k

    def _with_invariants_hoisted(self, loop: Statement) -> list[Statement]:
        """Stage ahead of a loop the operands that it does not change."""
        if loop.op != "loop":
            return [loop]
        changing = targets_in([loop])
        ahead = [
            it
            for it in loop.body
            if it.op == "stage" and changing.isdisjoint(self._draft.variables_of(*it.terms))
        ]
        return [*ahead, loop._replace(body=tuple(it for it in loop.body if it not in ahead))]


def _may_turn(product: Product) -> bool:
    """Whether an operand's tile may run along m or n. Tensor cores want 8-bit ones along k."""
    return product.method == "fma" or product.dtype.itemsize > 1


def threads_for(dots: list[Statement]) -> int:
    """Two warpgroups from 128 x 128 accumulators on, and fewer warps than one only for tiny products."""
    largest = max(size_of(it.shape) * (2 if it.product and it.product.dtype == FLOAT64 else 1) for it in dots)
    return 256 if largest >= 128 * 128 else max(min(largest // 8, 128), WARP)
