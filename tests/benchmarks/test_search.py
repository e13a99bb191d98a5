"""The search benchmark, on data small enough to score by eye."""

import json
import sys

from tests.support import ROOT, output_of


def test_it_scores_a_folder_and_a_description(tmp_path):
    tools = {"PDF&Reader": "Reads a document.", "weather": "Gives the forecast."}
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    rows = ["forecast,weather", "forecasts,weather", "document,weather", "zebra,PDF&Reader"]
    (tmp_path / "queries.csv").write_text("\n".join(["Query,Tool", *rows]))
    operation = {"operationId": "pets/list", "summary": "List pets"}
    (api := tmp_path / "api.json").write_text(json.dumps({"paths": {"/": {"get": operation}}}))
    options = "--contenders", "fastmcp,words", "--size", 20
    table = output_of(sys.executable, "-m", "benchmarks.search", tmp_path, api, *options, cwd=ROOT)
    assert "| 2 | 4 | fastmcp | 25.0% | 25.0% |" in table
    assert "| 2 | 4 | words | 50.0% | 50.0% |" in table
    assert "| api.json | 1 | 1 | words | 100.0% | 100.0% |" in table
    assert table.count(" ms |\n") == 2
