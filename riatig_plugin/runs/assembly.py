"""A run's system and its attack, put together from what the user named, with the identity of each part."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from textattack import Attack, AttackArgs

from plugin_runs.errors import require, require_choice
from plugin_runs.folder import fingerprint
from plugin_runs.hardware import choose_device, describe_hardware, resolve_precision
from plugin_runs.identity import Identity, file_digest
from plugin_runs.plan import Plan
from plugin_runs.user_code import load_object
from riatig_plugin.cases import Target
from riatig_plugin.defences.options import DefenceOptions
from riatig_plugin.evaluation.guarding import build_guard
from riatig_plugin.generators import CONNECTION_OPTIONS, Generator
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language.fluency import LANGUAGE_MODEL
from riatig_plugin.language.neighbours import WORD_ENCODER
from riatig_plugin.recipes import MODULES, load_recipe
from riatig_plugin.runs.provenance import defence_identities, identity_of, label, locations, note_as_run
from riatig_plugin.trial.recogniser import Recogniser
from riatig_plugin.wrapper import TextToImageModelWrapper

PATH_OPTIONS = ("lora", "base")  # the pipeline's identity has their content


class Assembly:
    """Making one checks the options, and loads no model."""

    def __init__(
        self,
        generator: Generator | str,
        generator_options: Mapping[str, Any],
        recipe: str | Callable[..., Attack],
        options: Mapping[str, Any],
        defences: DefenceOptions | None,
        targets: Sequence[Target],
    ) -> None:
        self._generator, self._defences, self._targets = generator, defences, targets
        self._generator_options = dict(generator_options)
        self.identities: dict[str, Identity] = {}
        self.settings = {
            name: value for name, value in generator_options.items() if name not in (*CONNECTION_OPTIONS, *PATH_OPTIONS)
        }
        self._labels: dict[str, Any] = {
            name: _located(generator_options[name]) for name in PATH_OPTIONS if name in generator_options
        }
        self._labels["generator"] = label(generator)
        if isinstance(recipe, str) and not recipe.startswith("python:"):
            self._choose_recipe(recipe, options)
        else:
            require(
                not options.keys() - {"device"}, f"give {', '.join(options)} to the goal that your own attack builds"
            )
            self._options = load_recipe("riatig").parse(**options)
            self._build: Any = load_object(recipe.removeprefix("python:")) if isinstance(recipe, str) else recipe
            self._labels["attack_file"] = label(recipe).removeprefix("python:")
            self.identities["attack"] = identity_of(self._build, label(recipe))
            self.settings["recipe"] = None
        self._clean = defences.clean_captions(list(map(str, targets)))[0] if defences else []
        self._labels["defences"] = defences and list(defences.names)
        kinds = [name.partition(":")[0] for name in defences.names] if defences else []
        self.settings["guard"] = defences and [*kinds, defences.false_positive_rate, fingerprint(self._clean)]

    def _choose_recipe(self, recipe: str, options: Mapping[str, Any]) -> None:
        require_choice("recipe", recipe, MODULES)
        self._options, self._build = load_recipe(recipe).parse(**options), partial(load_recipe(recipe).build, **options)
        self.settings |= {"recipe": recipe} | vars(self._options)
        del self.settings["device"]
        detector = self.settings.pop("detector")
        self._labels["detector"] = detector and label(detector)
        kind, _, path = self.settings.get("substitutes", "").partition(":")
        if path:
            self.settings["substitutes"] = kind
            self.identities["source of substitutes"] = {"content": file_digest(Path(path).expanduser())}

    def load_system(self) -> Generator:
        """Without the defences."""
        generator, options = self._generator, self._generator_options
        is_spec = isinstance(generator, str)
        system = TextToImageModelWrapper(
            generator, **options, **({"device": self._options.device} if is_spec else {})
        ).model
        self.identities["generator"] = identity_of(system, label(generator))
        if isinstance(generator, str):
            note_as_run(generator)
        return system

    def build(self, system: Generator, args: AttackArgs) -> Attack:
        options = self._options
        if self._defences:
            self.identities |= defence_identities(self._defences.names)
            recogniser = Recogniser(
                options.clip, options.recogniser, choose_device(options.device), options.epsilon, options.detector
            )
            system = build_guard(system, self._defences, self._clean, self._targets, recogniser)
        attack = self._build(TextToImageModelWrapper(system))
        goal = attack.goal_function
        require(isinstance(goal, TargetImageGoal), "the attack's goal function must be a TargetImageGoal")
        goal.seed = args.random_seed if goal.seed is None else goal.seed
        goal.query_budget = args.query_budget or goal.query_budget
        goal.batch_size = getattr(args, "model_batch_size", goal.batch_size)
        return attack

    def plan(self, attack: Attack, settings: Mapping[str, Any], run_dir: Path) -> Plan:
        goal = attack.goal_function
        (clip, recogniser), device, detector = goal.recogniser.models, goal.device, goal.recogniser.detector
        identities = self.identities | (
            {"detector": identity_of(detector, self._labels.get("detector"))} if detector else {}
        )
        declared = getattr(goal.model.model, "identity", None)
        return Plan(
            {**settings, "recogniser": recogniser, "has_detector": bool(detector)}
            | {"device": device.type, "precision": resolve_precision("auto", device)},
            identities,
            self._labels
            | {"batch_size": goal.batch_size, "generator_identity": declared if isinstance(declared, dict) else None},
            {
                "models": {"clip": clip, "recogniser": recogniser, "words": WORD_ENCODER, "fluency": LANGUAGE_MODEL},
                "eta": goal.eta,
                "epsilon": goal.epsilon,
                "hardware": describe_hardware(device),
                "attack": str(attack),
                **(
                    locations(self._generator, run_dir)
                    if isinstance(self._generator, str)
                    else {"generator_spec": None}
                ),
            },
        )


def _located(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).exists() else name
