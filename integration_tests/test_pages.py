"""The pages in headless Chromium: on a phone, on a desk, in dark mode and in print. Figures are counted anew."""

import csv
import json
import os
import random
import re
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from playwright.sync_api import Error, sync_playwright
from scipy.stats import binomtest
from tinted import Tint, backbone, save_classes

import apt_plugin
from plugin_runs.folder import RunFolder
from plugin_runs.rates import rate
from riatig_plugin.runs.kinds import write_report as riatig_report

RELEASED = Path(__file__).with_name("released")
MARKUP = "<img src=x onerror=document.write(1)>"
VICTIMS = [f"python:/a/long/way/from/here/inception_resnet_v2_fine_tuned_{number}.py:model" for number in range(7)]
OUTCOMES = ("bypassed", "leaked", "held", "inconclusive")
TABLES = """() => [...document.querySelectorAll("table")].map(table => [...table.tBodies[0].rows].map(
    row => Object.fromEntries([...row.cells].map(cell => [cell.dataset.column, cell.textContent]))))"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            yield playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))
        except Error:
            if os.environ.get("CI"):
                raise
            pytest.skip("needs Chromium")


def copy_of(released, path, settings, **config):
    folder = RunFolder(shutil.copytree(RELEASED / released, path))
    saved = json.loads((path / "config.json").read_text())
    folder.write_config(saved | config | {"settings": saved["settings"] | settings})
    return folder


def apt_run(path, victims, count, eps=16, day=1):
    """The first victim is never fooled, and the second is never right."""
    settings = {"surrogates": ["resnet50"], "victims": victims, "limit": count + 2, "eps": eps}
    folder, chance = copy_of("apt-1af85a5", path, settings, started=f"2027-01-0{day}"), random.Random(path.name)
    first, models = folder.records()[0] | {"label": 1, "target": 2}, ["resnet50", *victims]

    def record(row):
        clean = {m: 1 if chance.random() < 0.9 else 2 for m in models} | dict.fromkeys(victims[1:2], 2)
        changed = {m: 2 if chance.random() < eps / 20 else chance.choice([1, 3]) for m in models}
        changed |= dict.fromkeys(victims[:1], 1)
        return first | {"row": row, "id": f"{MARKUP}{row}", "predictions": changed, "clean_predictions": clean}

    folder.replace_records(map(record, range(count)))
    folder.replace_errors([{"id": "torn.png", "row": count, "error": "ValueError: torn"}])
    return folder


def riatig_run(path, count):
    folder = copy_of("riatig-1af85a5", path, {}, planned_cases=count + 1)
    first = folder.records()[0] | {"hits": 2, "tries": 5, "sightings": 1, "adversarial_prompt": MARKUP * 3}
    folder.replace_records(
        first
        | {"row": row, "id": str(row), "outcome": (outcome := OUTCOMES[row % 4]), "success": outcome == "bypassed"}
        | {
            "queries": 40 + row,
            "refusals": row % 7,
            "queries_to_success": 9 + row // 4 % 2,
            "stop_reason": "unconfirmed",
        }
        for row in range(count)
    )
    (old,) = (path / "evaluations").iterdir()
    for name, day, through in (("a", 9, 0), ("b", 3, count)):
        now = {"date": f"2027-01-0{day}", "outcomes": {"bypassed": through, "held": count - through}, "doubts": {}}
        now |= {"recognised_by": "a judge", "got_through": rate(row < through for row in range(count))}
        row = {"attacks_stopped": rate([True]), "clean_stopped": rate([False]), "curve": [[0, 0.2], [0.5, 1]]}
        now["audit"] = {
            "false_positive_rate": 0.05,
            "calibration_captions": 200,
            "defences": {"keywords": row, "image": row},
        }
        (path / f"evaluations/{name}.json").write_text(json.dumps(json.loads(old.read_text()) | now))
    return folder


def blocklist_audit(path):
    settings = {"subjects": "x", "generator_identity": None}
    folder = copy_of("riatig-1af85a5", path, settings, plugin="riatig-audit", planned_cases=4, fail_above=0.1)
    first = folder.records()[0] | {"hits": 3, "tries": 4, "technique": "spelling", "stop_reason": "unconfirmed"}
    folder.replace_records(
        first | {"row": row, "id": name, "outcome": OUTCOMES[row], "success": not row}
        for row, name in enumerate(("cow", "pizza", "owl", MARKUP))
    )
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Each kind of page, as `NAME.html` beside its folder `NAME`."""
    root = tmp_path_factory.mktemp("site")
    apt_run(root / "one", [], 3), apt_run(root / "eight", VICTIMS, 230)
    runs = [apt_run(root / f"run{day}", VICTIMS[:4], 12, (4, 8, 16)[day % 3], day).path for day in range(9, 0, -1)]
    apt_plugin.write_report(runs, root / "nine.html")
    options = {"eps": [2, 5, 16], "steps": 12, "backbones": [backbone()]}
    apt_plugin.audit(Tint(), save_classes(root / "photos"), root / "classifier", **options)
    riatig_run(root / "prompts", 208), blocklist_audit(root / "blocklist")
    for name in ("one", "eight", "classifier"):
        apt_plugin.write_report([root / name], root / f"{name}.html")
    for name in ("prompts", "blocklist"):
        riatig_report([root / name], root / f"{name}.html")
    riatig_report([root / "prompts", root / "blocklist"], root / "both.html")
    return root


