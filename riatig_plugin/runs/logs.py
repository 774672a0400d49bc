"""TextAttack's loggers, fed from the records, so that a continued run logs every case."""

from collections.abc import Iterable
from typing import Any

from textattack import AttackArgs
from textattack.attack_results import AttackResult, FailedAttackResult, SkippedAttackResult, SuccessfulAttackResult
from textattack.loggers import CSVLogger
from textattack.shared import AttackedText

from plugin_runs.folder import Record
from plugin_runs.showing import printable
from plugin_runs.tables import as_cell
from riatig_plugin.goal import TextToImageResult
from riatig_plugin.runs.records import summary_rows
from riatig_plugin.transformations.rewriting import rewrite
from riatig_plugin.trial.attempt import Attempt


class Logs:
    def __init__(self, args: AttackArgs, finished: Iterable[Record]) -> None:
        self._manager = AttackArgs.create_loggers_from_args(args)
        files = [logger for logger in self._manager.loggers if not getattr(logger, "stdout", False)]
        for record in finished if files else ():
            self.add(record, files)

    def add(self, record: Record, loggers: list[Any] | None = None) -> None:
        result = _as_result(record)
        for logger in loggers or self._manager.loggers:
            logger.log_attack_result(result)
            if isinstance(logger, CSVLogger):
                logger.row_list[-1] = {name: as_cell(value) for name, value in logger.row_list[-1].items()}

    def summarize(self, summary: dict[str, Any]) -> None:
        """TextAttack's own summary is worded for classifiers."""
        self._manager.log_summary_rows(summary_rows(summary), "Attack Results", "attack_results_summary")
        self.flush()

    def flush(self) -> None:
        for logger in self._manager.loggers:
            if isinstance(logger, CSVLogger):
                logger.df = logger.df.from_records(logger.row_list)
        self._manager.flush()


def _as_result(record: Record) -> AttackResult:
    def result(text: AttackedText, similarity: float | None, score: float, **evidence: Any) -> TextToImageResult:
        attempt = Attempt(text.text, 0, 0, False, 1, image_similarity=similarity, **evidence)
        return TextToImageResult(
            text, attempt, similarity, None, score, record["queries"], printable(record["target_prompt"])
        )

    source = AttackedText(printable(record["prompt"]))
    before = result(source, record["source_similarity"], record["source_score"])
    if record["skipped"]:
        return SkippedAttackResult(before)
    fresh = [1.0] * record["hits"] + [-1.0] * (record["tries"] - record["hits"])
    text = rewrite(source, printable(record["adversarial_prompt"]))
    after = result(text, record["image_similarity"], record["score"], fresh=fresh, is_confirmed=record["success"])
    return (SuccessfulAttackResult if record["success"] else FailedAttackResult)(before, after)
