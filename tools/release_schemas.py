"""Records the schemas as those of the version in pyproject.toml: python tools/release_schemas.py

Run it as the last step before a release. From then on, the tests hold every change to that record.
"""

import json
import tomllib
from pathlib import Path

from pipeline.wire.schemas import RECORD_TYPES, schema_of

ROOT = Path(__file__).parent.parent

version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
lines = [f'"{record.__name__}": {json.dumps(schema_of(record))}' for record in RECORD_TYPES]
file = ROOT / "schemas" / "released" / f"{version}.json"
file.parent.mkdir(exist_ok=True)
file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
print(f"Wrote {file.relative_to(ROOT)}")
