"""The config of docs/teams.md, with real keys and a stand-in for each backend."""

from tests.docs.test_docs import blocks
from tests.support import ROOT

BLOCKS = blocks(ROOT / "docs/teams.md")
TEAMS = ("research", "support", "interns")


def guide_config(backend_url, digests):
    [text] = [text for _, text in BLOCKS if text.startswith("# gateway.yaml")]
    for number, digest in enumerate(digests, 1):
        text = text.replace(str(number) * 64, digest)
    text = text.replace("http://localhost:8000", backend_url)
    return text.replace("provider: anthropic,", f'provider: anthropic, url: "{backend_url}",')
