"""Rewrite a traced model to use the frozen layers."""

import copy
import inspect
import operator
from functools import partial
from typing import Any, TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from apt_plugin.surrogate.branches import ADD_FUNCTIONS, mark, mark_branches
from apt_plugin.surrogate.layers import ChannelAffine, FusedConv, Query, attention
from apt_plugin.surrogate.tracing import copy_structure

PASS_THROUGH = (nn.Identity, nn.Dropout, nn.Dropout2d)  # in eval mode
RELU_FUNCTIONS = (F.relu, torch.relu, torch.relu_, "relu", "relu_")


def fuse(traced: fx.GraphModule, dtype: torch.dtype) -> fx.GraphModule:
    """A new graph with its own copy, in `dtype`, of every weight that it changes."""
    net = fx.GraphModule(traced, copy.deepcopy(traced.graph))
    for node in list(net.graph.nodes):
        if type(_module(net, node)) in PASS_THROUGH and node.args:
            node.replace_all_uses_with(node.args[0])
            net.graph.erase_node(node)
        elif node.op == "call_method" and node.target == "view":
            node.target = "reshape"  # `view` refuses channels-last tensors
        elif node.target is F.scaled_dot_product_attention and node.args:
            node.target = attention
            mark(net, node, 0, Query())

    for node in list(net.graph.nodes):
        module = _module(net, node)
        if _is_plain_conv(module):
            _fuse_conv(net, node, module, dtype)
        elif type(module) is nn.Linear and dtype != torch.float32:
            _replace(net, [node], _cast_linear(module, dtype), node.args)
        elif module is not None and any(map(_is_plain_conv, module.modules())):
            net.add_submodule(str(node.target), _with_fused_convs(module, dtype))
    for node in list(net.graph.nodes):
        if type(_module(net, node)) is nn.BatchNorm2d or node.target is F.batch_norm:
            norm = _scale_and_shift(net, node)
            if norm and _is_spatial(net, node):
                _replace(net, [node], ChannelAffine(*norm), node.args[:1])
        elif node.op != "call_module" and node.target in RELU_FUNCTIONS and node.args:
            in_place = node.target in (torch.relu_, "relu_") or node.kwargs.get("inplace") is True
            _replace(net, [node], nn.ReLU(in_place), node.args[:1])
    mark_branches(net)
    net.recompile()
    return net


def _is_plain_conv(module: nn.Module | None) -> TypeGuard[nn.Conv2d]:
    return type(module) is nn.Conv2d and module.padding_mode == "zeros" and not isinstance(module.padding, str)


def _with_fused_convs(untraceable: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Its code may read its convolutions' attributes, so only their `forward` changes."""
    twin = copy_structure(untraceable)
    for original, conv in zip(untraceable.modules(), twin.modules(), strict=True):
        if _is_plain_conv(original):
            vars(conv)["forward"] = partial(_in_same_layout, FusedConv(original, None, False, dtype))
    return twin


def _in_same_layout(conv: FusedConv, x: Tensor) -> Tensor:
    """Code that is not rewritten may call `view` on the result."""
    return conv(x).contiguous() if x.is_contiguous() else conv(x)


def _fuse_conv(net: fx.GraphModule, node: fx.Node, conv: nn.Conv2d, dtype: torch.dtype) -> None:
    chain, inputs = [node], node.args[:1]
    following = _sole_reader(node)
    norm = _scale_and_shift(net, following) if following else None
    if following and norm:
        chain.append(following)
        following = _sole_reader(following)
    if following and following.target in ADD_FUNCTIONS and not following.kwargs:
        others = [term for term in following.args if term is not chain[-1]]
        if len(others) == 1 and not any(_shape_readers(link) for link in chain):
            chain.append(following)
            inputs += (others[0],)
            following = _sole_reader(following)
    relu = following is not None and _is_relu(net, following)
    if following and relu:
        chain.append(following)
    _replace(net, chain, FusedConv(conv, norm, relu, dtype), inputs)


def _replace(net: fx.GraphModule, chain: list[fx.Node], layer: nn.Module, inputs: tuple[Any, ...]) -> None:
    name = f"tuned_{chain[0].name}"
    net.add_submodule(name, layer)
    position = max([chain[0], *(value for value in inputs if isinstance(value, fx.Node))])
    with net.graph.inserting_after(position):
        replacement = net.graph.call_module(name, inputs)
    for node in reversed(chain):
        node.replace_all_uses_with(replacement)
        net.graph.erase_node(node)


def _module(net: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return net.get_submodule(str(node.target)) if node.op == "call_module" else None


def _is_relu(net: fx.GraphModule, node: fx.Node) -> bool:
    return type(_module(net, node)) is nn.ReLU if node.op == "call_module" else node.target in RELU_FUNCTIONS


def _shape_readers(node: fx.Node) -> list[fx.Node]:
    return [user for user in node.users if user.target is getattr and user.args[1] in ("ndim", "shape")]


def _sole_reader(node: fx.Node) -> fx.Node | None:
    """The one node that reads this node's values, if there is just one."""
    readers = set(node.users) - set(_shape_readers(node))
    return readers.pop() if len(readers) == 1 else None


def _is_spatial(net: fx.GraphModule, node: fx.Node) -> bool:
    """Whether a BatchNorm node belongs to a BatchNorm2d, or to a subclass such as timm's."""
    owners = [kind for _, kind in node.meta.get("nn_module_stack", {}).values()]
    return bool(owners) and issubclass(owners[-1], nn.BatchNorm2d)


def _scale_and_shift(net: fx.GraphModule, node: fx.Node) -> tuple[Tensor, Tensor] | None:
    """What a BatchNorm node with fixed statistics does to each channel; None for any other node."""
    names = ("running_mean", "running_var", "weight", "bias", "eps")
    module = _module(net, node)
    if type(module) is nn.BatchNorm2d:
        values = [getattr(module, name) for name in names]
    elif node.target is F.batch_norm:
        call = inspect.signature(F.batch_norm).bind(*node.args, **node.kwargs)
        call.apply_defaults()
        values = [call.arguments[name] for name in names]
        if call.arguments["training"] or any(isinstance(v, fx.Node) and v.op != "get_attr" for v in values):
            return None
        values = [operator.attrgetter(str(v.target))(net) if isinstance(v, fx.Node) else v for v in values]
    else:
        return None
    mean, variance, weight, bias, eps = values
    if mean is None:
        return None
    scale = torch.rsqrt(variance + eps) * (1 if weight is None else weight.detach())
    return scale, (0 if bias is None else bias.detach()) - mean * scale


def _cast_linear(linear: nn.Linear, dtype: torch.dtype) -> nn.Linear:
    """Autocast would convert these weights again on every pass."""
    cast = nn.Linear(linear.in_features, linear.out_features, linear.bias is not None, device="meta")
    cast.load_state_dict({name: value.to(dtype) for name, value in linear.state_dict().items()}, assign=True)
    return cast.requires_grad_(False)
