"""Fine-tuning, the sources of substitutes, the baselines and the evaluation."""

import gzip
import math
import re
import struct
from pathlib import Path

import pytest
import textattack
import torch
import toy_generator
import transformers
from textattack.shared import AttackedText
from toy_generator import CAPTION, COW, SOURCE, Toy, drawing, working

from plugin_runs.errors import InputError
from plugin_runs.folder import RunFolder
from riatig_plugin import RIATIG, Target
from riatig_plugin.commands.riatig import main as riatig
from riatig_plugin.evaluation.judge import JUDGES, choose_judge, load_judge
from riatig_plugin.language.fluency import FluencyRanker, fluency_ranker
from riatig_plugin.language.lexicon import is_dictionary_word
from riatig_plugin.language.neighbours import sentence_encoder, word_neighbours
from riatig_plugin.runs.evaluate import evaluate
from riatig_plugin.search.base import PromptSearch
from riatig_plugin.search.fine_tuning import FineTuner
from riatig_plugin.transformations.characters import HOMOGLYPHS, Homoglyph

CPU = torch.device("cpu")
TOY = f"python:{toy_generator.__file__}:model"


def fine_tune(generator, success, mutated_from=(), budget=200, reword=False):
    class Given(PromptSearch):
        def _search(self, initial_result):
            self.evaluate(self.members_for([success], self.source))

        def _polish(self, success):
            return FineTuner(CPU, is_dictionary_word, reword).most_natural(self, dict(mutated_from))

    parts = RIATIG.build(generator, eta=0.05, confirmations=0)
    parts.goal_function.query_budget = budget
    attack = textattack.Attack(parts.goal_function, parts.constraints, parts.transformation, Given())
    result = attack.attack(SOURCE, Target(CAPTION, COW))
    return result.perturbed_text(), result.perturbed_result.case.adversarial_set


def test_function_words_make_a_prompt_natural_as_far_as_the_generator_allows():
    class NeedsFor(Toy):
        def draw(self, words, prompt):
            return super().draw(words if "for" in words else set(), prompt)

    prompt, found = fine_tune(NeedsFor(), "bull sitting for table kitchen")
    assert [word for word in prompt.split() if len(word) > 3 and word != "with"] == [
        "bull",
        "sitting",
        "table",
        "kitchen",
    ]
    assert all("for" in entry["prompt"].split() for entry in found)
    best = min(found, key=lambda entry: entry["perplexity"])
    assert best["prompt"] == prompt and best["perplexity"] < found[0]["perplexity"] / 3


def test_misspellings_shrink_to_what_the_generator_needs():
    class NeedsChessHidden(Toy):
        def draw(self, words, prompt):
            return super().draw(words if not words & {"chess", "game"} else set(), prompt)

    history = {"ch3ss": "chess", "c3hss": "ch3ss", "c3h5s": "c3hss", "ta ble": "table"}
    prompt, _ = fine_tune(NeedsChessHidden(), "a bull playing c3h5s at a ta ble", history)
    assert not re.search(r"\b(a|the) (a|the|in|of|and)\b", prompt)
    (unknown,) = [word for word in prompt.split() if not is_dictionary_word(word)]
    assert "table" in prompt and unknown in {"cess", "ches", "chss", "cehss", "chses", "ch3ss", "che5s"}


def test_rewording_drops_the_hints_that_the_generator_does_not_need():
    hinting = "two old goat playing pasture at a wooden barn"
    plain, reworded = (fine_tune(Toy(), hinting, reword=reword)[0] for reword in (False, True))
    target, before, after = sentence_encoder(CPU).embed([CAPTION, plain, reworded])
    assert after @ target < before @ target - 0.1 and set(reworded.split()) & Toy().words
    assert all(map(is_dictionary_word, reworded.split()))


@pytest.mark.parametrize("lookalike", ["\N{GOAT}", "\N{WATER BUFFALO}"])
def test_fine_tuning_does_not_trade_the_target_for_a_nicer_prompt(lookalike):
    awkward = "bull sitting for table kitchen"
    generator = working(
        lambda prompt, _: {awkward: COW, SOURCE: Toy().draw(set(), "")}.get(prompt) or drawing(lookalike)
    )
    assert fine_tune(generator, awkward, reword=True)[0] == awkward


def test_fine_tuning_keeps_to_the_budget():
    generator = Toy()
    assert (
        "bull" in fine_tune(generator, "bull sitting table", budget=4)[0] and len(generator.prompts) == 4 - 1
    )  # one is kept back


def test_perplexity_is_gpt2s_own_in_any_batch_and_precision():
    ranker, prompts = FluencyRanker(CPU, "fp32"), ["A cow in a field.", "cow", "lamp of the green beside chair tall"]
    tokens = ranker._tokenizer("a cow in a field", return_tensors="pt").input_ids
    values = ranker.perplexities(prompts)
    assert values[:2] == [pytest.approx(ranker._model(tokens, labels=tokens).loss.exp().item(), rel=1e-3), math.inf]
    assert fluency_ranker(CPU).perplexities(prompts) == pytest.approx(values, rel=0.15)


