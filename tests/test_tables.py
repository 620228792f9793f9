"""Reading spreadsheets as tools export them. The files in fixtures/tables are model-written."""

import io
import random
import zipfile
from collections import Counter
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

import pytest

from ax_elicit.errors import ElicitError
from ax_elicit.tables import Columns, Counts, Mean, Metric, read_table
from tests.workbooks import workbook

TABLES = Path(__file__).parent / "fixtures/tables"
ADS = {"Bike repair today": Counts(36, 1200), "Tune-up from 30": Counts(16, 800)}
TOTALS = {"total or average": 2}
DAYS = [date(2026, 11, 3)] * 2 + [date(2026, 11, 24)] * 2


@pytest.fixture
def read(tmp_path):
    def call(content, control=None, **columns):
        (path := tmp_path / "t").write_bytes(content.encode() if type(content) is str else content)
        return read_table(path, Columns(**columns), control=control)

    return call


def values(table):
    return [row.values.get(table.goal.name) for row in table.rows]


@pytest.mark.parametrize(
    ("name", "goal", "expected", "skipped"),
    [
        ("ads_totals.csv", Metric("Clicks", True, "Impr."), ADS, TOTALS),
        ("ads_totals_utf16.csv", Metric("Clicks", True, "Impr."), ADS, TOTALS),
        (
            "ads_dashes_utf16.csv",
            Metric("Clicks", True, "Impr."),
            ADS | {"Flat tyre? We come": None},
            {},
        ),
        (
            "klaviyo_variations.csv",
            Metric("Unique Opens", True, "Successful Deliveries"),
            {
                "Fresh oolong has landed": Counts(4100, 10000),
                "{{ person.first_name|default:'there' }}, your kettle called": Counts(4400, 10000),
            },
            {"several variants in one row": 2},
        ),
        (
            "optuna_states.csv",
            Metric("value", False),
            {"Be brief.": Mean(0.59), "Be exact.": Mean(0.59)},
            {"failed or pruned": 2},
        ),
        (
            "percent_and_counts.csv",
            Metric("score", True, "trials"),
            {
                "Ten soups for cold nights": Counts(12, 1000),
                "Why your bread is flat": Counts(3, 1000),
            },
            {},
        ),
        (
            "stale_dimension.xlsx",
            Metric("Score", False),
            {f"Offer number {i}": Mean(i / 10) for i in range(10)},
            {},
        ),
    ],
)
def test_exports_are_read_without_options(name, goal, expected, skipped):
    table = read_table(TABLES / name)
    assert dict(zip([row.text for row in table.rows], values(table), strict=True)) == expected
    assert (table.metrics, table.skipped, table.control) == ((goal,), skipped, None)


@pytest.mark.parametrize(
    ("name", "score", "expected"),
    [
        ("ads_dashes_utf16.csv", "CTR", [Counts(36, 1200), None, Counts(16, 800)]),
        ("percent_without_sign.csv", None, [Counts(n, 400) for n in (10, 3, 0, 2)]),
        ("percent_without_sign.csv", "Click Rate", [Counts(n, 400) for n in (10, 3, 0, 2)]),
        (
            "tiny_sample.csv",
            None,
            [*(Counts(n, 10000) for n in (500, 600, 510, 490)), Counts(2, 2)],
        ),
        ("latency_outlier.csv", None, list(map(Mean, [2, 1.9, 1.1, 2.2, 1.6, 2.4, 1.8, 600]))),
    ],
)
def test_the_values_of_exports(name, score, expected):
    assert values(read_table(TABLES / name, Columns(score=score))) == expected


def test_many_rows_of_few_texts(read):
    table = read_table(TABLES / "many_rows_few_texts.csv")
    assert len(table.rows) == len((TABLES / "many_rows_few_texts.csv").read_text().splitlines()) - 1
    assert len({row.text for row in table.rows}) == 12
    rows = (f"2026-03-{i % 28 + 1:02},Offer {i % 1000},{i % 97},900\n" for i in range(100_000))
    table = read("Date,Subject,Opens,Sent\n" + "".join(rows))
    assert (len(table.rows), values(table)[-1]) == (100_000, Counts(99_999 % 97, 900))


