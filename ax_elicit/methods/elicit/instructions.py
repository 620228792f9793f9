"""The default method's two requests: the screen that opens a run, and each later round."""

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
Under "analysis", list briefly the rival hypotheses about what could drive the result. Think of \
what a text could be about, cover or leave out, as well as of how it says it.
{% if room %}
Under "features", state up to {{ room }} of the likeliest that are not yet followed. """
    + _FEATURES
    + """
{% endif %}
Let each text bet fully on a different few of the hypotheses, so that the texts cover all the \
likely ones between them and their results point clearly to the right ones. Each must be a serious \
attempt at the best text.
"""
)

ROUND_ORDER = template(
    """
Under "analysis", say briefly what the results show, and what is still unknown. A gap of less than \
two standard errors may be luck, so trust what several texts agree on.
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
- Build on what has worked: combine it, push it further, and cut what does not earn its place.
- Change enough for the result to stand out from the noise. A mere rewording teaches nothing.
- While many tests are left, let each text also try a promising idea that is still untested. Near \
the end, only combine what has worked.
"""
)
