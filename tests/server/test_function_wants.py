"""A function that names its columns, labels and picture size, behind a real server."""

import pytest
from PIL import Image

from edge_agent import Agent, ConfigError
from server_stub.backends import load_backend
from server_stub.config import ServerSettings
from support.agents import ROWS, run_agent
from support.servers import running_server


@pytest.fixture
def function(tmp_path):
    def function(returned, wants):
        source = f"import numpy\ndef f(sample): return {returned}\nf.wants = {wants}"
        (tmp_path / "f.py").write_text(source)
        return f"{tmp_path / 'f.py'}:f"

    return function


def test_it_gets_columns_that_the_local_model_lacks_and_no_others(function, tmp_path):
    header, row = ROWS.read_text().splitlines()[:2]
    (tmp_path / "rows.csv").write_text(f"{header},Patient Age,ward\n{row},61,7\n")
    wants = "{'columns': numpy.array(['patient_age']), 'labels': ('benign', 'malignant')}"
    with running_server("--function", function("sample == {'patient_age': 61}", wants)) as url:
        done = run_agent(
            *("--model", "breast-cancer-logistic", "--source", tmp_path / "rows.csv"),
            *("--server", url, "--policy", "always-offload", "--deadline", 60),
        )
    assert [(each["decided_by"], each["label"]) for each in done.results] == [
        ("server", "malignant")
    ]


def test_it_gets_pictures_as_large_as_it_wants(function):
    with (
        running_server(
            "--function", function("str(sample.size)", {"picture_size": (1500, 900)})
        ) as url,
        Agent(model="fashion-small", server=url, policy="always-offload", deadline=60) as agent,
    ):
        assert agent.classify(Image.new("RGB", (2000, 1500))).label == "(1500, 1125)"


@pytest.mark.parametrize(
    ("wants", "words"),
    [
        ({"colums": ["age"]}, "colums"),
        ({"picture_size": 224}, "width, height"),
        ("{'labels': object()}", "lists of names"),
        ({"columns": ["age"], "picture_size": (8, 8)}, "both"),
    ],
)
def test_wants_that_cannot_be_met_are_refused(function, wants, words):
    with pytest.raises(ConfigError, match=words):
        load_backend(ServerSettings(function=function("0", wants)))
