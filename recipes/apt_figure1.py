"""Figure 1 of the APT paper: how alike successive gradients, and successive momenta, are."""

import json

import matplotlib.pyplot as plt
import torch
from apt_experiment import make_parser, unresized
from more_itertools import chunked

from apt_plugin import APT, load_model
from apt_plugin.attack.methods import METHODS, Method
from apt_plugin.data.examples import load_examples
from apt_plugin.data.pictures import read_square, to_batch
from apt_plugin.runs.options import SURROGATE
from plugin_runs.hardware import choose_device

COMPARED = {
    "mi": Method(),
    "apt-mi": Method(patch_prob=0.3),
    "di-ti": METHODS["di-ti"],
    "apt-di-ti": METHODS["apt-di-ti"],
}
QUANTITIES = ("gradient", "momentum")


class Similarities:
    """Each image's cosine between one step and the next."""

    def __init__(self) -> None:
        self.previous: torch.Tensor | None = None
        self.steps: list[torch.Tensor] = []

    def __call__(self, gradient: torch.Tensor, momentum: torch.Tensor) -> None:
        current = torch.stack([gradient, momentum]).flatten(2)
        if self.previous is not None:
            self.steps.append(torch.cosine_similarity(current, self.previous, dim=2).cpu())
        self.previous = current


parser = make_parser(__doc__)
parser.add_argument("--surrogate", default=SURROGATE)
args = parser.parse_args()
device = choose_device(args.device)
examples = load_examples(args.data, args.offset, args.size)
model = load_model(unresized(args.surrogate, args.pixels), device)

figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
curves = {}
for name, method in COMPARED.items():
    batches = []
    for seed, batch in enumerate(chunked(examples, 8)):
        observer = Similarities()
        attack = APT(model, steps=args.steps, method=method, seed=seed, on_step=observer)
        attack.set_mode_targeted_by_label(quiet=True)
        images = to_batch([read_square(example.path, args.pixels) for example in batch], device)
        attack(images, torch.tensor([example.target for example in batch]))
        batches.append(torch.stack(observer.steps, dim=1))
    curves[name] = dict(zip(QUANTITIES, torch.cat(batches, dim=2).mean(2).tolist(), strict=True))
    for panel, (quantity, curve) in zip(panels, curves[name].items(), strict=True):
        panel.plot(range(2, args.steps + 1), curve, label=name)
        panel.set(xlabel="step", ylabel=f"cosine with the previous {quantity}")
        print(f"{name}: mean {quantity} cosine {sum(curve) / len(curve):.3f}")
panels[1].legend()
figure.suptitle(f"{args.surrogate}, mean of {len(examples)} images")
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "figure1.png", dpi=100)
(args.out / "figure1.json").write_text(json.dumps(curves))
print(f"Saved {args.out / 'figure1.png'}")
