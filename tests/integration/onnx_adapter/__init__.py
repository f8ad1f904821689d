"""ONNX's operators as rawkern calls, so that its node tests can judge the library.

An operator is a function of the node's inputs, with its attributes as keywords. One with several outputs
yields them, so those that a node does not ask for are not computed. NumPy computes nothing.
"""

import onnx

import rawkern as rk
from onnx_adapter import attention, elementwise, layers, reductions, shapes, windows

# The rows of the table in docs/onnx.md.
FAMILIES = {
    **{
        name: {name: function}
        for module in (attention, layers, windows, reductions)
        for name, function in module.OPERATORS.items()
    },
    **elementwise.FAMILIES,
    **shapes.FAMILIES,
}
OPERATORS = {name: function for family in FAMILIES.values() for name, function in family.items()}


def to_numpy(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _attribute(attribute):
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return rk.asarray(to_numpy(value))
    return value.decode() if isinstance(value, bytes) else value


def run(graph, inputs, operators=OPERATORS):
    """The outputs of a graph. All are arrays on the device."""
    values = {it.name: given for it, given in zip(graph.input, inputs, strict=True)}
    for node in graph.node:
        attributes = {it.name: _attribute(it) for it in node.attribute}
        if node.op_type == "Split":
            attributes["num_outputs"] = len(node.output)
        found = operators[node.op_type](*(values[it] if it else None for it in node.input), **attributes)
        values.update(zip(node.output, [found] if isinstance(found, rk.Array) else found, strict=False))
    return [values[it.name] for it in graph.output]
