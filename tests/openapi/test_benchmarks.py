"""The two benchmarks, on small descriptions."""

import json
import sys

from tests.openapi.support import described, one, parameter
from tests.support import ROOT, output_of


def test_both_contenders_are_measured(tmp_path):
    parameters = [
        parameter(n, "path", {"type": "string"}, required=True) for n in ("owner", "repo")
    ]
    parameters.append(parameter("per_page", schema={"type": "integer"}))
    responses = {
        "200": {"description": "", "content": {"application/json": {"schema": {"type": "object"}}}}
    }
    operation = {"operationId": "get_all_topics", "parameters": parameters, "responses": responses}
    text = json.dumps(described({"/repos/{owner}/{repo}/topics": {"get": operation}}))
    (tmp_path / "github.com").mkdir()
    for name in ("github.com/api.github.com.json", "stripe.com.json"):
        (tmp_path / name).write_text(text)
    options = ["--rounds=1", "--seconds=0.2", "--contender=Tercet", "--contender=FastMCP"]
    table = output_of(sys.executable, "-m", "benchmarks.openapi", tmp_path, *options, cwd=ROOT)
    assert "| GitHub: call, CPU µs |" in table and "| Stripe: tools | 2 | 1 (0.5x) |" in table


def test_a_description_with_a_skipped_operation_is_not_counted_whole(tmp_path):
    (tmp_path / "good.json").write_text(json.dumps(one()))
    (tmp_path / "bad.json").write_text(json.dumps(one(parameters=[{"$ref": "#/missing"}])))
    command = [sys.executable, "-m", "benchmarks.openapi.directory", tmp_path, "--sample=tuning"]
    assert "1 of 2 descriptions are served whole" in output_of(*command, cwd=ROOT)
