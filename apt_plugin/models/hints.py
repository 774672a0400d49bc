"""What a model's file or function cannot say about itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from plugin_runs.errors import require

FILTERS = {"jpeg": 75, "bits": 4, "median": 3}  # that a model can stand behind, with their usual settings
FILE_KINDS = ("timm:", "onnx:", "export:")


@dataclass(frozen=True)
class Hints:
    class_names: Sequence[str] = ()  # in the model's order. With none, names are ImageNet's
    classes: int = 1000
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    size: int | None = None


NO_HINTS = Hints()


def check_normalization(mean: Sequence[float] | None, std: Sequence[float] | None, models: Sequence[object]) -> None:
    for values in filter(None, (mean, std)):
        require(len(values) in (1, 3), f"--mean and --std take one number or three, not {len(values)}")
        require(
            any(isinstance(model, str) and model.startswith(FILE_KINDS) for model in models),
            "--mean and --std are for timm:, onnx: and export: files; wrap a module as Classifier(model, mean, std)",
        )
    require(all(value > 0 for value in std or ()), f"--std must be above 0, not {std}")
