"""APT as an attack of the Adversarial Robustness Toolbox."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from art.attacks.attack import EvasionAttack
from art.estimators.classification import PyTorchClassifier
from tqdm import trange

from apt_plugin.art_inputs import InputSpace, class_indices
from apt_plugin.attack.loop import Budget, check_labels, perturb
from apt_plugin.attack.losses import Loss
from apt_plugin.attack.methods import Method, build_method
from apt_plugin.attack.transforms import Transform
from apt_plugin.models.classifier import as_module
from apt_plugin.surrogate import Surrogate, borrowed
from plugin_runs.errors import require, require_choice
from plugin_runs.hardware import PRECISIONS
from plugin_runs.rates import Rate, rate
from plugin_runs.seeding import private_random_state

# On data that spans 8-bit levels, an eps or a step below these was surely meant for [0, 1].
EIGHT_BIT_SPAN, SMALLEST_EPS, SMALLEST_STEP = 100, 0.5, 0.05


class APTAttack(EvasionAttack):
    """APT for a `PyTorchClassifier`, on the same loop as `apt_plugin.APT`, whose other arguments it shares.

    `eps` and `eps_step` are L-infinity sizes in the units of x. A `transform` receives NCHW images in [0, 1].

    Example:
        >>> attack = APTAttack(classifier, eps=16/255, eps_step=2/255, max_iter=300, targeted=True)
        >>> adversarial = attack.generate(x, targets)
    """

    attack_params = [  # noqa: RUF012
        *EvasionAttack.attack_params,
        *("eps", "eps_step", "max_iter", "targeted", "method", "batch_size", "seed"),
        *("patch_size", "patch_prob", "precision", "loss", "transform", "verbose"),
    ]
    _estimator_requirements = (PyTorchClassifier,)

    def __init__(
        self,
        estimator: PyTorchClassifier,
        eps: float = 16 / 255,
        eps_step: float = 2 / 255,
        max_iter: int = 300,
        targeted: bool = True,
        method: str = "apt-di-ti",
        batch_size: int = 8,
        seed: int | None = None,
        *,
        patch_size: int | None = None,
        patch_prob: float | None = None,
        precision: str = "auto",
        loss: str | Loss | None = None,
        transform: Transform | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__(estimator=estimator)
        self.eps, self.eps_step, self.max_iter, self.targeted = eps, eps_step, max_iter, targeted
        self.method, self.batch_size, self.seed = method, batch_size, seed
        self.patch_size, self.patch_prob, self.precision = patch_size, patch_prob, precision
        self.loss, self.transform, self.verbose = loss, transform, verbose
        self._check_params()

    def set_params(self, **kwargs: Any) -> None:
        # ART assigns before it validates, so a refused value would otherwise stay.
        EvasionAttack.set_params(copy.copy(self), **kwargs)
        super().set_params(**kwargs)

    def generate(self, x: np.ndarray, y: np.ndarray | None = None, mask: np.ndarray | None = None) -> np.ndarray:
        """Attack x. `y` holds the targets or, if untargeted, the true classes, which default to the predictions.

        `mask` broadcasts against x; where it is 0, x is unchanged.
        """
        budget, method = self._settings()
        x = np.asarray(x, np.float32)
        space = InputSpace(self.estimator, x)
        require(
            space.span.min() < EIGHT_BIT_SPAN or not (0 < self.eps < SMALLEST_EPS or self.eps_step < SMALLEST_STEP),
            f"eps ({self.eps:.3g}) and eps_step ({self.eps_step:.3g}) are in the units of x, which spans "
            f"{space.span.max():.0f}; for 8-bit values, write eps=16 and eps_step=2",
        )
        require(
            y is not None or not self.targeted, "a targeted attack needs y; for an untargeted one set targeted=False"
        )
        mask = None if mask is None else _broadcast_mask(np.asarray(mask), x)
        adversarial = x.copy()
        if not len(x):
            return adversarial

        model = as_module(self.estimator.model)
        with torch.inference_mode(False), torch.enable_grad(), borrowed(model):
            sample = space.to_unit(x[:2])
            surrogate = Surrogate(model.eval(), sample, self.precision, space.preprocess, method.full_view(sample))
            labels = None if y is None else class_indices(y, len(x), surrogate.classes)
            if labels is not None:
                check_labels(labels, len(x), surrogate.classes)
            for start in trange(0, len(x), self.batch_size, desc="APT", disable=not self.verbose, leave=False):
                rows = slice(start, start + self.batch_size)
                clean = space.to_unit(x[rows])
                with private_random_state(clean.device, self.seed):
                    result = perturb(
                        surrogate,
                        clean,
                        surrogate.predict(clean) if labels is None else labels[rows].to(clean.device),
                        self.targeted,
                        budget,
                        method,
                        unit=1 / space.span,
                        clip=space.is_clipped,
                        mask=None if mask is None else space.to_tensor(mask[rows]),
                    )
                adversarial[rows] = space.from_unit(result).cpu().numpy()

        # Scaling there and back must not move a masked pixel, or carry one past a bound.
        np.clip(adversarial, x - np.float32(self.eps), x + np.float32(self.eps), out=adversarial)
        if space.is_clipped:
            np.clip(adversarial, space.low, space.high, out=adversarial)
        return adversarial if mask is None else np.where(mask == 0, x, adversarial)

    def _check_params(self) -> None:
        self._settings()

    def _settings(self) -> tuple[Budget, Method]:
        require(isinstance(self.targeted, bool), f"targeted must be True or False, not {self.targeted!r}")
        require(np.ndim(self.eps) == np.ndim(self.eps_step) == 0, "eps and eps_step must be single numbers")
        require(
            isinstance(self.batch_size, int) and self.batch_size >= 1,
            f"batch_size must be a positive whole number, not {self.batch_size}",
        )
        require_choice("precision", self.precision, PRECISIONS)
        method = build_method(self.method, self.patch_size, self.patch_prob, self.loss, self.transform)
        return Budget(float(self.eps), float(self.eps_step), self.max_iter), method


def success_curve(
    attack: APTAttack, x: np.ndarray, y: np.ndarray, eps_values: Iterable[float], victim: Any = None
) -> dict[float, Rate]:
    """The attack's success on `victim` (by default its own classifier) at each eps. The step scales with eps.

    ART's `SecurityCurve` cannot take a custom attack.
    """
    require(attack.eps > 0, "the attack's own eps must be above 0, since it sets the ratio of step to eps")
    victim = victim or attack.estimator
    labels = class_indices(y, len(x), victim.nb_classes).numpy()
    trials = {float(eps): copy.copy(attack) for eps in eps_values}
    for eps, trial in trials.items():
        trial.set_params(eps=eps, eps_step=attack.eps_step * (eps / attack.eps or 1))
    curve = {}
    for eps, trial in trials.items():
        predictions = victim.predict(trial.generate(x, y) if eps else x).argmax(1)
        curve[eps] = rate(((predictions == labels) == attack.targeted).tolist())
    return curve


def _broadcast_mask(mask: np.ndarray, x: np.ndarray) -> np.ndarray:
    fits = mask.ndim <= 4 and all(m in (1, side) for m, side in zip(mask.shape[::-1], x.shape[::-1], strict=False))
    require(fits, f"the mask's shape {mask.shape} does not broadcast to that of x, {x.shape}")
    require(((mask >= 0) & (mask <= 1)).all(), "the mask's values must be from 0 to 1")
    return np.broadcast_to(mask, x.shape)
