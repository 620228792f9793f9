"""Child processes of the tests tell the loopback server the fields of their requests."""

import lazy_gc  # noqa: F401
import wrapt


@wrapt.when_imported("ax_elicit.writing.writer")
def _send_fields(module):
    from benchmarks import fields

    fields.send_along()
