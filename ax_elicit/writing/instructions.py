"""The instructions that turn an `Order` into a request."""

from ax_elicit.llm import template
from ax_elicit.writing.brief import BRIEF, RESULTS

#: Ends every instruction that asks for texts: the rules, the order, and the form of the reply.
WRITING = """\
{% if vetoed %}

The owner read these texts and refused to test them. Write nothing like them:
{% for rejection in vetoed %}
{{ {"text": rejection.view, "reason": rejection.reason} | quote }}
{% endfor %}
{% endif %}

A new text is used exactly as you write it, so it is complete, with no title or comment around it.
- Add no placeholders or blanks of your own, and invent no offers, names or links.
{% for requirement in rules.requirements() + rules.form() %}
- {{ requirement }}
{% endfor %}

{% if sections %}
The text to start from, in numbered sections:
{% for section in sections %}
{{ loop.index }}: {{ section.strip() | quote }}
{% endfor %}

{% elif order.parent %}
The text to start from: {{ order.parent | quote }}
{% endif %}
{% if order.feedback %}
What the evaluator said of such a text: {{ order.feedback | quote }}
{% endif %}
{% if order.copyable %}
Examples are only a sample. Never paste one into a text: state what holds for others like it.
{% endif %}
{{ order.instruction }}
{% if rejected %}

These attempts were rejected, so avoid their faults:
{% for rejection in rejected %}
{{ {"text": rejection.view, "fault": rejection.reason} | quote }}
{% endfor %}
{% endif %}

{% set notes %}{% for note in order.notes %}"{{ note }}": "...", {% endfor %}\
{% for key, extra in order.extras.items() %}"{{ key }}": {{ extra.form }}, {% endfor %}{% endset %}
{% set number = "1 new text" if count == 1 else count ~ " new texts that differ from each other" %}
{% if sections %}
Make {{ number }}, by editing a few sections. An edit replaces a whole section: repeat what should \
stay of it, add to it, or leave it empty to delete it. All other sections stay as they are.
Reply with JSON only: {{ "{" ~ notes }}"texts": [{"edits": [{"section": <number>, "text": "..."}]}]}
{% else %}
Write {{ number }}. Reply with JSON only: \
{{ "{" ~ notes }}"texts": [{{ (['"..."'] * count) | join(", ") }}]}
{% endif %}
{% if variation %}
(Independent attempt {{ variation }}.)
{% endif %}
"""

# What orders share comes first: providers and the local writer reuse a common prefix.
WRITE = template(
    BRIEF
    + RESULTS
    + """
{% if order.context %}

{{ order.context }}
{% endif %}
"""
    + WRITING
)

# A small model follows worked examples, not explanations, and copies whatever texts it is shown.
WRITE_SHORT = template("""
{% set field = " {story}" if rules.placeholders.required else "" %}
Text: "Sort this story.{{ field }}"
This is "the prompt for the model", for the task "A model reads a news story and must answer with \
its section: sport, business or science."
{% if field %}
Include these placeholders, spelled exactly so: ["{story}"]
{% endif %}
Write a better version. "The text gives concrete details."
---
{"texts": ["Name the section for this story. Sport covers matches and athletes, business covers \
companies and markets, and science covers research.{{ field }}"]}
---
Text: "Our May newsletter"
This is "the subject line", for the task "Get readers to open our gardening newsletter."
Write a better version. "The text is playful."
---
{"texts": ["Muddy boots and happy roots: your May garden"]}
---
{% if examples and (order.notes or not order.parent) %}
Texts so far, from worst to best:
{% for example in examples %}
{{ example.view | quote }} scored {{ example.shown().results.values() | join(", ") }}
{% endfor %}
{% endif %}
{% if order.parent or (rules.original and not examples) %}
Text: {{ (order.parent or rules.original) | quote }}
{% endif %}
This is {{ brief.role | quote }}, for the task {{ brief.task | quote }}
{% for requirement in rules.requirements() %}
{{ requirement }}
{% endfor %}
{% if order.feedback %}
Avoid this fault: {{ order.feedback | quote }}
{% endif %}
{% for rejection in vetoed + rejected[-1:] %}
Avoid this fault: {{ rejection.reason | quote }}
{% endfor %}
Write a better version. \
{{ order.hints[turn % order.hints | length] if order.hints else order.instruction }}
""")