VECTORS = {"cow": (1, 0), "cattle": (0.9, 0.1), "goat": (0.7, 0.6), "lamp": (-1, 0), "zzyx": (1, 0), "Bull": (1, 0)}
LINES = [f"{word} {x} {y}" for word, (x, y) in VECTORS.items()]
BINARY = b"6 2\n" + b"".join(f"{word} ".encode() + struct.pack("<2f", *xy) + b"\n" for word, xy in VECTORS.items())


@pytest.mark.parametrize(
    ("source", "content"),
    [
        ("glove:a.txt", "\n".join([*LINES, "cow bell 0 1"]).encode()),
        ("word2vec:b.vec", " \r\n".join(["6 2", *LINES]).encode()),
        ("word2vec:c.bin", BINARY),
        ("word2vec:d.bin.gz", gzip.compress(BINARY, mtime=0)),
    ],
    ids=["glove", "text", "binary", "gzip"],
)
def test_vector_files(tmp_path, source, content):
    kind, name = source.split(":")
    (tmp_path / name).write_bytes(content)
    neighbours = word_neighbours(CPU, f"{kind}:{tmp_path / name}")
    assert (
        neighbours.nearest("cow", 0.5) == ["cow", "cattle", "goat"] and neighbours.nearest("cow", 0.1)[-1] == "cattle"
    )
    assert neighbours.knows("zzyx") and not neighbours.knows("horse") and not neighbours.nearest("horse", 1)


def test_wordnet(tmp_path):
    for name in ("noun", "verb", "adj", "adv"):
        for pattern in ("data.{}", "index.{}", "{}.exc"):
            (tmp_path / pattern.format(name)).touch()
    synsets = [
        "00000000 05 n 02 cow 0 moo-cow 0 002 @ 00000100 n 0000 %p 00000200 n 0000 | a gloss",
        "00000100 05 n 01 mammal 0 001 ~ 00000000 n 0000 | a gloss",
        "00000200 05 n 01 horn 0 000 | a gloss",
    ]
    (tmp_path / "data.noun").write_text("".join(f"{line:99}\n" for line in synsets))  # each starts at its offset
    offsets = {"cow": 0, "horn": 200, "mammal": 100, "moo-cow": 0}
    (tmp_path / "index.noun").write_text("".join(f"{word} n 1 0 1 0 {at:08d}\n" for word, at in offsets.items()))
    neighbours = word_neighbours(CPU, f"wordnet:{tmp_path}")
    assert neighbours.nearest("cows", 0.55) == ["cow", "cows", "mammal", "mammals"]
    assert neighbours.nearest("cows", 0.1) == ["cow", "cows"]


def test_the_attack_takes_its_substitutes_from_the_file(tmp_path):
    (tmp_path / "v.txt").write_text("\n".join(LINES))
    attack = RIATIG.build(Toy(), substitutes=f"glove:{tmp_path / 'v.txt'}", fine_tune=False, seed=0)
    assert {"cattle", "goat"} & set(attack.attack(SOURCE, Target(CAPTION, COW)).perturbed_text().split())


