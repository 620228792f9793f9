"""The commands `run`, `suggest` and `report`."""

import csv
import io
import json
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import openpyxl
import psutil
import pytest

import ax_elicit
from ax_elicit.cli import main
from ax_elicit.tables import read_table
from ax_elicit.tables.examples import read_examples
from benchmarks.simulated import score
from tests.helpers import SEED, TASK, all_texts, distinct
from tests.workbooks import workbook

ROWS = [("Café, s'il vous plaît; merci", 0.62), ('Say "hi"\nthen stop', 0.5), ("=1+1 is two", None)]
CLEAN = """prompt,score
"Café, s'il vous plaît; merci",0.62
"Say ""hi""
then stop",0.5
=1+1 is two,
"""
SEMICOLONS = re.sub(r",(?=\S|\n)", ";", CLEAN).replace("0.", "0,")
EVALUATE = """
import os, sys
text = sys.stdin.read()
assert text == open(os.environ["AX_ELICIT_TEXT_FILE"]).read() and len(sys.argv) == 1
open("calls", "a").write("x")
print("Some chatter first")
"""


@pytest.fixture
def cli(server, capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def call(*words, llm=True):
        options = ["--task", TASK, "--llm", "openai/any", "--api-base", server.url] * llm
        return main([*map(str, words), *options]), *capsys.readouterr()

    return call


def command(ending):
    Path("eval.py").write_text(EVALUATE + ending)
    return f"{shlex.quote(sys.executable)} eval.py"


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"


def history(cli, content, *options):
    if content is not None:
        Path("history").write_bytes(content.encode() if isinstance(content, str) else content)
    status, out, err = cli("suggest", "history", "--dry-run", *options, llm=False)
    assert (status == 0) == (err == "")
    return err or [
        [text, *(float(n) if n else None for n in rest)]
        for text, *rest in [*csv.reader(io.StringIO(out))][1:]
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace("0,", "0.").replace(";", "\t").replace("plaît\t", "plaît;"),
        "sep=;\nResults for May;\n;\n" + SEMICOLONS.replace("0,62\n", "0,62\n;\n\n"),
        CLEAN.replace("prompt,score", " PROMPT , Score (%)")
        .replace("0.62", "62%")
        .replace("0.5", "50 %"),
        CLEAN.replace("two,", "two,N/A").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("=1", "'=1").encode("utf-16"),
        "\n".join(json.dumps({"Prompt": t} | ({"score": s} if s else {})) for t, s in ROWS),
        workbook(
            [["Notes"]], [["May"], [], [None, "Prompt", "Score"], *([None, *row] for row in ROWS)]
        ),
    ],
    ids=range(9),
)
def test_every_ordinary_spelling_gives_the_same_history(cli, content):
    assert history(cli, content) == [[text.replace("=", "'="), value, None] for text, value in ROWS]


def test_a_legacy_encoding_is_named_and_not_guessed(cli):
    assert "--encoding cp1252" in history(cli, SEMICOLONS.encode("cp1252"))
    assert history(cli, None, "--encoding", "cp1252") == history(cli, CLEAN)


