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
        terms = [term for term in node.all_input_nodes if term in depths]
        if node.op == "placeholder":
            depths[node] = 0
        elif terms and node.target is not getattr and node.target != "size":
            own = int(module is not None and _has_weights(module.modules()))
            # A fused convolution acts on its first argument alone, and adds the second.
            reach = [depths[term] + own * (term is terms[0]) for term in terms]
            depths[node] = max(reach)
            is_sum = isinstance(module, FusedConv) or node.target in ADD_FUNCTIONS
            if is_sum and len(terms) == 2 and reach[0] != reach[1]:
                _mark(net, node, terms[reach.index(max(reach))])


def _has_weights(modules: Iterable[nn.Module]) -> bool:
    return any(isinstance(module, nn.Conv2d | nn.Linear | FusedConv) for module in modules)


def _mark(net: fx.GraphModule, total: fx.Node, term: fx.Node) -> None:
    name = f"branch_{total.name}"
    net.add_submodule(name, Branch())
    with net.graph.inserting_before(total):
        total.replace_input_with(term, net.graph.call_module(name, (term,)))
