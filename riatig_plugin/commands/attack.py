"""What `textattack attack --recipe riatig` does."""

import ast
import time
from typing import Any

from textattack import CommandLineAttackArgs
from textattack.datasets import Dataset
from textattack.shared import logger
from textattack.shared.utils import ARGS_SPLIT_TOKEN

from plugin_runs.errors import loading, require
from plugin_runs.folder import RunFolder
from plugin_runs.gate import cannot_tell, exit_if_incomplete
from plugin_runs.user_code import load_object
from plugin_runs.workers import is_leader, worker_count
from riatig_plugin.cases import load_cases
from riatig_plugin.commands.flags import defence_options, generator_options
from riatig_plugin.recipes import MODULES, load_recipe
from riatig_plugin.runs.attack import run
from riatig_plugin.runs.outcomes import DOUBTS, describe_doubts, describe_system
from riatig_plugin.runs.records import PLUGIN

UNSUPPORTED = {
    "interactive": "it supplies no target; use --cases",
    "parallel": "its workers cannot share the run folder",
    "checkpoint_interval": "the run folder saves every case; repeat the command with the same --run-dir to continue",
    "enable_advance_metrics": "they measure closeness to the source prompt, which this attack does not seek",
    "model": "it names a text classifier; use --generator",
    "dataset_by_model": "it has no target captions; use --cases",
    "dataset_from_huggingface": "it has no target captions; use --cases",
    "filter_by_labels": "cases have no labels",
}


def run_command(stock: dict[str, Any], flags: dict[str, Any]) -> None:
    """`stock` holds TextAttack's own arguments, and `flags` those of ours that were given."""
    args = _attack_args(stock)
    recipe, _, option_text = (args.attack_recipe or "").partition(ARGS_SPLIT_TOKEN)
    options = _recipe_options(option_text, flags)
    if args.attack_from_file:
        recipe = f"python:{_file_and_name(args.attack_from_file, 'attack')}"
    dataset, spec, defences = _dataset(args, flags), _generator_spec(args, flags), defence_options(flags)
    require(defences or "captions" not in flags, "in an attack, --captions needs --defences")
    require("run_dir" in flags or worker_count() == 1, "with several workers, give them one --run-dir")
    run_dir = flags.get("run_dir") or time.strftime("runs/riatig-%Y%m%d-%H%M%S")
    if recipe in MODULES:
        load_recipe(recipe).parse(**options)  # before one of them can pass for an argument of `run`
    summary = run(
        run_dir,
        spec,
        dataset,
        recipe,
        None,
        flags.get("total_budget"),
        generator_options(flags),
        defences,
        args,
        **options,
    )
    if is_leader():
        notes = describe_system(spec, summary, RunFolder(run_dir).config(PLUGIN)["settings"]["generator_identity"])
        print("", *notes, *describe_doubts(summary), f"Saved in {run_dir}", sep="\n")
        exit_if_incomplete("textattack", summary["errors"])
        if summary["unfinished"]:
            cannot_tell("textattack", f"{summary['unfinished']} cases have no result, and are in no rate")
        if "out_of_order" in summary["doubts"]:
            cannot_tell("textattack", f"the generator seems to be out of order: {DOUBTS['out_of_order']}")


def _attack_args(stock: dict[str, Any]) -> CommandLineAttackArgs:
    for name, reason in UNSUPPORTED.items():
        require(not stock.get(name), f"riatig cannot use --{name.replace('_', '-')}: {reason}")
    for name in ("query_budget", "model_batch_size", "num_examples", "num_successful_examples"):
        value = stock.get(name)
        is_valid = value is None or value >= 1 or (name, value) == ("num_examples", -1)
        require(is_valid, f"--{name.replace('_', '-')} must be 1 or more, not {value}")
    # TextAttack would quietly stop after ten cases.
    every_case = {} if stock.get("num_successful_examples") else {"num_examples": -1}
    return CommandLineAttackArgs(**(every_case | stock))


def _recipe_options(text: str, flags: dict[str, Any]) -> dict[str, Any]:
    with loading(f"the options {text!r}; write riatig^name=value,name=value"):
        call = ast.parse(f"f({text.replace(ARGS_SPLIT_TOKEN, ',')})", mode="eval").body
        require(isinstance(call, ast.Call) and not call.args, f"write riatig^name=value, not riatig^{text}")
        assert isinstance(call, ast.Call)
        options = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    return options | {name: flags[name] for name in ("device", "detector") if name in flags}


def _value(node: ast.expr) -> Any:
    """A bare word is a string, which spares a second pair of quotes in the shell."""
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)


def _dataset(args: CommandLineAttackArgs, flags: dict[str, Any]) -> Dataset:
    require(not ("cases" in flags and args.dataset_from_file), "give --cases or --dataset-from-file, not both")
    if "cases" in flags:
        return load_cases(flags["cases"])
    if args.dataset_from_file:
        return load_object(_file_and_name(args.dataset_from_file, "dataset"))
    logger.info("No --cases given: using the built-in cases.")
    return load_cases()


def _generator_spec(args: CommandLineAttackArgs, flags: dict[str, Any]) -> str:
    specs = [flags["generator"]] if "generator" in flags else []
    if args.model_from_huggingface:
        specs.append(f"diffusers:{args.model_from_huggingface}")
    if args.model_from_file:
        specs.append(f"python:{_file_and_name(args.model_from_file, 'model')}")
    require(len(specs) <= 1, "give just one of --generator, --model-from-huggingface and --model-from-file")
    if not specs:
        logger.info("No --generator given: using the built-in gallery of OpenMoji pictures.")
    return specs[0] if specs else "gallery"


def _file_and_name(argument: str, default_name: str) -> str:
    """TextAttack's FILE or FILE^NAME, as FILE:NAME."""
    file, _, name = argument.partition(ARGS_SPLIT_TOKEN)
    return f"{file}:{name or default_name}"
