"""Spend limits hold until the user sets others."""

import pytest

import ax_elicit
from ax_elicit import LLM, ElicitError, LLMError, SpendLimitError
from tests.helpers import TASK, ask, configure, evaluate, new_client, play, prompt
from tests.server import Fail, Server


@pytest.mark.parametrize("limit", [{"max_requests": 2}, {"max_cost": 0.02, "price": (1, 10)}])
@pytest.mark.parametrize("way", ["configure", "strategy", "load", "resume"])
def test_a_limit_outlives(server, tmp_path, limit, way):
    path = tmp_path / "run.json"

    def optimize(llm):
        ax_elicit.optimize(evaluate, task=TASK, llm=llm, texts=[prompt()], path=path, max_trials=60)

    with pytest.raises(SpendLimitError) as raised:
        optimize(server.llm(**limit))
    client, sent = raised.value.client, len(server.calls)
    with pytest.raises(SpendLimitError):
        if way == "configure":
            play(configure(client, server.llm()), 2)
        elif way == "strategy":
            ax_elicit.strategy(client._experiment, task=TASK, llm=server.llm())
            play(client, 2)
        elif way == "load":
            play(ax_elicit.load(path, llm=server.llm()), 2)
        else:
            optimize(server.llm())
    assert len(server.calls) <= sent + ("max_cost" in limit)
    assert len(ask(configure(client, server.llm(max_requests=99, max_cost=9)))) == 5


def test_the_price_of_one_model_is_not_taken_for_another(server):
    client = new_client(server.llm(max_cost=1, price=(0, 0)))
    with pytest.raises(ElicitError, match=r"price of .* is unknown"):
        configure(client, LLM("openai/my-model", api_base=server.url))


def test_the_replies_of_a_failed_round_are_not_served_for_another_endpoint(server):
    client = new_client(server.llm())
    play(client, 1)
    server.behave = lambda call: Fail(401) if call.kind == "rate" else None
    with pytest.raises(LLMError):
        ask(client)
    with Server() as other:
        ask(configure(client, other.llm()))
    assert other.calls[0].kind == "write"
