"""`python -m tests.docs.with_downloads` runs the pages that download a model, with the real one."""

from tests.docs.pages import PAGES, blocks, run_python

for page in PAGES:
    snippets = [block for block in blocks(page) if block.language == "python"]
    if any("hf_hub_download" in block.code for block in snippets):
        namespace = {"__name__": "__main__"}
        for block in snippets:
            run_python(page, block, namespace)