def test_named_columns_counts_and_standard_errors(cli):
    options = [
        "--prompt-column",
        "Subject line",
        "--successes-column",
        "opens",
        "--trials-column",
        "sent",
    ]
    ((_, rate, sem), pending) = history(
        cli, 'subject_line,Opens,Sent\nHi,250,"1,000"\nHo,,500', *options
    )
    assert (rate, sem, pending) == (0.25, pytest.approx(0.0137, abs=1e-4), ["Ho", None, None])
    table = "prompt;score;Std. Error\nA;1.234,5;0,1\nB;1.100;\nC;−2e-3;0"
    assert history(cli, table) == [["A", 1234.5, 0.1], ["B", 1100, None], ["C", -0.002, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('prompt,score\nA,1\nB,"1,234"', "row 3, column 'score': '1,234' could have decimals"),
        ("prompt,score\nA,62%\nB,58", "row 3, column 'score': '58' has no % sign"),
        ("prompt,score\nA,0.8%\nB,0.9", "'0.9' has no % sign"),
        ("prompt,score,sem\nA,62%,1.5", "column 'sem': '1.5' has no % sign"),
        (workbook([["prompt", "score"], ["A", "=1/2"]]), "'=1/2' is not a number"),
        ("prompt,score\nA,good", "row 2, column 'score': 'good' is not a number"),
        ("prompt,score\nA,0,62", "row 2, column 3: this cell has no header"),
        ("prompt,score\n,0.62", "row 2, column 'prompt': the cell is empty"),
        ('prompt,score\nA,1\n"B,2\nC,3', "row 3: a quotation mark"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "is an .xls workbook"),
        ("prompt,successes,trials\nA,11,10", "row 2, column 'trials'"),
        ("prompt,score,sem\nA,1,-1", "is negative"),
        ("prompt,score,Score\nA,1,2", "columns [2, 3] could each be the score"),
        ("text,result\nA,1", "--prompt-column"),
        ("", "no header row"),
        ('{"prompt": "A", "score": 1}\n[1]', "row 2: this is not one JSON object"),
        ("prompt,score\n" + "".join(f"A{i},1\n" for i in range(1001)), "1,000 different texts"),
        (workbook(*[[["prompt", "score"], ["A", 1]]] * 2), "several sheets"),
        (b"PK\x03\x04 broken", "not an xlsx workbook"),
        (None, "No such file"),
    ],
    ids=range(20),
)
def test_what_is_ambiguous_or_broken_gets_an_error(cli, content, message):
    assert message in history(cli, content)


@pytest.mark.parametrize("flip", [[], ["--minimize"]])
def test_suggest(cli, server, flip):
    texts = [f"Route {{ticket}} case {i}" + " politely" * i for i in range(7)]
    rows = [*(f"{text},{score(text)}" for text in texts), "Still running {ticket},"]
    Path("history.csv").write_text("\n".join(["prompt,score", *rows]))
    server.behave = lambda c: (
        {"texts": ["=" + t for t in c.reply["texts"]]} if c.kind == "write" else None
    )
    status, out, err = cli("suggest", "history.csv", "-n", 3, *flip)
    suggested = [row["prompt"] for row in csv.DictReader(io.StringIO(out))]
    assert (status, err, len(suggested)) == (0, "", 3)
    assert all(text.startswith("'=") for text in suggested)
    assert distinct([*texts, *suggested])
    assert all("{ticket}" in text for text in suggested)
    assert ("minimize score" in server.asked("write")[0]) == bool(flip)
    assert [row[0] for row in history(cli, out)] == suggested


def test_suggest_prints_rows_to_append_and_heeds_a_guardrail(cli, server):
    rows = [f"Wk{i // 3};Offer{' now' * i};1000;{200 + 9 * i};{i}" for i in range(6)]
    rows.append("Wk1;Not counted yet;1000;190;")
    table = "\n".join(
        ["Week;Subject line;Sent;Opens;Spam complaints", *rows, "Total;;6000;1335;15"]
    )
    Path("sends.csv").write_text(table)
    status, out, err = cli("suggest", "sends.csv", "-n", 2, "--constraint", "spam complaints<=0.3%")
    assert status == 0
    assert "skipped 1 row: total or average (1)" in err
    assert re.fullmatch(r"Week;Subject line;Sent;Opens;Spam complaints\n(;[^\n]+;;;\n){2}", out)
    assert "Spam_complaints <= 0.003" in server.asked("write")[0]
    Path("sends.csv").write_text(f"{table}\n{out}")
    assert [row.pending for row in read_table("sends.csv").rows] == [False] * 7 + [True] * 2


