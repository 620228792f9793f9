"""A real, small problem to try the product on: routing support tickets with flan-t5-base.

The tickets in `tickets.csv` are model-written and model-labelled.
"""

from pathlib import Path

from ax_elicit.writing.text import Text

TICKETS = Path(__file__).with_name("tickets.csv")
LAYOUT = "{instruction}\n\nTicket: {text}\n\nOptions: billing, technical, shipping, account"
TASK = (
    "A small language model reads an instruction and then a customer's support ticket, and must "
    "answer with the team that should handle it: billing, technical, shipping or account."
)
INSTRUCTION = Text(
    "instruction",
    description="the instruction that tells the model how to choose the team",
    seeds=["Route this ticket."],
    max_chars=300,
)
