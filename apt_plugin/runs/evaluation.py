"""Score the saved images of a run or an audit on more victims."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from apt_plugin.models.hints import Hints, check_normalization
from apt_plugin.models.named import Model, NamedModel, load, name_of
from apt_plugin.runs.audit.options import WHITE_BOX
from apt_plugin.runs.kinds import plugin_of
from apt_plugin.runs.scoring import check_same_classes, distinct, score_finished
from apt_plugin.runs.summary import Summary
from apt_plugin.runs.versions import take_known_name
from plugin_runs.errors import require
from plugin_runs.hardware import choose_device
from plugin_runs.runner import Runner


def evaluate(
    run_dir: str | Path,
    victims: Sequence[Model],
    device: str = "auto",
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Summary:
    """With one victim in memory at a time. One that has changed is scored anew."""
    check_normalization(mean, std, victims)
    runner, where = Runner(plugin_of(run_dir), run_dir), choose_device(device)
    config, records = runner.config(), runner.folder.records()
    require(records, f"{runner.folder.path} has no finished examples")
    hints = Hints(config.get("class_names", ()), config["classes"], mean, std)
    size = runner.folder.image(records[0]["clean_image"]).size
    with ExitStack() as stack:
        named = distinct(victims, stack)
        stack.enter_context(runner.reopened(changes_records=True))
        for victim in named:
            model = NamedModel(name_of(victim), load(victim, where, hints), size, where)
            check_same_classes(model, config["classes"])
            take_known_name(model, config)
            require(
                model.name != config["settings"].get("model"),
                f"the audited model is called {model.name} too; audit a new version with --baseline {run_dir}, and "
                "give another module a `name` attribute",
            )
            # Another model's white-box pictures say nothing about this one.
            score_finished(runner, model, lambda record: record.get("attacker") != WHITE_BOX)
            del model
    return runner.summary()
