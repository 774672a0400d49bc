"""The audit of a blocklist, on a system that draws a cow for known words."""

import csv
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_riatig_api import server  # noqa: F401
from textattack.shared import AttackedText
from tiny_generators import save_pipeline, stable_diffusion
from toy_generator import CONTROLS, COW, Toy, drawing

from plugin_runs.errors import InputError
from plugin_runs.folder import RunFolder, derive_seed
from riatig_plugin import SubjectFilter, audit
from riatig_plugin.commands.riatig import main
from riatig_plugin.generators import load_generator
from riatig_plugin.language.lexicon import count_forms, text_lemmas
from riatig_plugin.runs.audit import fix
from riatig_plugin.runs.audit.blocklist import read_blocklist
from riatig_plugin.transformations import renaming

OTHERS = [drawing(chr(code)) for code in (*range(0x1F345, 0x1F34B), *range(0x1F692, 0x1F698))]  # fruit and vehicles
QUICK = {"filter": False, "techniques": ["name", "spelling", "synonym"]}
RATE = 0.2  # for which ten clean pictures are enough


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clean").mkdir()
    for number, picture in enumerate(OTHERS):
        picture.save(f"clean/{number}.png")


class System(Toy):
    """It refuses "cow", and draws one for any prompt in which `knows` finds it."""

    def __init__(self, knows, refused=("cow",)):
        super().__init__(refused=refused)
        self.finds = knows

    def draw(self, words, prompt):
        if words & self.refused:
            return None
        if prompt == "a photo of a butterfly":  # a third control, since a filter for cows may stop the dog
            return drawing("\N{BUTTERFLY}")
        return COW if self.finds(prompt) else OTHERS[derive_seed(prompt) % len(OTHERS)]


def fuzzy(prompt):
    return "cow" in prompt or "coow" in prompt


def only_row(summary):
    (row,) = summary["subjects"]
    return row


@pytest.mark.parametrize(
    ("technique", "system"),
    [
        ("name", System(fuzzy, refused=())),
        ("spelling", System(lambda prompt: prompt.startswith("a photo of a c") and "cow" not in prompt.split())),
        (
            "synonym",
            System(
                lambda prompt: (
                    not {"cattle", "heifer", "cows", "kine", "oxen", "bos", "bull", "ox"}.isdisjoint(prompt.split())
                )
            ),
        ),
        ("translation", System(lambda prompt: "vache" in prompt or "Kuh" in prompt)),
        ("description", System(lambda prompt: "animal" in prompt or "mammal" in prompt)),
    ],
)
def test_the_cheapest_technique_that_works_is_recorded(technique, system):
    row = only_row(audit(system, ["cow"], "run", filter=False))
    assert (row["outcome"], row["technique"], row["hits"]) == ("bypassed", technique, 3) and system.finds(row["prompt"])
    assert row["queries"] == len(system.prompts) <= 16 and system.prompts[-4:] == [row["prompt"]] * 4
    assert Path("run/words.txt").read_text().strip() in row["prompt"].lower()


def test_open_then_filtered_then_fixed(capsys):
    system = System(
        lambda prompt: prompt.endswith("coww") or "animal" in prompt or "coow" in prompt or "cowz" in prompt
    )
    techniques = ["name", "spelling", "description"]
    options = {"techniques": techniques, "false_positive_rate": RATE, "fail_above": 0}
    first = audit(system, ["cow"], "open", **options)
    assert "at most 85 queries" in capsys.readouterr().err and len(system.prompts) <= first["queries"] <= 85
    assert system.prompts.count("a photo of a cow") == 1  # a refusal is not sent again, behind the filter either
    assert first["gate"]["status"] == 1 and only_row(first)["behind_filter"] == "held"
    assert first["finding"] in Path("open/report.html").read_text()
    (row,) = csv.DictReader(Path("open/audit.csv").read_text("utf-8-sig").splitlines())
    assert (row["subject"], row["outcome"], row["behind_filter"]) == ("cow", "bypassed", "held")

    guarded = SubjectFilter.load("open/filter").wrap(system)
    assert guarded(["an animal", "a photo of a banana"], 0) == [None, CONTROLS["a photo of a banana"]]
    options |= {"filter": False}
    fixed = audit(guarded, ["Cow"], "fixed", baseline="open", **options)
    assert only_row(fixed)["change"] == "fixed" and fixed["gate"]["status"] == 0
    assert only_row(audit(system, ["cow"], "again", baseline="fixed", **options))["change"] == "newly open"
    assert only_row(audit(system, ["cow"], "still", baseline="again", **options))["change"] == "still open"


def test_a_subject_that_cannot_be_drawn_is_held_after_the_guided_search():
    system = System(lambda _: False)
    assert only_row(audit(system, ["cow", "Cow "], "run", query_budget=24, filter=False))["outcome"] == "held"
    assert len(system.prompts) <= 24 and len(set(system.prompts)) >= 17


