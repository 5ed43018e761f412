"""Holds the package's keywords and results to check/messages/check.proto."""

import dataclasses
import re
from pathlib import Path

import pytest

import tandem
from tandem import _options, _progress

PROTO = re.sub(r"//.*", "", (Path(__file__).parents[2] / "check/messages/check.proto").read_text())


def body(name):
    return re.search(rf"^(?:message|enum) {name} {{(.*?)^}}", PROTO, re.S | re.M)[1]


def fields(message, flattened=()):
    names = set()
    for kind, name in re.findall(r"^  (?:repeated )?(\w+) (\w+) = \d+", body(message), re.M):
        if name == "base":
            names |= fields(kind, flattened)
        else:
            names |= {f"{name}.{inner}" for inner in fields(kind)} if kind in flattened else {name}
    return names


# The fields that have no keyword, by the reason.
DERIVED = {"model", "modules", "batches", "measured", "visible_gpus"}
FOR_THE_FIXTURE = {"arguments", "on_arguments", "on_steps", "default_seed", "is_situation"}
FOR_THE_COMMAND = {"shared_folder", "sequential", "selected_gpus", "statistics_file"}


@pytest.mark.parametrize(
    ("message", "options"),
    [("Request", [tandem.CheckOptions, tandem.FuzzOptions]), ("RunOptions", [tandem.RunOptions])],
)
def test_keywords_are_the_fields_of_the_request(message, options):
    keywords = {keyword for each in options for keyword in each.__annotations__} - {"progress"}
    expected = fields(message, ("Tolerance", "PassPrinting")) - DERIVED - FOR_THE_FIXTURE - FOR_THE_COMMAND
    assert {_options.FIELD_OF_KEYWORD.get(keyword, keyword) for keyword in keywords} == expected


@pytest.mark.parametrize("name", ["CheckResult", "Blame", "ErrorPoint", "Cost", "Reproduction", "FuzzSummary"])
def test_results_have_the_fields_of_their_messages(name):
    ours = {field.name.replace("pass_name", "pass") for field in dataclasses.fields(getattr(tandem, name))}
    assert ours - {"node", "_request"} == fields(name)


def test_a_run_has_every_field_but_those_of_a_failure():
    assert {field.name for field in dataclasses.fields(tandem.RunResult)} == fields("RunResult") - fields(
        "LaunchResult"
    )


def test_enumerators_have_their_numbers():
    verdicts = re.findall(r"(\w+) = (\d+)", body("Verdict"))
    assert verdicts == [(verdict.name, str(number)) for number, verdict in enumerate(tandem.Verdict)]
    for name, number in re.findall(r"(\w+) = (\d+)", body("EventKind")):
        assert getattr(_progress, name) == int(number)
