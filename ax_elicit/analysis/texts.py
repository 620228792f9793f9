"""The texts themselves: where each came from, and what the best one changed."""

import re
from collections.abc import Iterator

import pandas as pd
from ax.core.analysis_card import AnalysisCard

from ax_elicit.analysis.base import StoryAnalysis
from ax_elicit.plugin.story import Story

#: A word, or a single character of a script without spaces, with the space after it.
_WORD = re.compile(r"(?:[\u2e80-\u9fff]|\w+|\S)\s*|\s+")


class BestDiff(StoryAnalysis):
    """A word-level diff of the best text against the baseline's."""

    def cards(self, story: Story) -> Iterator[AnalysisCard]:
        from rapidfuzz.distance import Indel

        for name in story.texts if story.has_results else ():
            old, new = (
                _WORD.findall(str(arm[name]))
                for arm in (story.best.baseline, story.best.parameters)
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
                "From the baseline to the winner. Struck words are gone; underlined ones are new."
            )
            yield self._html(f"What changed in {name}", subtitle, df, "diff")


class Lineage(StoryAnalysis):
    """Each trial's text, its parent, and the reason that it was proposed."""

    def cards(self, story: Story) -> Iterator[AnalysisCard]:
        for name in story.texts if len(story.trials) else ():
            df = story.trials.assign(text=[story.text(arm, name) for arm in story.trials["arm"]])
            origins = {
                draft.text: (index, draft)
                for index, slot in reversed(list(story.slots(name)))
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
            views = [story.run.rules(name).view(text) for text in df["text"]]
            winner = story.best.arm_name if story.has_results else None
            subtitle = "The parent is the trial whose text the LLM started from."
            fields = {"views": views, "winner": winner, "score": story.label}
            yield self._html(
                f"Every {name}, and where it came from", subtitle, df, "lineage", **fields
            )
