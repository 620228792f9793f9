"""The default method's requests: the one that opens a run, and each later round's."""

from ax_elicit.llm import template
from ax_elicit.methods.opening import EXISTING
from ax_elicit.writing.brief import BRIEF, TIMELINE
from ax_elicit.writing.instructions import WRITING

FEATURE_FORM = '[{"name": "...", "high": "The text ..."}, ...]'

#: What the model makes of the features, and what earlier experiments say.
_ADVICE = """\
{% if past %}

From earlier experiments, on other content. Each line is one experiment's best text and its worst:
{% for pair in past %}
{{ pair | quote }}
{% endfor %}
{% endif %}
{% if table %}

A statistical model follows these features of the texts.\
{% if modelled %} "effect" is its estimate of what having one adds, ± a standard deviation. It \
knows nothing but blind ratings and the results.{% endif %}\
{% if past %} "earlier" is the effect in the earlier experiments, in standard deviations of their \
scores. Start from it, unless the results here disagree.{% endif %}

{% for row in table %}
{{ row | quote }}
{% endfor %}
{% endif %}
{% for target in targets %}
The model would like to test a text like this: {{ target | quote }}
{% endfor %}
"""

_FEATURES = """\
A feature is one concrete thing that a text says or does, which a reader can tell from that text \
alone. "high" describes a text that has it, in one short sentence."""

REQUEST = template(BRIEF + TIMELINE + _ADVICE + WRITING)

SCREEN_ORDER = template(
    EXISTING
    + """\
Tests are few and costly, so design these texts as a screening experiment.
Under "analysis", list in a few words each the rival hypotheses about what could drive the result, \
a dozen or more. Think of what a text could be about, cover or appeal to, as well as of how it \
says it.
{% if room %}
Under "features", state up to {{ room }} of the likeliest that are not yet followed. """
    + _FEATURES
    + """
{% endif %}
Let each text bet fully and plainly on a different three or four of the hypotheses, so that the \
texts cover all the likely ones between them. Each must be a serious attempt at the best text.
"""
)

#: Takes the screen's place where there are earlier experiments.
CARRY_OVER_ORDER = template(
    EXISTING
    + """\
Tests are few and costly, and the earlier experiments have done the first screening.
Under "analysis", say what clearly helped there and what harmed. Then list a dozen ideas of a kind \
that none of their texts tried. Think of what a text could be about, cover or appeal to.
{% if room %}
Under "features", state up to {{ room }} of the likeliest of those ideas. """
    + _FEATURES
    + """
{% endif %}
Give every text all that clearly helped, put as plainly as in the best earlier texts, and nothing \
that harmed. Let the first text stop there. Fill each other one with two or three different ideas.
"""
)

ROUND_ORDER = template(
    """
{% if evidence %}
Under "analysis", work out from the feedback and the examples what is wanted, and which causes the \
failures share. Then say what the scores show about the kind of text that works.
{% else %}
Under "analysis", say briefly what the results show. A gap of less than two standard errors may be \
luck, so trust what several texts agree on. Then list ideas of a kind that no text has tried.
{% endif %}
{% if room %}
Under "features", add up to {{ room }} that the model lacks: what could explain the results, or \
what you are about to test. Add none if it has what matters. """
    + _FEATURES
    + """
{% if following %}
Under "drop", name any of its features that have proved not to matter, or that yours replace.
{% endif %}
{% endif %}
Then write what to test next, best first, so that we end with the best possible text. We test \
{{ "one" if n == 1 else "the first " ~ n ~ " together" }}, unless the model finds a later one more \
promising{{ ", so let one of the later ones follow its wish" if wishes else "" }}.
{% if evidence %}
- Let each text mend every cause that you found, also for cases that are not shown, and keep what \
makes the others work.
- Let the first text be your best attempt, and any further one take another approach. A mere \
rewording teaches nothing.
{% else %}
- Start each text from all that has worked, put plainly and briefly. Cut whatever has not.
- Where a text with several ideas did well or badly, split them to find the cause.
- Fill the room that is left with two or three untried ideas, other ones in each text: one test \
can clear them all. A mere rewording teaches nothing.
{% if n == 1 %}
- Let only the last two tests merely combine what has worked.
{% else %}
- Let the first text, and all of the last round's, only combine what has worked.
{% endif %}
{% endif %}
"""
)