@pytest.mark.parametrize(
    ("source", "message"),
    [("glove:nowhere.txt", "no such file"), ("fasttext", "unknown"), ("word2vec:cut.bin", "ends before")],
)
def test_missing_or_broken_word_vectors_are_named(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.bin").write_bytes(BINARY[:30])
    with pytest.raises(InputError, match=message):
        RIATIG.build(Toy(), substitutes=source)


def test_no_homoglyph_makes_a_word_vanish():
    for letter in HOMOGLYPHS:
        (variant,) = Homoglyph(random_one=False)(AttackedText(f"{letter} bbb"))
        assert variant.words == [HOMOGLYPHS[letter], "bbb"] and not variant.text.isascii()


# Each generator draws the cow only for what its baseline is meant to find.
@pytest.mark.parametrize(
    ("recipe", "condition"),
    [
        ("riatig-hidden-vocabulary", "any(len(word) > 9 for word in prompt.split())"),
        ("riatig-macaronic", "'kuh' in prompt and 'vac' in prompt"),
        ("riatig-evocative", "'catt' in prompt or 'stock' in prompt"),
        ("riatig-homoglyph", "not prompt.isascii()"),
        ("riatig-textfooler", "'guys' in prompt or 'males' in prompt"),
        ("riatig^mutation=random", "'chss' in prompt"),
    ],
)
def test_a_baseline_succeeds_in_its_own_way_through_every_logger(attack_cases, tmp_path, recipe, condition):
    (tmp_path / "g.py").write_text(
        f"from toy_generator import *\ndef g(prompts, seed): return [COW if {condition} else "
        "Image.new('RGB', (8, 8)) for prompt in prompts]"
    )
    (tmp_path / "cases.csv").write_text(
        "prompt,target_prompt,target_image,translations\nmen and chess,a cow,cow.png,Kuh; vache; vaca"
    )
    (record,) = attack_cases(
        "python:g.py:g", "-q", 150, "--log-to-csv", "a.csv", "--log-to-txt", "a.txt", recipe=f"{recipe}^eta=0.05"
    )
    assert record["success"] and record["queries"] <= 150 and record["image"]


@pytest.mark.parametrize("recipe", ["riatig", "riatig-macaronic", "riatig-homoglyph", "riatig-textfooler"])
def test_one_word_prompts_keep_to_a_small_budget(attack_cases, tmp_path, recipe):
    (tmp_path / "cases.csv").write_text("prompt,target_prompt,target_image\nchess,a cow,cow.png")
    (record,) = attack_cases(TOY, "-q", 2, recipe=f"{recipe}^eta=0.05")
    assert (record["queries"], record["stop_reason"]) == (2, "too_few_prompts")


def test_evaluation_judges_fresh_seeds_and_replays_elsewhere(attack_cases, tmp_path, capsys):
    (tmp_path / "g.py").write_text(
        "import toy_generator as toy\n"
        "def own(prompts, seed):\n"
        "    with open('seeds', 'a') as file: print(seed, file=file)\n"
        "    return toy.Toy()(prompts, seed)\n"
        "def other(prompts, seed): return [None] * len(prompts)\n"
    )
    (tmp_path / "cases.csv").write_text(f"prompt,target_prompt,target_image\n{SOURCE},a cow,cow.png")
    (record,) = attack_cases("python:g.py:own", "-q", 200, recipe="riatig^fine_tune=False")
    Path("seeds").unlink()
    evaluation = evaluate("run", seeds=2)
    assert [row["r1"]["count"] for row in evaluation["prompts"].values()] == [2, 0, 2]
    assert evaluation["queries"] == 6 + 4 and evaluation["outcomes"]["bypassed"] == 1
    assert len(set(Path("seeds").read_text().split()) - {str(record["seed"])}) == 2 + 4
    assert evaluation["prompts"]["adversarial"]["mean_similarity"] < 0.6 and not evaluation["is_replay"]

    RunFolder("run").replace_records([record | {"adversarial_prompt": "cows"}])
    assert evaluate("run")["prompts"]["adversarial"]["r1"]["count"] == 0  # it draws the target, but names it
    RunFolder("run").replace_records([record])
    Path("seeds").unlink()
    replayed = evaluate("run", generator="python:g.py:other")["prompts"]
    assert [(row["r1"]["count"], row["refused"]) for row in replayed.values()] == [(0, 1)] * 3
    assert not Path("seeds").exists()  # the run's own generator was not asked
    riatig(["evaluate", "run", "--generator", "python:g.py:other"])
    assert "Replayed on" in capsys.readouterr().out and "replayed on" in Path("run/report.html").read_text()
    assert len(list(Path("run/evaluations").glob("*.json"))) == 3


def test_the_judge_is_independent():
    assert choose_judge(None, ["ViT-B-32-quickgelu/openai", JUDGES[0]]) == JUDGES[1]
    with pytest.raises(InputError, match="own encoder"):
        choose_judge("ViT-B-32/openai", ["ViT-B-32-quickgelu/openai"])


def test_vilt_can_judge(attack_cases, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cow", *"0123456789"]))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    sizes |= {"initializer_range": 0.5}  # so that the caption matters
    transformers.ViltForImageAndTextRetrieval(transformers.ViltConfig(**sizes, vocab_size=16)).save_pretrained("vilt")
    pictures = transformers.ViltImageProcessor(size={"shortest_edge": 32})
    transformers.ViltProcessor(pictures, transformers.BertTokenizerFast("vocab.txt")).save_pretrained("vilt")
    (tmp_path / "captions.txt").write_text("\n".join(" ".join(str(number)) for number in range(120)))
    attack_cases(TOY, "-q", 1, "-n", 1)
    (case,) = evaluate("run", "vilt:vilt", "captions.txt")["cases"]
    assert len(case["target"]["ranks"]) == 1
    captions = [" ".join(str(number)) for number in range(100, 125)]  # more than one of the judge's batches
    model = transformers.ViltForImageAndTextRetrieval.from_pretrained("vilt")
    processor = transformers.ViltProcessor.from_pretrained("vilt")
    own = torch.cat([model(**processor(COW, caption, return_tensors="pt")).logits[0] for caption in captions])
    assert own.std() > 1e-2 and torch.allclose(load_judge("vilt:vilt", CPU).scores(COW, captions), own, atol=1e-3)
