"""Device and precision choice."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from plugin_runs.errors import InputError, loading, require_choice
from plugin_runs.workers import local_rank

PRECISIONS = ("auto", "fp32", "bf16")


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    with loading(f"device {name!r}"):
        if name == "cuda" and (rank := local_rank()) is not None:
            torch.cuda.set_device(rank)  # so that "cuda" in the user's own code is this worker's GPU too
        return torch.empty(0, device=name).device


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 runs, but slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    require_choice("precision", precision, PRECISIONS)
    use_bf16 = precision == "bf16" or (precision == "auto" and has_native_bf16(device))
    return torch.bfloat16 if use_bf16 else torch.float32


def precision_name(dtype: torch.dtype) -> str:
    return "bf16" if dtype == torch.bfloat16 else "fp32"


def resolve_precision(precision: str, device: torch.device) -> str:
    return precision_name(choose_dtype(precision, device))


def is_out_of_memory(error: BaseException) -> bool:
    # A CPU and Apple's GPU raise a plain RuntimeError.
    wordings = ("can't allocate memory", "backend out of memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(words in str(error) for words in wordings)


@contextmanager
def fitting_in_memory(images: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{images} images at once do not fit in memory; lower --batch-size") from None


def describe_hardware(device: torch.device) -> dict[str, Any]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "machine": platform.machine(),
        "system": platform.system(),
        "threads": torch.get_num_threads(),
        "native_bf16": has_native_bf16(device),
    }
