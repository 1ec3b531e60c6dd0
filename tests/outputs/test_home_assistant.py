import json

import jinja2
import pytest

from edge_agent.outputs.home_assistant import discovery


def state_for(label):
    """Home Assistant renders the template with Jinja, and strips the result."""
    template = json.loads(discovery("yard", False)[1])["components"]["label"]["value_template"]
    return jinja2.Template(template).render(value_json={"label": label}).strip()


@pytest.mark.parametrize("label", ["None", "unknown", "unavailable"])
def test_a_name_that_means_no_state_to_home_assistant_still_shows(label):
    assert state_for(label) == label + "\N{ZERO WIDTH SPACE}"


def test_other_names_are_left_alone_up_to_the_limit_of_a_state():
    assert [state_for(label) for label in ("none", "cat", "x" * 300)] == ["none", "cat", "x" * 255]


def test_the_problem_sensor_is_on_while_there_are_problems():
    template = json.loads(discovery("yard", False)[1])["components"]["problem"]["value_template"]
    states = [jinja2.Template(template).render(value_json=v) for v in ({}, {"link": "down"})]
    assert states == ["OFF", "ON"]