def test_a_dry_run_shows_periods_the_control_and_guardrails(cli):
    path = Path(__file__).parent / "fixtures/tables/weekly_drift.csv"
    words = ["suggest", path, "--dry-run", "--constraint", "Clicks >= 2%"]
    _, out, err = cli(*words, llm=False)
    first = next(csv.DictReader(io.StringIO(out)))
    assert (float(first["score"]), first["period"]) == (2495 / 12000, "2026-11-03")
    assert float(first["Clicks"]) == 276 / 12000
    assert "'Date'. The control is 'Our autumn newsletter'" in err
    _, out, err = cli(*words, "--period-column", "campaign", "--control", "december picks")
    assert "Wk44" in out
    assert "The control is 'December picks'" in err


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ("Unsubscribes <= 20", "'Unsubscribes' is a rate"),
        ("Refunds <= 1%", "'Refunds' holds plain numbers"),
        ("score <= 2", "is the goal"),
        ("Cost <= 2", "has no column 'Cost'"),
    ],
)
def test_a_guardrail_that_makes_no_sense_gets_an_error(cli, constraint, message):
    table = "prompt,score,Sent,Unsubscribes,Refunds\nA,1,1000,12,7"
    assert message in history(cli, table, "--constraint", constraint)


@pytest.mark.parametrize("parallel", [1, 3])
def test_run_resumes_and_leaves_the_best_text_and_a_report(cli, parallel):
    Path("seed.txt").write_text(seed := f"{SEED} '; touch owned; $(touch owned)\n")
    evaluate = command('print(text.count("politely"))')
    for trials in (6, 9, 9):
        options = ["--seed-file", "seed.txt", "--trials", trials, "--parallel", parallel]
        status, out, err = cli("run", "--evaluate", evaluate, "--out", "out", *options)
        assert (status, len(Path("calls").read_text())) == (0, trials)
    client = ax_elicit.load("out/run.json")
    assert all_texts(client)[0] == seed
    assert out == Path("out/best.txt").read_text() == ax_elicit.best(client).parameters["prompt"]
    assert "report.html" in err
    assert "What matters in prompt" in Path("out/report.html").read_text()
    assert not Path("owned").exists()


def test_run_from_a_settings_file_with_metrics_and_rules(cli, server):
    evaluate = command(
        'import json; print(json.dumps({"loss": [len(text), 0], "cost": 1}, indent=1))'
    )
    Path("project").mkdir()
    Path("project/seed.txt").write_text("Be brief. Route it.")
    settings = {"evaluate": evaluate, "out": "out", "seed_file": ["seed.txt"], "trials": 99}
    settings |= {
        "objective": "loss",
        "minimize": True,
        "constraint": "cost <= 2",
        "keep": ["Be brief."],
    }
    Path("project/run.toml").write_text(
        "\n".join(f"{k} = {json.dumps(v)}" for k, v in settings.items())
    )
    assert cli("run", "--config", "project/run.toml", "--trials", 6)[:2] == (
        0,
        "Be brief. Route it.\n",
    )
    texts = all_texts(ax_elicit.load("project/out/run.json"))
    assert len(texts) == 6
    assert all("Be brief." in text for text in texts)
    Path("project/run.toml").write_text("trails = 3")
    assert "'trails' is not an option" in cli("run", "--config", "project/run.toml")[2]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("sys.exit('No such model')", "status 1: No such model"),
        ("print('accuracy: fine')", "must end with a number"),
        (
            "open('pids', 'a').write(f'{os.getpid()} '); import time; time.sleep(99)",
            "more than 1 s",
        ),
    ],
)
def test_run_with_a_broken_command(cli, ending, message):
    options = ["--out", "out", "--timeout", 1 if "sleep" in ending else 60, "--trials", 2]
    status, out, err = cli("run", "--evaluate", command(ending), *options)
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]
    pids = map(int, Path("pids").read_text().split() if Path("pids").exists() else [])
    assert not any(map(is_alive, pids))


def test_run_stops_when_its_command_breaks_and_resumes_with_the_budget(cli):
    breaks = "sys.exit('Key expired') if len(open('calls').read()) > 6 else print(len(text))"
    options = ["--out", "out", "--trials", 9]
    status, out, err = cli("run", "--evaluate", command(breaks), *options)
    assert (status, out.strip()) == (1, Path("out/best.txt").read_text())
    assert "Key expired" in err.splitlines()[-1]
    assert cli("run", "--evaluate", command("print(len(text))"), *options)[0] == 0
    assert len(ax_elicit.load("out/run.json")._experiment.completed_trials) == 9


