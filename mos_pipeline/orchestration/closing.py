"""The last lines of a command's log: the audit, or what was refused.

Dagster has no hook for the end of a run in the CLI, and follows each step with lines of its own,
so these are printed when the process exits.
"""

import atexit
import multiprocessing
import sys

from mos_pipeline.base.errors import Refusal
from mos_pipeline.report.audit import audit_text
from mos_pipeline.store.build import Built, Folders


class ClosingWords:
    def __init__(self) -> None:
        self._built: dict[str, Built] = {}
        self._refusals: dict[str, Refusal] = {}
        self._out = ""

    def built(self, step: str, built: Built, folders: Folders) -> None:
        self._built[step], self._out = built, str(folders.out)

    def refused(self, step: str, refusal: Refusal) -> None:
        self._refusals[step] = refusal

    def text(self) -> str:
        if self._refusals:
            causes = (f"Refused {step}: {refusal}" for step, refusal in self._refusals.items())
            return "\n".join(
                [*causes, "What was refused, and all that depends on it, is as it was."]
            )
        if not self._built:
            return ""
        reused = sum(built.reused for built in self._built.values())
        audit = audit_text({step: built.outcome for step, built in self._built.items()})
        return f"{audit}\n{len(self._built) - reused} built and {reused} reused, in {self._out}"


closing_words = ClosingWords()


@atexit.register
def _print_closing_words() -> None:
    # A step's own subprocess has seen only that step.
    if not multiprocessing.parent_process() and (text := closing_words.text()):
        print(f"\n{text}", file=sys.stderr)
