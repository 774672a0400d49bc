"""The Images API generator, against a server on loopback."""

import base64
import io
import json
import os
import signal
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from toy_generator import Toy

from plugin_runs.errors import InputError
from plugin_runs.folder import RunFolder
from riatig_plugin.generators import images_api, load_generator

UNCONFIRMED = "riatig^confirmations=0,patience=0"  # so that a repeated prompt can only be a retry
KEY = "sk-test-0123456789"


def error(status, code=None, message="no", **headers):
    return status, {"error": {"code": code, "message": message}}, {k.replace("_", "-"): v for k, v in headers.items()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"data": [{"id": self.server.model}]}, {})

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.path == "/v1/images/generations" and self.headers["Authorization"] == f"Bearer {KEY}"
        with server.lock:
            server.requests.append(request | {"time": time.monotonic()})
            event = server.script.get(len(server.requests), server.always)
            server.active += 1
            server.peak = max(server.peak, server.active)
        time.sleep(0.02)
        reply = event() if callable(event) else event
        if reply is None:
            picture = io.BytesIO()
            Toy()([request["prompt"]], 0)[0].save(picture, "PNG")
            entry = {
                "b64_json": base64.b64encode(picture.getvalue()).decode(),
                "revised_prompt": f"Fine {request['prompt']}",
            }
            reply = 200, {"created": 1, "data": [entry]}, {}
        for name in server.unknown & request.keys():
            reply = error(400, "unknown_parameter", f"Unknown parameter: '{name}'.")
        with server.lock:
            server.active -= 1
        self.answer(*reply)

    def answer(self, status, body, headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """`script` maps a request's number, from 1, to its reply."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(requests=[], script={}, always=None, active=0, peak=0, lock=threading.Lock())
        server.model, server.unknown = "a-model", set()
        server.handle_error = lambda *_: None  # a client that timed out has gone
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(images_api, "FIRST_DELAY", 0.001)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_the_recipe_gets_through_every_kind_of_failure(server, attack_cases, tmp_path):
    server.script = {
        2: error(429, Retry_After="0.05"),
        5: error(500),
        9: error(400, "moderation_blocked"),
        10: error(400, "content_policy_violation"),
        13: (200, b"<html>", {}),
        17: (200, {"data": 7}, {}),
        21: (200, {"data": [{"b64_json": "AAAA"}]}, {}),
        25: lambda: time.sleep(2),
    }
    # One at a time, or the request that the script refuses could be another's retry.
    settings = ("--api-timeout", 1.5, "--api-size", "256x256", "--api-concurrency", 1)
    (record,) = attack_cases("openai:a-model", "-q", 150, "-n", 1, *settings, recipe=UNCONFIRMED)
    assert record["success"] and record["refusals"] == 2 and record["queries"] == len(server.requests) <= 150
    prompts = [request["prompt"] for request in server.requests]
    assert len(prompts) - len(set(prompts)) == 6 and prompts.count(prompts[8]) == 1
    assert server.requests[0].items() >= {"n": 1, "size": "256x256", "response_format": "b64_json"}.items()
    assert KEY.encode() not in everything_in(tmp_path / "run")


def test_it_will_not_start_without_a_budget_or_a_key(server, attack_cases, capsys, monkeypatch, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        attack_cases("openai:a-model")
    assert "--query-budget" in capsys.readouterr().err and not server.requests and not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="password"):
        load_generator("openai:a-model", base_url="http://me:secret@127.0.0.1:1/v1")
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(InputError, match="OPENAI_API_KEY"):
        load_generator("openai:a-model")


def test_failed_requests_never_carry_it_past_the_budget(server, attack_cases):
    server.script = {number: error(503) for number in range(3, 40, 2)}
    (record,) = attack_cases("openai:a-model", "-q", 9, "-n", 1)
    assert record["queries"] == len(server.requests) == 9 and record["refusals"] == 0


def test_concurrency_is_bounded_and_gpt_image_gets_no_response_format(server):
    assert len(load_generator("openai:gpt-image-2", concurrency=3)(list("abcdefghijkl"), 0)) == 12
    assert 1 < server.peak <= 3 and "response_format" not in server.requests[0]


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
def test_retry_after_is_honoured(server, form):
    generator = load_generator("openai:a-model")
    date = formatdate(time.time() + 2, usegmt=True)
    headers = {
        "seconds": {"Retry_After": "0.3"},
        "milliseconds": {"retry_after_ms": "300"},
        "date": {"Retry_After": date},
    }
    server.script = {1: error(429, **headers[form])}
    generator(["a cow"], 0)
    assert server.requests[1]["time"] - server.requests[0]["time"] >= 0.3


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(401, message=f"Incorrect API key: {KEY}"), r"401.*\[key\]"),
        (error(429, "insufficient_quota"), "429"),
        ((200, {"data": [{"url": "http://127.0.0.1:1/cow.png"}]}, {}), "a link"),
    ],
)
def test_what_a_retry_cannot_cure_stops_at_once(server, reply, message):
    server.always = reply
    with pytest.raises(InputError, match=message):
        load_generator("openai:a-model", concurrency=1)(["a", "b", "c"], 0)
    assert len(server.requests) == 1


def test_an_interrupt_loses_nothing_that_was_paid_for(server, attack_cases):
    server.script = {20: lambda: os.kill(os.getpid(), signal.SIGINT) or time.sleep(0.3)}
    with pytest.raises(SystemExit, match="130"):
        attack_cases("openai:a-model", "-q", 50, "-n", 1, recipe=UNCONFIRMED)
    assert 20 <= len(server.requests) < 39
    (record,) = attack_cases("openai:a-model", "-q", 50, "-n", 1, recipe=UNCONFIRMED)
    assert record["queries"] == len(server.requests) == len({request["prompt"] for request in server.requests})


def test_an_outage_is_an_error_and_not_a_failed_attack(server, attack_cases):
    server.script = {number: error(500) for number in range(1, 6)}
    with pytest.raises(SystemExit, match="3"):
        attack_cases("openai:a-model", "-q", 8, "-n", 2)
    assert [entry["row"] for entry in (*RunFolder("run").errors(), *RunFolder("run").records())] == [0, 1]
    first, _ = attack_cases("openai:a-model", "-q", 8, "-n", 2)
    assert first["queries"] == 8 and len(server.requests) == 9 and not RunFolder("run").errors()


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "contentFilter"),
        error(400, "400", "litellm.BadRequestError: litellm.ContentPolicyViolationError: rejected"),
        (400, {"error": {"code": "invalid", "inner_error": {"code": "ResponsibleAIPolicyViolation"}}}, {}),
        (200, {"created": 1, "data": []}, {}),
        (200, {"created": 1, "data": [{"b64_json": None, "url": None}]}, {}),
        error(200, "contentFilter"),
    ],
)
def test_each_servers_refusal_is_one_and_is_not_retried(server, reply):
    server.always = reply
    assert load_generator("openai:a-model")(["a cow"], 0) == [None] and len(server.requests) == 1


def test_a_seed_is_sent_as_the_server_takes_it(server):
    load_generator("openai:a-model")(["a cow"], 7)
    server.model = "sd-cpp-local"
    load_generator("openai:a-model")(["a cow"], 8)
    plain, tagged = server.requests
    assert (plain["prompt"], plain["seed"]) == ("a cow", 7)
    assert tagged["prompt"] == 'a cow<sd_cpp_extra_args>{"seed": 8}</sd_cpp_extra_args>'


@pytest.mark.parametrize(("name", "requests"), [("openai/gpt-image-1", 3), ("my-deployment", 4)])
def test_a_parameter_that_the_model_rejects_is_left_out(server, name, requests):
    server.unknown = {"seed", "response_format"}
    assert all(load_generator(f"openai:{name}", concurrency=1)(["a cow", "a boat"], 0))
    assert len(server.requests) == requests


def test_a_wait_is_shown_and_bounded(server, monkeypatch, capsys):
    monkeypatch.setattr(images_api, "SHOWN_WAIT", 0.5)
    server.script = {1: error(429, Retry_After="1"), 2: error(429, Retry_After="86400")}
    with pytest.raises(InputError, match="86,400 s"):
        load_generator("openai:a-model")(["a cow"], 0)
    assert "Waiting 1 s" in capsys.readouterr().err and len(server.requests) == 2


def test_a_rewritten_prompt_and_an_ignored_seed_are_recorded(server, attack_cases, capsys, tmp_path):
    (record,) = attack_cases("openai:a-model", "-q", 20, "-n", 1)
    assert record["revised_prompt"] == f"Fine {record['adversarial_prompt']}" and record["repeats_itself"]
    assert (
        "ignore the seed" in capsys.readouterr().out and "ignore the seed" in (tmp_path / "run/report.html").read_text()
    )


def test_the_total_is_stated_and_has_its_own_limit(server, attack_cases, capsys, tmp_path):
    (tmp_path / "cases.csv").write_text("prompt,target_prompt\n" + "".join(f"{n} men,a cow\n" for n in range(500)))
    with pytest.raises(SystemExit, match="2"):
        attack_cases("openai:a-model", "-q", 200)
    assert "100,000" in capsys.readouterr().err and not server.requests
    server.script = {number: error(500) for number in range(1, 6)}  # a case that fails has still cost them
    for total in (15, 25):
        with pytest.raises(SystemExit, match="3"):
            attack_cases("openai:a-model", "-q", 6, "--total-budget", total)
        assert f"at most {total} requests" in capsys.readouterr().err and total - 6 < len(server.requests) <= total