@pytest.mark.parametrize(("prefix", "parallel"), [([], 1), ([], 2), (["nohup"], 2)])
def test_a_hangup_leaves_no_orphans_and_nohup_goes_on(server, tmp_path, prefix, parallel):
    waits = "until [ -e go ]; do sleep 0.05; done"
    evaluate = f"stray=$( ({waits}) >/dev/null & echo $!); echo $$ $stray >> pids; {waits}; echo 1"
    options = ["--task", TASK, "--llm", "openai/any", "--api-base", server.url, "--out", "out"]
    options += ["--evaluate", evaluate, "--trials", "3", "--parallel", str(parallel)]
    code = "import sys, ax_elicit.cli as cli; sys.exit(cli.main())"
    (pids := tmp_path / "pids").touch()
    words = [*prefix, sys.executable, "-c", code, "run", *options]
    # The tests themselves may be running under nohup.
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(words, cwd=tmp_path) as process:
        signal.signal(signal.SIGHUP, inherited)
        try:
            while len(pids.read_text().split()) < 2 * parallel and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(signal.SIGHUP)
            if prefix:
                (tmp_path / "go").touch()
            assert process.wait(120) == (0 if prefix else 130)
            assert prefix or not any(is_alive(int(pid)) for pid in pids.read_text().split())
        finally:
            (tmp_path / "go").touch()
    statuses = ax_elicit.load(tmp_path / "out/run.json").summarize()["trial_status"]
    assert list(statuses) == ["COMPLETED" if prefix else "RUNNING"] * 3


def test_run_at_its_spend_limit_still_leaves_the_best_text(cli):
    status, _, err = cli(
        "run", "--evaluate", command("print(len(text))"), "--out", "o", "--max-requests", 2
    )
    assert status == 1
    assert "max_requests=2" in err
    assert Path("o/best.txt").read_text()


def test_report(cli, server):
    Path("history.csv").write_text(CLEAN + "Politely,0.9\n")
    assert cli("report", "history.csv", llm=False) == (0, "report.html\n", "")
    assert not server.calls
    assert "What matters" not in Path("report.html").read_text()
    assert cli("report", "history.csv", "--out", "new/rich.html")[0] == 0
    assert "What matters" in Path("new/rich.html").read_text()
    assert not server.asked("write")
    assert cli("report", Path(__file__).with_name("fixtures") / "v1.json", llm=False)[0] == 0
    assert "What matters" in Path("report.html").read_text()
    assert "overwrite" in cli("report", "history.csv", "--out", "history.csv")[2]


def test_missing_options_are_named(cli):
    assert cli("run", "--task", "T", llm=False)[::2] == (
        1,
        "ax-elicit: --llm and --evaluate and --out must be given. See --help.\n",
    )


def test_run_hands_the_command_each_example_and_reads_its_feedback(cli, server):
    Path("cases.csv").write_text("ticket,team\n" + "".join(f"$(id) {i},t\n" for i in range(12)))
    ending = """
import json
example = json.load(open(os.environ["AX_ELICIT_EXAMPLE_FILE"]))
print(json.dumps({"score": len(text) % 2, "feedback": "Wrong on " + example["ticket"]}))
"""
    words = ["run", "--evaluate", command(ending), "--out", "out", "--examples", "cases.csv"]
    words += ["--max-calls", 30, "--parallel", 2]
    for _ in range(2):
        status, _, err = cli(*words)
        assert status == 0 and "On 3 held-out examples" in err
        assert 20 < len(Path("calls").read_text()) <= 30
    assert any("Wrong on $(id) " in call.text for call in server.calls)