def test_a_column_for_each_prompt_is_named_as_the_cause():
    with pytest.raises(ElicitError, match="one column for each prompt"):
        read_table(TABLES / "promptfoo_wide.csv")


def test_a_weekly_export_reads_the_same_in_any_order(read):
    header, *lines = (TABLES / "weekly_drift.csv").read_text().splitlines()
    with pytest.raises(ElicitError, match=r"'Opens' or .*'Clicks'"):
        read_table(TABLES / "weekly_drift.csv")
    table = read_table(TABLES / "weekly_drift.csv", Columns(guardrails=["Clicks"]))
    assert (table.text_column, table.period_column) == ("Subject", "Date")
    assert table.control == "Our autumn newsletter"
    assert table.rows[0].values == {"Opens": Counts(2495, 12000), "Clicks": Counts(276, 12000)}
    assert Counter(row.period for row in table.rows) == dict.fromkeys([*DAYS, date(2026, 12, 1)], 4)
    for seed in range(3):
        order = random.Random(seed).sample(range(12), 12)
        shuffled = read("\n".join([header, *(lines[i] for i in order)]), guardrails=["Clicks"])
        assert shuffled == replace(table, rows=tuple(table.rows[i] for i in order))


@pytest.mark.parametrize(
    ("header", "cells", "column", "expected"),
    [
        (
            "Send Time",
            "2026-11-03T09:00:00Z|2026-11-03 9:05|2026-11-24 10:00+01:00|2026-11-24",
            0,
            DAYS,
        ),
        ("Date", "11/3/26 9:00 AM|11/03/2026 1:00 PM EST|11/24/26|11/24/2026", 0, DAYS),
        ("Date", '03.11.2026|3 Nov 2026|24/11/2026|"Nov 24, 2026 09:00 am"', 0, DAYS),
        (
            "Date",
            "1/2/2026 9:00|1/2/2026 9:30|1/3/2026|1/3/2026",
            0,
            ["1/2/2026"] * 2 + ["1/3/2026"] * 2,
        ),
        ("Week", "9|9|10|10", 0, [9, 9, 10, 10]),
        ("Month", "May|May|June|", 0, ["May", "May", "June", None]),
        ("Campaign,Date", "a,2026-11-03|b,2026-11-03|c,2026-11-24|d,2026-11-24", 1, DAYS),
        ("Campaign,Date", "a,2026-11-03|b,2026-11-03|c,2026-11-03|d,2026-11-03", 1, DAYS[:1] * 4),
        ("Test,Date", "a,2026-11-01|a,2026-11-02|b,2026-11-03|b,2026-11-04", 0, list("aabb")),
        ("Test,Date", "a,2026-11-03|a,2026-11-03|b,2026-11-03|b,2026-11-03", 0, list("aabb")),
        (
            "Campaign,Date",
            "a,2026-11-01|a,2026-11-08|a,2026-11-15|a,2026-11-22",
            1,
            [date(2026, 11, day) for day in (1, 8, 15, 22)],
        ),
    ],
)
def test_which_column_is_the_period(read, header, cells, column, expected):
    lines = [f"Text {i},1,{cell}" for i, cell in enumerate(cells.split("|"))]
    table = read(content := "\n".join([f"prompt,score,{header}", *lines]))
    assert table.period_column == header.split(",")[column]
    assert [row.period for row in table.rows] == expected
    assert {row.period for row in read(content, period="none").rows} == {None}


def test_campaigns_that_share_their_days_are_kept_apart(read):
    lines = [f"2026-11-0{day},{c},{c}{ad},1" for day in (1, 2) for c in "xy" for ad in (1, 2)]
    table = read("\n".join(["Day,Campaign,Headline,score", *lines]))
    assert table.period_column == "Day and Campaign"
    assert list(Counter(row.period for row in table.rows).values()) == [2] * 4


