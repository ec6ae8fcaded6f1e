"""`python -m tests.docs` writes the generated parts of the manual again."""

from tests.docs.generated import WRITERS
from tests.docs.pages import ROOT

for page, writer in WRITERS.items():
    (ROOT / page).write_text(writer(page), encoding="utf-8")
