"""Every public name has an example that runs, and says what its arguments are."""

import doctest
import inspect
import re

import pytest

import ax_elicit
from ax_elicit import analysis, methods
from ax_elicit.plugin.clients import experiment_of
from tests.helpers import ask, evaluate, new_client, play
from tests.server import KEY

MODULES = (ax_elicit, methods, analysis)
PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in MODULES
    for name in module.__all__
    if callable(value := getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, llm, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    text = PUBLIC[name].__doc__.partition("Example:")[2]
    code = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    names = {key.rpartition(".")[2]: value for key, value in PUBLIC.items()}
    monkeypatch.setattr(methods.base, "METHODS", dict(methods.METHODS))
    if re.search(r"\b(client|experiment|run\.json)\b", code):
        play(client := new_client(llm), 1)
        ask(client, 1)
        ax_elicit.save(client, "run.json")
        names |= {"client": client, "experiment": experiment_of(client)}
    assert code
    exec(code, names | {"evaluate": evaluate, "__name__": "example"})


@pytest.mark.parametrize("name", [n for n, value in PUBLIC.items() if inspect.isfunction(value)])
def test_a_function_names_its_arguments_and_its_result(name):
    text, signature = PUBLIC[name].__doc__, inspect.signature(PUBLIC[name])
    text += ax_elicit.configure.__doc__ if "`configure`" in text else ""
    listed = ", ".join(re.findall(r"^ {8}([\w, ]+):", text, re.M)).split(", ")
    assert [argument for argument in signature.parameters if argument not in listed] == []
    assert ("Returns:" in text) == (signature.return_annotation is not None)