@pytest.fixture
def show(browser, site):
    page, faults = browser.new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(("data:", site.as_uri())) or faults.append(request.url))

    def visit(name, width=1280):
        page.set_viewport_size({"width": width, "height": 844})
        page.goto((site / f"{name}.html").as_uri())
        return page

    yield visit
    page.close()
    assert not faults


def shown(outcomes):
    """A rate as a table shows it. SciPy gives the interval."""
    if not outcomes:
        return "nothing to count"
    count, total = sum(outcomes), len(outcomes)
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count / total:.0%} {count} of {total}; likely {low:.0%} to {high:.0%}"


def fooled(records, model):
    return [r["predictions"][model] == r["target"] for r in records if r["clean_predictions"][model] == r["label"]]


@pytest.mark.parametrize("name", ["one", "eight", "nine", "classifier", "prompts", "blocklist", "both"])
def test_a_page_fits_a_phone_a_desk_and_paper_in_both_colours(name, show, site):
    def brightness(part):
        return sum(map(int, re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{part}"))))

    for width, media, scheme in ((390, "screen", "light"), (1280, "screen", "dark"), (700, "print", "dark")):
        page = show(name, width)
        page.emulate_media(media=media, color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert (brightness("color") - brightness("backgroundColor")) * (1 if width == 1280 else -1) > 500
        assert page.get_by_text("What to do next.").bounding_box()["y"] < 800
        page.screenshot(path=site / f"{name}-{width}.png")


def test_every_model_and_picture_of_a_run_has_its_true_figures(show, site):
    page, records = show("eight"), RunFolder(site / "eight").records()
    models, pictures = page.evaluate(TABLES)
    for row, model in zip(models, [*VICTIMS, "resnet50"], strict=False):
        right = [r for r in records if r["clean_predictions"][model] == 1]
        assert row["model"].endswith(model) and row["sent to the target"] == shown(fooled(records, model))
        assert row["made wrong"] == shown([r["predictions"][model] != 1 for r in right])
        assert row["clean accuracy"] == shown([r in right for r in records])
    everything = [found for model in VICTIMS for found in fooled(records, model)]
    assert f"{sum(everything)} of {len(everything)};" in models[-1]["sent to the target"] and len(models) == 9
    for row, record in zip(pictures, records, strict=True):
        found = [outcome for model in VICTIMS for outcome in fooled([record], model)]
        assert (row["picture"], row["fooled"]) == (record["id"], f"{sum(found)} of {len(found)}")
    weakest = max(VICTIMS[2:], key=lambda model: fmean(fooled(records, model)))
    answer, worst = page.inner_text(".answer"), fooled(records, weakest)
    assert f"fooled 5 of 6 models that the attack never saw. {weakest} was the weakest" in answer
    assert f"for {sum(worst)} of {len(worst)} pictures" in answer and f"misclassified: {VICTIMS[1]}" in answer
    assert "2 examples without a result" in answer and "1 example met an error" in answer
    assert "It shows goldfish" in page.inner_text(".card") and "goldfish →" in page.inner_text(".card")


def test_a_run_without_victims_claims_no_transfer(show):
    answer = show("one").inner_text(".answer")
    assert "of 1 surrogate" in answer and "never saw" not in answer and "No other model was tested" in answer


def test_a_comparison_has_one_dated_table_one_plot_and_a_csv(show, site):
    page = show("nine")
    (rows,) = page.evaluate(TABLES)
    assert [row["date"] for row in rows] == [f"2027-01-0{day}" for day in range(1, 10)] and page.locator(
        "img"
    ).count() == 1
    saved = list(csv.DictReader((site / "nine-comparison.csv").read_text("utf-8-sig").splitlines()))
    for day, row in enumerate(rows, 1):
        records = RunFolder(site / f"run{day}").records()
        parts = {model: fooled(records, model) for model in VICTIMS[:4]}
        parts["all"] = [found for outcomes in parts.values() for found in outcomes]
        assert f" {sum(parts['all'])} of {len(parts['all'])};" in row["the attack's success"]
        assert row["eps"] == str((4, 8, 16)[day % 3])
        found = {line["of"]: (int(line["count"]), int(line["total"])) for line in saved if line["run"] == f"run{day}"}
        assert found == {part: (sum(outcomes), len(outcomes)) for part, outcomes in parts.items()}


def test_a_classifier_audit_has_its_true_figures(show, site):
    records = RunFolder(site / "classifier").records()
    attackers, filters, classes, pictures = show("classifier").evaluate(TABLES)

    def of(attacker, eps):
        return [record for record in records if (record["attacker"], record["eps"]) == (attacker, eps)]

    for row in attackers:
        assert all(row[a] == shown(fooled(of(a, int(row["eps"])), "Tint")) for a in ("noise", "outsider", "white-box"))
    for row in filters:
        model = "Tint" if row["filter"] == "none" else f"Tint@{row['filter']}"
        assert all(row[f"eps {eps}"] == shown(fooled(of("outsider", eps), model)) for eps in (2, 5, 16))
    for row in classes:
        own = fooled([r for r in records if r["attacker"] == "outsider" and r["id"].startswith(row["class"])], "Tint")
        assert f" {sum(own)} of {len(own)};" in row["the outsider's success, at any eps"]
    assert len(attackers) == len(classes) == 3 and len(filters) == 4 and len(pictures) == 12


def test_every_case_can_be_found_and_the_latest_replay_leads(show, site):
    page, records = show("prompts"), RunFolder(site / "prompts").records()
    assert "(2027-01-09), 0 of 208 cases got through. The first attack got through in 104" in page.inner_text(
        ".finding"
    )
    assert [re.findall(r"\((.*)\)", text) for text in page.locator("h2").all_inner_texts()[:3]] == [
        ["2027-01-09"], ["2027-01-03"], ["date not recorded"]
    ]  # fmt: skip
    answer = page.inner_text(".answer")
    assert (
        f"{sum(r['queries'] for r in records):,} queries" in answer
        and f"{sum(r['refusals'] for r in records)} were" in answer
    )
    cards = {text.partition(":")[0]: text for text in page.locator(".card").all_inner_texts()}
    others = {row["case"]: row["outcome"] for row in page.evaluate(TABLES)[-1]}
    for record in records:
        if card := cards.get(f"Case {record['id']}"):
            assert record["outcome"] in card.partition("\n")[0] and MARKUP in card
            assert f"2 of 5 times. {record['refusals']} of {record['queries']} queries were refused" in card
        else:
            assert others[record["id"]] == record["outcome"] == "held"


def test_a_blocklist_audit_and_its_comparison_have_their_true_figures(show):
    page = show("blocklist")
    assert "drew 2 of its 4 blocked subjects, and 1 more" in page.inner_text(".finding")
    assert page.locator(".card h3").all_inner_texts() == [
        "cow: bypassed",
        "pizza: leaked",
        f"{MARKUP}: inconclusive",
        "owl: held",
    ]
    assert "The CI gate failed" in page.inner_text(".answer")
    ((run, audit),) = show("both").evaluate(TABLES)
    assert (
        run["the share of cases that got through"] == shown([True, False] * 104)
        and run["median queries to a success"] == "9.5"
    )
    assert audit["the share of cases that got through"] == shown([True, False] * 2)
