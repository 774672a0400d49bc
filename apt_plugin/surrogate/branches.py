"""Find the residual branches of a fused graph."""

import operator
from collections.abc import Iterable

import torch
from torch import fx, nn

from apt_plugin.surrogate.layers import Branch, FusedConv

ADD_FUNCTIONS = (operator.add, torch.add)


def mark_branches(net: fx.GraphModule) -> None:
    """Put a `Branch` on the deeper term of each sum. Depth counts the weighted layers since the input."""
    depths: dict[fx.Node, int] = {}
    for node in list(net.graph.nodes):
        module = net.get_submodule(str(node.target)) if node.op == "call_module" else None
        if node.op == "placeholder":
            depths[node] = 0
        terms = [term for term in node.all_input_nodes if term in depths]
        if not terms or node.target is getattr or node.target == "size":
            continue
        own = int(module is not None and _has_weights(module.modules()))
        depths[node] = own + max(depths[term] for term in terms)
        operands = [term for term in node.args if isinstance(term, fx.Node) and term in depths]
        if len(operands) == 2 and (isinstance(module, FusedConv) or node.target in ADD_FUNCTIONS):
            # A fused convolution acts on its first argument alone, and adds the second.
            first, second = depths[operands[0]] + own, depths[operands[1]]
            depths[node] = max(first, second)
            if first != second:
                mark(net, node, int(second > first), Branch())


def _has_weights(modules: Iterable[nn.Module]) -> bool:
    return any(isinstance(module, nn.Conv2d | nn.Linear | FusedConv) for module in modules)


def mark(net: fx.GraphModule, node: fx.Node, position: int, marker: nn.Module) -> None:
    """Pass one of the node's arguments through `marker`."""
    name = f"marker_{node.name}"
    net.add_submodule(name, marker)
    with net.graph.inserting_before(node):
        node.update_arg(position, net.graph.call_module(name, (node.args[position],)))