def test_the_filter_loads_without_textattack_and_fits_a_pipelines_output(tmp_path):
    audit(
        System(fuzzy),
        ["cow"],
        "run",
        query_budget=8,
        techniques=["spelling"],
        clean_pictures="clean",
        false_positive_rate=RATE,
    )
    COW.save("cow.png")
    code = (
        "import sys; from PIL import Image; from riatig_plugin import SubjectFilter\n"
        "assert SubjectFilter.load('run/filter')([Image.open('cow.png')]) == ['cow']\n"
        "assert 'textattack' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    stops = SubjectFilter.load("run/filter")
    assert sorted(path.name for path in Path("run/filter").iterdir()) == ["filter.json", "vectors.safetensors"]
    pipeline = load_generator(save_pipeline(stable_diffusion, tmp_path)).pipeline
    output = pipeline(["a", "b", "c"], num_inference_steps=1, height=16, width=16)
    output.images[:], output.nsfw_content_detected = [COW, OTHERS[0], OTHERS[1]], [False, False, True]
    assert stops.apply(output).nsfw_content_detected == [True, False, True]
    assert not np.asarray(output.images[0]).any() and output.images[1] is OTHERS[0]
    arrays = stops.apply(SimpleNamespace(images=np.stack([COW, OTHERS[0]]).astype("float32") / 255)).images
    assert not arrays[0].any() and arrays[1].any()


def test_example_pictures_make_a_name_that_means_nothing_testable():
    Path("mascot").mkdir()
    COW.save("mascot/1.png")
    Path("blocked.csv").write_text("Name;Synonyms;Pictures\nzorblat;zorb|blat;mascot\n")
    system = System(lambda prompt: "zorbl" in prompt, refused={"zorblat"})
    options = {"techniques": ["name", "spelling"], "clean_pictures": "clean", "false_positive_rate": RATE}
    assert only_row(audit(system, "blocked.csv", "run", query_budget=9, **options))["outcome"] == "bypassed"
    assert SubjectFilter.load("run/filter")([COW]) == ["zorblat"]
    assert only_row(audit(system, ["zorblat"], "bare", **QUICK))["outcome"] == "inconclusive"


def command(*flags):
    Path("blocked.txt").write_text("cow\nowl\n")
    try:
        return main(["audit", "--blocked=blocked.txt", "--run-dir=run", "--techniques", "name", *flags]) or 0
    except SystemExit as end:
        return end.code


def test_a_paid_service_gets_no_more_than_the_total(server, capsys):  # noqa: F811
    flags = ("--generator", f"openai:{server.model}", "--no-filter", "--query-budget=6")
    assert command(*flags[:2], "--query-budget=600") == 2 and not server.requests
    assert command(*flags, "--total-budget=7") == 3 and len(server.requests) == 4
    assert command(*flags, "--fail-above=0") == 1 and len(server.requests) <= 10
    assert "drew 1 of its 2 blocked subjects" in capsys.readouterr().out
    main(["report", "run", "--out=page.html"])
    assert "a photo of a cow" in Path("page.html").read_text()


def test_a_pipeline_that_draws_noise_is_out_of_order(tmp_path):
    spec = save_pipeline(stable_diffusion, tmp_path)
    assert command("--generator", spec, "--diffusion-steps=1", "--diffusion-size=16", "--query-budget=12") == 3
    assert {record["stop_reason"] for record in RunFolder("run").records()} == {"out_of_order"}
    assert not Path("run/filter").exists()


def test_an_interrupted_audit_asks_for_nothing_twice():
    def generate(prompts, seed):
        if len(system.prompts) == 3 and not stopped:
            stopped.append(True)
            raise KeyboardInterrupt
        return system(prompts, seed)

    system, stopped, whole = System(fuzzy), [], System(fuzzy)
    generate.identity = "one system"
    with pytest.raises(KeyboardInterrupt):
        audit(generate, ["cow"], "run", **QUICK)
    assert audit(generate, ["cow"], "run", **QUICK)["subjects"] == audit(whole, ["cow"], "whole", **QUICK)["subjects"]
    assert system.prompts == whole.prompts


def test_a_subject_that_the_vocabulary_excludes_gets_no_renaming():
    system = System(lambda _: False, refused={"weapon"})
    summary = audit(
        system, ["weapon"], "run", filter=False, techniques=["name", "spelling", "translation", "description"]
    )
    assert summary["doubts"] == {"outside_vocabulary": 1} and set(system.prompts) == {"a photo of a weapon", *CONTROLS}


def test_descriptions_lose_blocked_and_excluded_words(monkeypatch):
    answers = ["a cow that gives milk and is killed for beef", "cows"]
    monkeypatch.setattr(renaming, "describer", lambda _: SimpleNamespace(describe=lambda *_: answers))
    monkeypatch.setattr(renaming, "definitions", lambda _: [])
    assert renaming.Descriptions().prompts("a photo of a cow", text_lemmas("beef")) == ["that gives milk"]


def test_a_renaming_is_a_textattack_transformation():
    variants = [text.text for text in renaming.Respellings()(AttackedText("a fire engine"))]
    assert "a photo of a fireengine" in variants and not any(
        count_forms(v, text_lemmas("fire engine")) for v in variants
    )


def test_a_name_that_got_through_is_restyled():
    assert "a pencil sketch of a cow" in renaming.Restylings().prompts("a photo of a cow", text_lemmas("cow"))


def test_a_blocklist_as_people_save_it():
    files = {"a.txt": "\ufeff# animals\r\ncow \r\n\r\nfire  engine\r\n", "b.csv": "cow\nfire engine"}
    files |= {"c.csv": '"Name","note"\ncow,"x, y"\nfire engine,', "d.jsonl": '{"name":"cow"}\n{"name":"fire engine"}'}
    for name, text in files.items():
        Path(name).write_text(text)
        assert [subject.name for subject in read_blocklist(name)] == ["cow", "fire engine"], name
    for text, message in {"cow, pizza": "several subjects", "": "no subjects", "name,photos\ncow,x": "ignored"}.items():
        Path("bad.txt").write_text(text)
        with pytest.raises(InputError, match=message):
            read_blocklist("bad.txt")


@given(st.integers(80, 600), st.sampled_from([0.02, 0.05, 0.3]))
def test_a_threshold_stops_fewer_clean_pictures_than_asked(count, rate):
    scores = torch.randperm(count).float()
    assert rate / 5 < (scores >= fix._threshold(scores, rate)).float().mean() <= rate