def test_the_control_recurs_in_the_most_periods_or_is_named(read):
    content = "Week,prompt,score\n1,A,1\n1,A,1\n1,A,1\n1,B,1\n2,B,1\n2,C,1\n3,C,\n"
    assert read(content).control == "B"
    assert read(content + "3,C,1").control is None
    assert read(content, control="c").control == "C"
    with pytest.raises(ElicitError, match="'D' is not"):
        read(content, control="D")


def test_totals_are_skipped_anywhere_and_texts_about_totals_are_not(read):
    table = read(
        "Test,Subject,score\n,Grand Total,9\na,Total: 50% off,1\na Total,,9\na,--,\n"
        "Total recall,Totally new,2\nTotal,Totally new,9\n,Average,9\n,Total: Account,9"
    )
    assert [row.text for row in table.rows] == ["Total: 50% off", "Totally new"]
    assert table.skipped == {"total or average": 5, "no text": 1}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "prompt,score,successes,trials\nA,2.5,10,400\nB,0.5,,\nC,,3,400",
            [Counts(10, 400), Mean(0.005), Counts(3, 400)],
        ),
        ("prompt,score,successes,trials\nA,0.43,1,1000\nB,0.35,2,1000", [Mean(0.43), Mean(0.35)]),
        ("prompt,score,successes,trials\nA,0.03,34,1000", [Counts(34, 1000)]),
        ("prompt,score,sem,successes,trials\nA,25,2,100,400", [Mean(0.25, 0.02)]),
        ("Subject,Open Rate,Sent\nA,25,400\nB,0.5,400", [Counts(100, 400), Counts(2, 400)]),
        ("Subject,CTR (%)\nA,0.5", [Mean(0.005)]),
        ("Subject,Sent,Delivered,Opens,Unique Opens\nA,99,90,120,30", [Counts(30, 90)]),
    ],
)
def test_a_column_has_one_unit(read, content, expected):
    assert values(read(content)) == expected


def test_a_failed_check_is_a_result_and_a_rate_of_nothing_is_pending(read):
    table = read("prompt,score,status\nA,1,pass\nA,0,fail\nB,#DIV/0!,")
    assert values(table) == [Mean(1), Mean(0), None]


def test_a_count_without_its_trials_is_no_goal(read):
    with pytest.raises(ElicitError, match="--trials-column"):
        read("Subject,Opens\nA,12")


def test_a_workbook_keeps_its_dates_percentages_and_computed_formulas(read):
    rows = [
        ["Date", "prompt", "score"],
        [datetime(2026, 11, 3, 9), "A", 0.01234],
        [DAYS[0], "B", "=1/2"],
    ]
    source = zipfile.ZipFile(io.BytesIO(workbook(rows, formats={"C2": "0.0%", "C3": "0%"})))
    with zipfile.ZipFile(data := io.BytesIO(), "w") as computed:
        for name in source.namelist():
            xml = source.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            computed.writestr(name, xml.replace(b"<v></v>", b"<v>0.5</v>"))
    table = read(data.getvalue())
    assert (values(table), table.goal.percent) == ([Mean(0.01234), Mean(0.5)], True)
    assert [row.period for row in table.rows] == DAYS[:2]


@pytest.mark.parametrize(
    "content",
    [
        "Subject,Sent,Open Rate,Opens\nHi,2026-01-03,20%,5\n",
        "Subject,Sent,Open Rate,Opens\nHi,3.1.2026,20%,5\n",
        "Subject,Sent,Views,Opens\nHi,Jan 3,25,5\n",
        "prompt,score,sent,sent\nHi,0.2,1,2\n",
    ],
)
def test_a_column_that_only_sounds_like_the_trials_does_no_harm(content, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    (row,) = read_table(tmp_path / "a.csv").rows
    assert [value.mean for value in row.values.values()] == [0.2]