CASES = [{"ticket": "Late, again; why?", "team": "shipping"}, {"ticket": "Café", "team": ""}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'ticket,team\n"Late, again; why?",shipping\nCafé,\n'),
        (
            "a.csv",
            '\ufeffMy cases;\r\n\r\nticket;team\r\n"Late, again; why?";shipping\r\n;\r\nCafé;',
        ),
        ("a.txt", "Cases\nticket\tteam\nLate, again; why?\tshipping\nCafé\t\n".encode("utf-16")),
        ("a.json", json.dumps(CASES, indent=1)),
        ("a.json", json.dumps({"name": "My cases", "examples": CASES})),
        ("a.csv", 'ticket, team\n"Late, again; why?", shipping\nCafé,\n'),
        ("a.csv", 'Cases, v2\nticket;team\n"Late, again; why?";shipping\nCafé;\n'),
        ("a.JSONL", "\r\n\r\n".join(map(json.dumps, CASES))),
        ("a.csv", 'ticket,team\n"Late, again; why?",shipping\nticket,team\nCafé\n'),
    ],
)
def test_examples_read_the_same_however_they_are_saved(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    assert read_examples(tmp_path / name) == CASES


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (
            "q\nHi\nI paid twice; refund me\nWell, no\n",
            ["Hi", "I paid twice; refund me", "Well, no"],
        ),
        ('q\n"A, b"\n"C, d"\n"E, f"\n', ["A, b", "C, d", "E, f"]),
        ("q;n\nA;1,5\nB;2,5\nC;3,5\n", ["A", "B", "C"]),
        ("q\tn\nA, b\t1\nC, d\t2\nE, f\t3\n", ["A, b", "C, d", "E, f"]),
        ("n,q\n1,    return 1\n", ["    return 1"]),
    ],
)
def test_the_texts_of_examples_are_not_split_or_trimmed(content, texts, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    assert [row["q"] for row in read_examples(tmp_path / "a.csv")] == texts


def test_a_workbook_of_examples_may_have_a_title_but_only_one_table(tmp_path):
    book = openpyxl.Workbook()
    for row in [["My cases"], ["ticket", "team"], list(CASES[0].values()), ["Café"]]:
        book.active.append(row)
    book.save(path := tmp_path / "a.xlsx")
    assert read_examples(path) == CASES
    book.create_sheet("More").append(["ticket"])
    book.save(path)
    with pytest.raises(ax_elicit.ElicitError, match="each of the sheets"):
        read_examples(path)


def test_a_column_of_examples_without_a_name_is_kept(tmp_path):
    (tmp_path / "a.csv").write_text("ticket,,team,\nLate,urgent,shipping,\n")
    example = {"ticket": "Late", "column 2": "urgent", "team": "shipping"}
    assert read_examples(tmp_path / "a.csv") == [example]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "ticket,team\nLate, again,shipping\n", "row 2 has more cells"),
        ("a.csv", "a,a\n1,2\n", "same name"),
        ("a.csv", "ticket,team\n", "no examples"),
        ("a.csv", "a,b;c\n1,2;3\n", "separated by any of"),
        ("a.csv", "q\nSELECT a; b\nSELECT c; d\n", "could be a header"),
        ("a.csv", 'Cases\nq,a\nx,"y\n', "quotation mark"),
        ("a.json", '{"q": {"0": "Hi"}}', "orient="),
        ("a.csv", "q,n\nHi,1\nTotal,1\n", "row 3 looks like a total"),
        ("a.jsonl", "", "no examples"),
        ("a.jsonl", '{"a": 1}\n{"a":\n', "row 2"),
    ],
)
def test_unclear_examples_are_refused(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ax_elicit.ElicitError, match=message):
        read_examples(tmp_path / name)


def test_suggest_reads_the_past_with_its_own_options(server, tmp_path):
    for name, texts in [("now", "ab"), ("past", ["Café", "Thé"])]:
        rows = "".join(f"{text},100,{9 - n},{1 + n}\n" for n, text in enumerate(texts))
        (tmp_path / f"{name}.csv").write_text(f"Line,Sent,Opens,Clicks\n{rows}", "cp1252")
    options = "--prompt-column Line --successes-column Clicks --encoding cp1252 --task Sell -n 1"
    llm = ["--llm", "openai/simulated", "--api-base", server.url]
    files = [str(tmp_path / "now.csv"), "--past", str(tmp_path / "past.csv")]
    assert main(["suggest", *files, *options.split(), *llm]) == 0
    assert '{"best": "Thé", "worst": "Café"}' in server.asked("write")[0]
