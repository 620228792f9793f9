"""The analyses, and the report in a real browser."""

import random
import shutil

import pytest
from ax.core.analysis_card import ErrorAnalysisCard
from playwright.sync_api import sync_playwright

import ax_elicit
from ax_elicit import analysis
from benchmarks.simulated import SimulatedLLM, long_prompt, score, traits
from tests.helpers import SEED, TEMPERATURE, all_texts, ask, new_client, play, prompt, tell

SCRIPT = (
    "</script><script>document.title='owned'</script><img src=x onerror=\"document.title='owned'\">"
)
ARABIC = "وجّه هذه التذكرة إلى الفريق المناسب: {ticket}"


def cards_of(client, metric=None):
    groups = client.compute_analyses(analysis.overview(metric), display=False)
    cards = [card for group in groups for card in group.flatten()]
    assert not [card.blob for card in cards if isinstance(card, ErrorAnalysisCard)]
    return {card.name: card for card in cards}


@pytest.mark.parametrize("objective", ["score", "-score"])
def test_the_analyses_show_what_matters_without_the_llm(llm, objective):
    client = new_client(llm, objective=objective)
    play(client, 5, evaluate=lambda p: {"score": 100 * traits(p["prompt"])["warmly"]})
    tell(client, {"prompt": "Not yet rated."}, {"score": 50.0})
    spent = len(llm.requests)
    cards = cards_of(client)
    assert len(llm.requests) == spent
    effects = cards["FeatureEffects"].df.set_index("feature")
    assert effects.index[0] == "warmly"
    assert effects.loc["warmly", "lower"] > 0
    assert effects["effect"].abs().iloc[1] < 25
    assert "cut the cross-validated error" in cards["FeatureEffects"].subtitle
    assert "rates them: 1." in cards["FeatureEffects"].subtitle
    assert cards["FeatureMap"].df["kind"].value_counts().to_dict() == {"tested": 25, "draft": 2}
    assert list(cards["FeatureHistory"].df["round"].unique()) == [0, 1, 2, 3, 4]
    progress = cards["Progress"].df
    assert progress["best"].iloc[-1] == pytest.approx(ax_elicit.best(client).modelled)
    assert cards["Spend"].df.equals(ax_elicit.usage(client))


def test_the_defaults_reason_for_a_text_is_the_llms_analysis(llm):
    play(client := new_client(llm), 2)
    assert set(analysis.Lineage().compute(client._experiment).df["reason"][5:]) == {"A note."}


def test_lineage_and_diff(llm):
    client = new_client(ax_elicit.LLM(llm, instructions="short"))
    arms = play(client, 2, evaluate=lambda p: {"score": (score(p["prompt"]), 0.01)})
    tell(client, arms[3], {"score": (score(arms[3]["prompt"]), 0.01)})
    cards = cards_of(client)
    lineage = cards["Lineage"].df
    assert list(lineage["reason"][[0, 1, 10]]) == ["seed", "first batch", "the same text again"]
    leaders = sorted(range(5), key=lambda i: score(arms[i]["prompt"]))[-3:]
    assert set(lineage["parent"][5:10]) <= set(leaders)
    assert lineage["reason"][5:10].str.startswith("aim for ").all()
    assert (cards["FeatureMap"].df["kind"] == "target").sum() == 5
    diff, winner = cards["BestDiff"].df, ax_elicit.best(client).parameters["prompt"]
    assert "".join(diff.query("change != 'removed'")["text"]) == winner
    assert "".join(diff.query("change != 'added'")["text"]).split() == SEED.split()
    assert "beats the original text" in cards["Verdict"].subtitle


def test_the_leaders_can_be_told_apart(llm):
    client = new_client(llm, parameters=[TEMPERATURE])
    for n, ending in enumerate(["Be kind.", "Be brief.", "Be exact."], 1):
        text = f"{SEED} {'Read it with care. ' * 20}{ending} {'Then reply. ' * 20}"
        tell(client, {"prompt": text, "temperature": n / 8}, {"score": (n / 4, 0.0)})
    table = analysis.Verdict().compute(client._experiment).blob.partition("<table>")[2]
    for shown in ["Be kind.", "Be brief.", "temperature: 0.125"]:
        assert shown in table


def test_a_constraint_without_results_is_named(llm):
    play(client := new_client(llm, constraints=["cost <= 2"]), 1)
    assert "no result for ['cost']" in analysis.Verdict().compute(client._experiment).subtitle


def test_noise_is_called_noise(llm):
    rng = random.Random(3)
    client = new_client(llm)
    play(client, 5, evaluate=lambda p: {"score": (rng.gauss(0, 1), 1.0)})
    cards = cards_of(client)
    assert cards["Verdict"].subtitle.startswith(("The data cannot yet tell", "Nothing has beaten"))
    assert "predict nothing" in cards["FeatureEffects"].subtitle


def test_a_report_can_be_made_at_every_stage(llm, tmp_path):
    client = new_client(llm, [prompt(), ax_elicit.Text("tool")], [TEMPERATURE], "score, -cost")
    for n in (0, 1, 4, 2):
        if n:
            play(client, 1, n, lambda p: {"score": score(p["prompt"]), "cost": p["temperature"]})
        ax_elicit.report(client, tmp_path / "report.html")
        assert len(cards_of(client, "cost")) == 9
    page = (tmp_path / "report.html").read_text()
    assert all(
        title in page for title in ("best text for cost", "best text for score", "matters in tool")
    )


def test_the_report_in_a_browser(tmp_path):
    class Hostile(SimulatedLLM):
        def write(self, *arguments):
            reply = super().write(*arguments)
            return reply | {"features": [{"name": SCRIPT, "high": SCRIPT + ARABIC}]}

        def draft(self, *arguments):
            return f"{SCRIPT} {super().draft(*arguments)}"

    client = new_client(Hostile(), [prompt([f"{SCRIPT} {SEED}"])], task=SCRIPT)
    for text in (ARABIC, long_prompt(), "x" * 3000):
        tell(client, {"prompt": text}, {"score": 0.0})
    play(client, 3)
    ask(client, 1)
    ax_elicit.report(client, tmp_path / "report.html")
    with sync_playwright() as playwright:
        path = next(
            filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
        )
        browser = playwright.chromium.launch(executable_path=path)
        page = browser.new_context(offline=True, viewport={"width": 1000, "height": 800}).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_function(
            "() => document.querySelectorAll('.scatterlayer .point').length > 30"
        )
        page.locator(".scatterlayer .point").nth(3).hover(force=True)
        page.wait_for_selector(".hovertext")
        assert "</script>" in page.locator(".hoverlayer").first.text_content()
        assert (page.title(), errors, len(requests)) == ("ax-elicit report", [], 1)
        assert page.locator(".js-plotly-plot").count() == 3
        assert page.locator("img").count() == 0
        cells = page.locator("td .text")
        assert [text.split() for text in cells.all_text_contents()] == [
            t.split() for t in all_texts(client)
        ]
        assert cells.first.evaluate("cell => getComputedStyle(cell).direction") == "rtl"
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
