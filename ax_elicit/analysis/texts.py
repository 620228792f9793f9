"""The texts themselves: where each came from, and what the best one changed."""

import re
from collections.abc import Iterator

import pandas as pd
from ax.core.analysis_card import AnalysisCard

from ax_elicit.analysis.base import RunAnalysis
from ax_elicit.analysis.findings import Findings

#: A word, or a single character of a script without spaces, with the space after it.
_WORD = re.compile(r"(?:[\u2e80-\u9fff]|\w+|\S)\s*|\s+")


class BestDiff(RunAnalysis):
    """A word-level diff of the best text against the baseline's.

    Example:
        >>> cards = client.compute_analyses([BestDiff()], display=False)
    """

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        from rapidfuzz.distance import Indel

        for name in findings.texts if findings.has_results else ():
            old, new = (
                _WORD.findall(str(arm[name]))
                for arm in (findings.best.baseline, findings.best.parameters)
            )
            if old == new:
                continue
            rows, i, j = [], 0, 0
            for block in Indel.opcodes(
                *([w.strip() for w in t] for t in (old, new))
            ).as_matching_blocks():
                rows += [("removed", old[i : block.a]), ("added", new[j : block.b])]
                i, j = block.a + block.size, block.b + block.size
                rows.append(("kept", new[block.b : j]))
            df = pd.DataFrame([(k, "".join(w)) for k, w in rows if w], columns=["change", "text"])
            subtitle = (
                f"From {findings.baseline_name} to the winner. "
                "Struck words are gone; underlined ones are new."
            )
            yield self._html(f"What changed in {findings.words.name(name)}", subtitle, df, "diff")


class Lineage(RunAnalysis):
    """Each trial's text, its parent, and the reason that it was proposed.

    Example:
        >>> cards = client.compute_analyses([Lineage()], display=False)
    """

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        for name in findings.texts if len(findings.trials) else ():
            df = findings.trials.assign(
                text=[findings.text(arm, name) for arm in findings.trials["arm"]]
            )
            origins = {
                draft.text: (index, draft)
                for index, slot in reversed(list(findings.candidates(name)))
                for draft in slot.drafts[name]
            }
            first = df.groupby("text")["trial"].min()
            rows: list[tuple[int | None, int | None, str]] = []
            for trial, text in zip(df["trial"], df["text"], strict=True):
                index, draft = origins.get(text, (None, None))
                if first[text] < trial:
                    rows.append((None, first[text], "the same text again"))
                elif draft:
                    rows.append((index, first.get(draft.parent), draft.reason))
                else:
                    rows.append((None, None, "supplied"))
            df[["round", "parent", "reason"]] = pd.DataFrame(rows, dtype=object)
            views = [findings.history.rules[name].view(text) for text in df["text"]]
            winner = findings.best.arm_name if findings.has_results else None
            title, subtitle = f"Every {findings.words.name(name)}", "Scores as measured."
            if origins:
                title += ", and where it came from"
                subtitle += " The parent is the number of the text that the LLM started from."
            if findings.has_results and findings.standings.paired:
                counts = findings.standings.measurements.groupby("trial")["examples"].sum()
                df["examples"] = df["trial"].map(counts)
            fields = {
                "views": views,
                "winner": winner,
                "findings": findings,
                "written": bool(origins),
            }
            yield self._html(title, subtitle, df, "lineage", **fields)
