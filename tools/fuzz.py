"""Fuzzes a parser of outside input with atheris, which is installed by hand and never runs in CI.

    pip install atheris
    python tools/fuzz.py framing|json|path|payload|schema [CORPUS_FOLDER] -max_total_time=60

It stops at the first input that breaks a claim in tests/wire/fuzz_targets.py, and saves it. Add that input to
tests/wire/test_fuzz_claims.py.
"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent))

with atheris.instrument_imports(include=["pipeline", "pipeline_state"]):
    from tests.wire.fuzz_targets import SEEDS, TARGETS

program, *arguments = sys.argv
if not arguments or arguments[0] not in TARGETS:
    sys.exit(__doc__)
name, *options = arguments
with tempfile.TemporaryDirectory(prefix="pipeline-seeds-") as seeds:
    for number, seed in enumerate(SEEDS[name]):
        Path(seeds, str(number)).write_bytes(seed)
    atheris.Setup(
        [program, "-max_len=4096", "-timeout=10", "-rss_limit_mb=1024", *options, seeds], TARGETS[name]
    )
    atheris.Fuzz()
