"""Every prompt goes to the generator through a ledger, which counts it, holds the budget and keeps the answer."""

import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from plugin_runs.errors import require
from plugin_runs.files import append_line, read_lines, write_atomically, write_png
from plugin_runs.folder import fingerprint
from plugin_runs.images import image_digest, read_image
from plugin_runs.seeding import private_python_random
from riatig_plugin.generators import REVISED_PROMPT, Generator, Metered, Picture, draw_checked

Query = tuple[str, int]  # the prompt and the seed


class Journal:
    """The requests and answers of unfinished work, on disk, so that a resumed run asks for nothing twice.

    Journals in one parent folder share their refusals.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, folder / "queries.jsonl"
        self.requests: Counter[Query] = Counter()
        self._answers: dict[Query, dict[str, Any]] = {}
        for entry in read_lines(self._file):
            query = (entry["prompt"], entry["seed"])
            if "picture" in entry:
                self._answers[query] = entry
            else:
                self.requests[query] += 1

    def __contains__(self, query: Query) -> bool:
        return query in self._answers

    def __getitem__(self, query: Query) -> Picture:
        answer = self._answers[query]
        picture = answer["picture"] and read_image(self._picture_path(answer["picture"]))
        if picture:
            picture.info[REVISED_PROMPT] = answer.get(REVISED_PROMPT)
        return picture

    def was_refused(self, prompt: str) -> bool:
        return self._refusal_path(prompt).exists()

    def note_request(self, query: Query) -> None:
        append_line(self._file, {"prompt": query[0], "seed": query[1]})

    def note_answer(self, query: Query, picture: Picture, durable: bool) -> None:
        digest = picture and image_digest(picture)
        if picture and digest and not self._picture_path(digest).exists():
            write_png(self._picture_path(digest), picture, durable)
        answer = {"picture": digest, REVISED_PROMPT: picture and picture.info.get(REVISED_PROMPT)}
        append_line(self._file, {"prompt": query[0], "seed": query[1], **answer}, durable)
        if picture is None:
            write_atomically(self._refusal_path(query[0]), b"", durable)

    def _refusal_path(self, prompt: str) -> Path:
        return self._folder.parent / "refused" / fingerprint(prompt)

    def _picture_path(self, digest: str) -> Path:
        return self._folder / f"{Path(digest).name}.png"


class Ledger:
    """A search repeats itself from its seed, so a journal's answers count again as the search reaches them."""

    def __init__(self, generator: Generator, budget: float, journal: Journal | None = None) -> None:
        self.generator: Any = generator
        self._journal, self.budget = journal, budget
        self._refused: set[str] = set()
        self._metered = generator if isinstance(generator, Metered) else None
        require(budget >= 1, f"the query budget must be 1 or more, not {budget}")
        check_budget(generator, budget)
        self.count = 0
        self._unreached = Counter(journal.requests if journal else ())
        self._lock = threading.Lock()

    @property
    def left(self) -> float:
        return max(0, self.budget - self.count)

    def draw(self, prompts: Sequence[str], seed: int) -> dict[str, Picture]:
        """The answers that the budget pays for. None is a refusal, and that prompt is never sent again."""
        prompts = list(dict.fromkeys(prompts))[: int(min(len(prompts), self.left))]
        journal = self._journal
        answers: dict[str, Picture] = {}
        for prompt in prompts:
            if journal and (prompt, seed) in journal:
                answers[prompt] = journal[prompt, seed]
            elif prompt in self._refused or (journal and journal.was_refused(prompt)):
                answers[prompt] = None
        unanswered = [prompt for prompt in prompts if prompt not in answers]

        def receive(prompt: str, picture: Picture) -> None:
            with self._lock:
                answers[prompt] = picture
                if journal:
                    journal.note_answer((prompt, seed), picture, durable=self._metered is not None)

        if self._metered:
            self.count += sum(self._unreached.pop((prompt, seed), 0) for prompt in prompts)
            self._metered.request_each(unanswered, seed, lambda prompt: self._pay(prompt, seed), receive)
        else:
            self.count += len(prompts)
            with private_python_random():  # a generator that draws from these must not steer the search
                pictures = draw_checked(self.generator, unanswered, seed) if unanswered else ()
            for prompt, picture in zip(unanswered, pictures, strict=True):
                receive(prompt, picture)
        self._refused |= {prompt for prompt, picture in answers.items() if picture is None}
        return {prompt: answers[prompt] for prompt in prompts if prompt in answers}

    def _pay(self, prompt: str, seed: int) -> bool:
        with self._lock:
            if self.count + self._unreached.total() >= self.budget:
                self.count += self._unreached.total()
                self._unreached.clear()
                return False
            self.count += 1
            if self._journal:  # first, since a request that is cut off may still be charged
                self._journal.note_request((prompt, seed))
            return True


def check_budget(generator: object, budget: float | None) -> None:
    require(
        not isinstance(generator, Metered) or (budget is not None and budget < float("inf")),
        "each request to this generator costs money, so it needs an explicit query budget (--query-budget N)",
    )
